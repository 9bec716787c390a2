package main

import (
	"context"
	"log/slog"
	"time"

	awsconfig "github.com/aws/aws-sdk-go-v2/config"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/fleetpack/fleetpack/amis"
	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/cloudprovider/awsprovider"
	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/provisioning/operator"
)

type cloud interface {
	operator.Cloud
	cloudprovider.InterruptionSource
}

func newCloud(ctx context.Context, mgr manager.Manager, classes []amis.NodeClass, s settings, logger *slog.Logger) (cloud, error) {
	if s.cloud == "memory" {
		memory, err := fake.NewCloud(fake.Options{NodeClasses: classes})
		if err != nil {
			return nil, err
		}
		kubelets := &kubelets{cloud: memory, client: mgr.GetClient(), reportedAt: map[string]time.Time{}}
		return memory, mgr.Add(repeat(time.Second, logger, kubelets.report))
	}
	awsConfig, err := awsconfig.LoadDefaultConfig(ctx)
	if err != nil {
		return nil, err
	}
	provider, err := awsprovider.New(awsConfig, awsprovider.Options{
		Cluster: amis.Cluster{Name: s.owner.Cluster}, NodeClasses: classes,
		InterruptionQueue: s.queue, Features: s.features, RefreshInterval: s.refresh, Logger: logger,
	})
	if err != nil || !s.features.ProfileCleanUp {
		return provider, err
	}
	return provider, mgr.Add(repeat(time.Hour, logger, func(ctx context.Context) error {
		_, err := provider.DeleteUnusedInstanceProfiles(ctx)
		return err
	}))
}

// repeat runs a chore while this process is the leader, with a pause after each run.
func repeat(pause time.Duration, logger *slog.Logger, chore func(context.Context) error) manager.RunnableFunc {
	return func(ctx context.Context) error {
		wait.UntilWithContext(ctx, func(ctx context.Context) {
			if err := chore(ctx); err != nil && ctx.Err() == nil {
				logger.Error("a chore failed", "error", err)
			}
		}, pause)
		return nil
	}
}
