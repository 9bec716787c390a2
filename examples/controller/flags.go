package main

import (
	"errors"
	"flag"
	"fmt"
	"time"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/cloudprovider/awsprovider"
)

type settings struct {
	cloud, pools, queue           string
	owner                         cloudprovider.Owner
	handOver, scaleDown           bool
	placementGroups               bool
	gangs, requests, deviceClaims bool
	features                      awsprovider.Features
	batchIdle, batchMax           time.Duration
	listingLag, minNodeAge        time.Duration
	refresh                       time.Duration
	leaderElect, status           bool
	namespace, metrics, probe     string
}

func (s *settings) bind(flags *flag.FlagSet) {
	flags.StringVar(&s.cloud, "cloud", "memory", "where instances run: memory or aws")
	flags.StringVar(&s.pools, "pools", "", "file or folder of NodePools, EC2NodeClasses, NodeOverlays and CapacityBuffers (required)")
	flags.StringVar(&s.owner.Cluster, "cluster", "", "name of the cluster (required)")
	flags.StringVar(&s.owner.Installation, "installation", "default", "name that sets this controller apart from others in the cluster")
	flags.StringVar(&s.queue, "interruption-queue", "", "name or URL of this installation's SQS queue")
	flags.BoolVar(&s.handOver, "hand-over", true, "bind pods to new nodes as planned")
	flags.BoolVar(&s.scaleDown, "scale-down", true, "give back empty, underused, expired, drifted and unhealthy nodes")
	flags.DurationVar(&s.batchIdle, "batch-idle", time.Second, "plan once no new pod has been pending for this long")
	flags.DurationVar(&s.batchMax, "batch-max", 10*time.Second, "longest that a pod waits for its batch")
	flags.DurationVar(&s.listingLag, "listing-lag", 30*time.Second, "how long the cloud may take to list a new instance")
	flags.DurationVar(&s.minNodeAge, "min-node-age", 5*time.Minute, "how old a node must be before its pods are moved to save money")
	flags.DurationVar(&s.refresh, "refresh", time.Minute, "how often images, subnets and security groups are looked up")
	flags.BoolVar(&s.leaderElect, "leader-elect", true, "act only while holding the lease")
	flags.StringVar(&s.namespace, "namespace", "fleetpack", "namespace of the lease")
	flags.StringVar(&s.metrics, "metrics-address", "127.0.0.1:8080", "address of /metrics, or 0 for none")
	flags.BoolVar(&s.status, "status", false, "serve /fleetpack/status beside /metrics; it names pods and nodes")
	flags.StringVar(&s.probe, "probe-address", "127.0.0.1:8081", "address of /healthz and /readyz, or 0 for none")

	flags.BoolVar(&s.gangs, "gangs", false, "read Workloads and PodGroups, which needs deploy/rbac-gangs.yaml")
	flags.BoolVar(&s.requests, "provisioning-requests", false, "serve ProvisioningRequests, which needs deploy/rbac-provisioning-requests.yaml")
	flags.BoolVar(&s.deviceClaims, "device-claims", false, "plan pods that have ResourceClaims, which needs deploy/rbac-device-claims.yaml")

	flags.BoolVar(&s.placementGroups, "placement-groups", false, "honour placementGroupSelector, which needs more IAM rights")
	flags.BoolVar(&s.features.StatusChecks, "status-checks", false, "act on EC2's status checks and scheduled events, which needs more IAM rights")
	flags.BoolVar(&s.features.ZonalShift, "zonal-shift", false, "follow the cluster's zonal shifts, which needs more IAM rights")
	flags.BoolVar(&s.features.Rebalance, "rebalance", false, "act on the interruption queue's rebalance recommendations")
	flags.BoolVar(&s.features.IsolatedVPC, "isolated-vpc", false, "use the embedded on-demand prices, in a VPC with no way to AWS's global services")
	flags.BoolVar(&s.features.SharedSecurityGroups, "shared-security-groups", false, "let classes select security groups of another VPC, which needs more IAM rights")
	flags.BoolVar(&s.features.InspectTemplates, "inspect-templates", false, "check the classes' own launch templates at the start, which needs more IAM rights")
	flags.BoolVar(&s.features.ProfileCleanUp, "profile-clean-up", false, "delete unused instance profiles each hour, which needs more IAM rights")
}

func (s settings) validate() error {
	switch {
	case s.cloud != "aws" && s.cloud != "memory":
		return fmt.Errorf("-cloud is %q: use memory or aws", s.cloud)
	case s.pools == "" || s.owner.Cluster == "":
		return errors.New("-pools and -cluster are required")
	case s.queue != "" && s.cloud != "aws":
		return errors.New("-interruption-queue needs -cloud=aws")
	case s.features != awsprovider.Features{} && s.cloud != "aws":
		return errors.New("-status-checks, -zonal-shift, -rebalance, -isolated-vpc, -shared-security-groups, -inspect-templates and -profile-clean-up need -cloud=aws")
	case s.features.Rebalance && s.queue == "":
		return errors.New("-rebalance needs -interruption-queue")
	}
	return nil
}
