// Command crd is a node autoscaler for EKS whose pools and node classes are custom
// resources of its own. It has never run against real AWS.
//
//	kubectl apply -f ../controller/deploy/rbac.yaml -f deploy
//	kubectl apply -f sample.yaml
//	go run . -cluster NAME
//	kubectl get pools.nodes.example.com
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"log/slog"

	awsconfig "github.com/aws/aws-sdk-go-v2/config"
	"github.com/go-logr/logr"
	ctrl "sigs.k8s.io/controller-runtime"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/fleetpack/fleetpack/amis"
	"github.com/fleetpack/fleetpack/cloudprovider/awsprovider"
	"github.com/fleetpack/fleetpack/examples/crd/pools"
	"github.com/fleetpack/fleetpack/provisioning/operator"
)

func main() {
	cluster := flag.String("cluster", "", "name of the EKS cluster (required)")
	queue := flag.String("interruption-queue", "", "name or URL of the SQS queue for interruption notices")
	metrics := flag.String("metrics-address", "127.0.0.1:8080", "address of /metrics and /fleetpack/status, or 0 for none")
	flag.Parse()
	ctrl.SetLogger(logr.FromSlogHandler(slog.Default().Handler()))
	if err := run(ctrl.SetupSignalHandler(), *cluster, *queue, *metrics); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, cluster, queue, metrics string) error {
	if cluster == "" {
		return errors.New("-cluster is required")
	}
	account, err := awsconfig.LoadDefaultConfig(ctx)
	if err != nil {
		return err
	}
	cloud, err := awsprovider.New(account, awsprovider.Options{Cluster: amis.Cluster{Name: cluster}, InterruptionQueue: queue})
	if err != nil {
		return err
	}
	mgr, err := ctrl.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{
		LeaderElection: true, LeaderElectionID: "fleetpack-default", LeaderElectionNamespace: "fleetpack",
		Metrics: metricsserver.Options{BindAddress: metrics},
	})
	if err != nil {
		return err
	}
	options := operator.Options{Provisioning: operator.Recommended(cluster), ServeStatus: true}
	if queue != "" {
		options.Interruptions = cloud
	}
	if err := pools.Add(mgr, cloud, options); err != nil {
		return err
	}
	return mgr.Start(ctx)
}
