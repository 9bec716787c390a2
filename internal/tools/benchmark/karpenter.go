package main

import (
	"context"
	"fmt"
	"math"
	"runtime"
	"slices"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/record"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/log"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/events"
	"sigs.k8s.io/karpenter/pkg/operator/injection"
	"sigs.k8s.io/karpenter/pkg/operator/options"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	"sigs.k8s.io/karpenter/pkg/utils/nodepool"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
)

// karpenterRound is the input of one provisioning round, in Karpenter's types.
type karpenterRound struct {
	*karpenterCluster
	pools []*karpv1.NodePool
	// types is by pool.
	types map[string][]*cloudprovider.InstanceType
}

// karpenter converts the input, which is not timed, and returns a run of the scheduler.
func karpenter(input packing.Input, limit time.Duration) (planner, error) {
	log.SetLogger(logr.Discard())
	cluster, err := newKarpenterCluster(karpenterContext(context.Background()), input.Cluster)
	if err != nil {
		return nil, err
	}
	round := karpenterRound{karpenterCluster: cluster, types: map[string][]*cloudprovider.InstanceType{}}
	byClass := map[string][]*cloudprovider.InstanceType{}
	for class, resolved := range input.InstanceTypes {
		byClass[class] = karpenterTypes(resolved)
	}
	for _, pool := range input.Pools {
		if pool.Replicas == nil { // Static pools do not grow for pods.
			round.pools = append(round.pools, karpenterPool(pool))
			round.types[pool.Name] = byClass[pool.NodeClass]
		}
	}
	nodepool.OrderByWeight(round.pools)

	return func(ctx context.Context) (func() outcome, error) {
		ctx, cancel := context.WithTimeout(karpenterContext(ctx), limit)
		defer cancel()
		results, err := round.solve(ctx)
		return func() outcome { return round.outcome(results) }, err
	}, nil
}

func karpenterContext(ctx context.Context) context.Context {
	return options.ToContext(injection.WithControllerName(ctx, "benchmark"), &options.Options{IgnoreDRARequests: true})
}

// solve takes the steps of Karpenter's provisioner, on every core.
func (r *karpenterRound) solve(ctx context.Context) (scheduler.Results, error) {
	cores := scheduler.NumConcurrentReconciles(runtime.GOMAXPROCS(0))
	nodes := r.state.DeepCopyNodes().Active()
	volumes := scheduler.NewVolumeTopology(r.client)
	volumeZones := map[types.UID][]scheduling.Requirements{}
	pods := make([]*corev1.Pod, 0, len(r.pending))
	for _, pod := range r.pending {
		// The provisioner leaves out a pod whose volumes it cannot find.
		if zones, err := volumes.GetRequirements(ctx, pod); err == nil {
			pods = append(pods, pod)
			if len(zones) > 0 {
				volumeZones[pod.UID] = zones
			}
		}
	}
	topology, err := scheduler.NewTopology(ctx, r.client, r.state, nodes, r.pools, r.types, pods, cores)
	if err != nil {
		return scheduler.Results{}, fmt.Errorf("topology: %w", err)
	}
	silent := events.NewRecorder(&record.FakeRecorder{})
	return scheduler.NewScheduler(ctx, r.client, r.pools, r.state, nodes, topology, r.types, r.daemons, silent,
		clock.RealClock{}, volumeZones, nil, cores).Solve(ctx, pods)
}

// outcome gives Karpenter the best case: each node at its cheapest offering.
func (r *karpenterRound) outcome(results scheduler.Results) outcome {
	o := outcome{nodes: len(results.NewNodeClaims), unplaced: len(r.pending)}
	for _, node := range results.ExistingNodes {
		o.unplaced -= len(node.Pods)
	}
	for _, claim := range results.NewNodeClaims {
		var prices []float64
		for _, option := range claim.InstanceTypeOptions {
			for _, offering := range option.Offerings.Available().Compatible(claim.Requirements) {
				prices = append(prices, offering.Price)
			}
		}
		o.cost += instancetypes.Price(math.Round(slices.Min(prices) * float64(instancetypes.Dollar)))
		o.unplaced -= len(claim.Pods)
	}
	return o
}
