package metrics_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning"
	"github.com/fleetpack/fleetpack/provisioning/operator/metrics"
)

// A loop of your own, with one round.
func Example() {
	cloud, err := fake.NewCloud(fake.Options{})
	if err != nil {
		log.Fatal(err)
	}
	ctx, registry := context.Background(), prometheus.NewRegistry()
	options := provisioning.Options{Owner: cloudprovider.Owner{Cluster: "test"}, FirstStart: true}

	m := metrics.New()
	registry.MustRegister(m)
	options.OnEvent = m.ObserveEvent
	provisioner, err := provisioning.New(m.Cloud(cloud), m.InstanceTypes(cloud), options)
	if err != nil {
		log.Fatal(err)
	}

	snapshot := provisioning.Snapshot{
		Cluster: packing.Cluster{Pods: fake.Workload{MilliCPU: 1000, OnePerNode: true}.Pods(2)},
		Pools:   []packing.Pool{{Name: "general", NodeClass: "default"}},
		Now:     time.Now(),
	}
	result, err := provisioner.Provision(ctx, snapshot)
	// Carry out result.Actions here, with m.ObserveEviction and m.ObserveDeletion.
	m.ObserveRound(metrics.Round{Snapshot: snapshot, Result: result, Status: provisioner.Status(), Took: time.Since(snapshot.Now), Err: err})

	families, err := registry.Gather()
	if err != nil {
		log.Fatal(err)
	}
	for _, family := range families {
		if name := family.GetName(); name == "fleetpack_nodes" || name == "fleetpack_pending_pods" {
			fmt.Println(name, family.GetMetric()[0].GetGauge().GetValue())
		}
	}
	// Output:
	// fleetpack_nodes 2
	// fleetpack_pending_pods 2
}
