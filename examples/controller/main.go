// Command controller is a node autoscaler: flags, and one call of package operator.
// It buys nodes for pending pods, hands the pods over, and gives nodes back.
//
// With -cloud=memory, the default, it needs a cluster but no AWS account: its
// instances exist only in the process, and register as Nodes with no kubelet.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/go-logr/logr"
	"sigs.k8s.io/controller-runtime/pkg/client/config"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/manager/signals"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/packing/devicecel"
	"github.com/fleetpack/fleetpack/provisioning"
	"github.com/fleetpack/fleetpack/provisioning/manifests"
	"github.com/fleetpack/fleetpack/provisioning/operator"
)

func main() {
	var s settings
	s.bind(flag.CommandLine)
	flag.Parse()

	logger := slog.New(slog.NewTextHandler(os.Stderr, nil))
	log.SetLogger(logr.FromSlogHandler(logger.Handler()))
	if err := run(signals.SetupSignalHandler(), s, logger); err != nil {
		fmt.Fprintln(os.Stderr, "controller:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, s settings, logger *slog.Logger) error {
	set, err := load(s, logger)
	if err != nil {
		return err
	}
	mgr, err := newManager(s)
	if err != nil {
		return err
	}
	cloud, err := newCloud(ctx, mgr, set.NodeClasses, s, logger)
	if err != nil {
		return err
	}
	if _, err := operator.Add(mgr, cloud, optionsFor(s, set, cloud, logger)); err != nil {
		return err
	}
	return mgr.Start(ctx)
}

// optionsFor translates the flags. To the library zero means the default, and here it means at once.
func optionsFor(s settings, set *manifests.Set, cloud cloud, logger *slog.Logger) operator.Options {
	options := operator.Options{
		Provisioning: provisioning.Options{
			Owner: s.owner, HandOver: s.handOver, ListingLag: s.listingLag, FirstStart: s.cloud == "memory", Logger: logger,
		},
		Config:    operator.FromManifests(set),
		BatchIdle: cmp.Or(s.batchIdle, -1), BatchMax: cmp.Or(s.batchMax, -1),
		Gangs: s.gangs, ProvisioningRequests: s.requests, DeviceClaims: s.deviceClaims, ServeStatus: s.status,
	}
	if s.scaleDown {
		options.Provisioning.ScaleDown = &packing.ScaleDownOptions{MinNodeAge: max(s.minNodeAge, time.Nanosecond)}
	}
	if s.deviceClaims {
		options.Provisioning.Packing.DeviceMatcher = devicecel.New()
	}
	if s.queue != "" {
		options.Interruptions = cloud
	}
	return options
}

func load(s settings, logger *slog.Logger) (*manifests.Set, error) {
	if err := s.validate(); err != nil {
		return nil, err
	}
	set, err := manifests.Options{PlacementGroups: s.placementGroups}.Load(manifests.Path(s.pools))
	if err != nil {
		return nil, err
	}
	for _, warning := range set.Warnings {
		logger.Warn(warning.Error())
	}
	set.Warnings = nil // Or the leader would log them again.
	if len(set.Pools) == 0 {
		return nil, fmt.Errorf("%s has no NodePool", s.pools)
	}
	return set, nil
}

func newManager(s settings) (manager.Manager, error) {
	restConfig, err := config.GetConfig()
	if err != nil {
		return nil, err
	}
	mgr, err := manager.New(restConfig, manager.Options{
		LeaderElection:          s.leaderElect,
		LeaderElectionID:        "fleetpack-" + s.owner.Installation,
		LeaderElectionNamespace: s.namespace,
		Metrics:                 metricsserver.Options{BindAddress: s.metrics},
		HealthProbeBindAddress:  s.probe,
	})
	if err != nil {
		return nil, err
	}
	return mgr, errors.Join(mgr.AddHealthzCheck("ping", healthz.Ping), mgr.AddReadyzCheck("ping", healthz.Ping))
}
