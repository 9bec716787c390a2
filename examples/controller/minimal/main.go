// Command minimal is a whole node autoscaler for the EKS cluster $CLUSTER.
package main

import (
	"os"

	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/samber/lo"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/fleetpack/fleetpack/amis"
	"github.com/fleetpack/fleetpack/cloudprovider/awsprovider"
	"github.com/fleetpack/fleetpack/provisioning/manifests"
	"github.com/fleetpack/fleetpack/provisioning/operator"
)

func main() {
	ctrl.SetLogger(klog.Background())
	ctx, cluster := ctrl.SetupSignalHandler(), os.Getenv("CLUSTER")
	pools := operator.FromManifests(lo.Must(manifests.Load(manifests.Path("pools.yaml"))))
	aws := awsprovider.Options{Cluster: amis.Cluster{Name: cluster}, InterruptionQueue: cluster}
	cloud := lo.Must(awsprovider.New(lo.Must(config.LoadDefaultConfig(ctx)), aws))

	options := ctrl.Options{LeaderElection: true, LeaderElectionID: "fleetpack-default", LeaderElectionNamespace: "fleetpack"}
	options.Metrics.BindAddress = os.Getenv("METRICS_ADDRESS")
	mgr := lo.Must(ctrl.NewManager(ctrl.GetConfigOrDie(), options))
	lo.Must(operator.Add(mgr, cloud, operator.Options{Provisioning: operator.Recommended(cluster), Config: pools, Interruptions: cloud}))
	lo.Must0(mgr.Start(ctx))
}
