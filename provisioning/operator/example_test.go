package operator_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/config"
	clientfake "sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/manager/signals"

	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning/operator"
)

// Objects in the cluster drive this operator: each namespace with a label gets a pool.
// A CRD of your own takes the same two options. In production, the cloud is the AWS provider.
func ExampleAdd() {
	mgr := lo.Must(manager.New(config.GetConfigOrDie(), manager.Options{LeaderElection: true, LeaderElectionID: "fleetpack-default"}))
	cloud := lo.Must(fake.NewCloud(fake.Options{}))
	_, err := operator.Add(mgr, cloud, operator.Options{
		Provisioning: operator.Recommended("my-cluster"),
		Watch:        []client.Object{&corev1.Namespace{}},
		Config: func(ctx context.Context) (operator.Config, error) {
			var teams corev1.NamespaceList
			err := mgr.GetClient().List(ctx, &teams, client.HasLabels{"example.com/own-pool"})
			return operator.Config{Pools: lo.Map(teams.Items, func(team corev1.Namespace, _ int) packing.Pool {
				return packing.Pool{Name: team.Name, NodeClass: "linux"}
			})}, err
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	log.Fatal(mgr.Start(signals.SetupSignalHandler()))
}

// A test runs rounds itself. This one checks a veto.
func ExampleNew() {
	pod := fake.Workload{Name: "train", Devices: map[corev1.ResourceName]int64{instancetypes.ResourceNVIDIAGPU: 8}}.Pods(1)[0]
	options := operator.Options{
		Provisioning: operator.Recommended("my-cluster"),
		Config: func(context.Context) (operator.Config, error) {
			return operator.Config{Pools: []packing.Pool{{Name: "general", NodeClass: "linux"}}}, nil
		},
		VetoLaunch: func(_ context.Context, _ *packing.Plan, node packing.Node) error {
			if node.Offering.Price > instancetypes.Dollar {
				return errors.New("it costs over $1 an hour")
			}
			return nil
		},
	}
	options.Provisioning.FirstStart = true
	op := lo.Must(operator.New(clientfake.NewFakeClient(pod), lo.Must(fake.NewCloud(fake.Options{})), options))

	result := lo.Must(op.Round(context.Background()))
	fmt.Println(len(result.Launched), "launched")
	fmt.Println(result.Unschedulable[0].Pod.Name, "waits:", result.Unschedulable[0].Reason)
	// Output:
	// 0 launched
	// train-0 waits: a node for it was vetoed: it costs over $1 an hour
}
