package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/fleetpack/fleetpack/fake"
)

// heartbeatInterval keeps a controller manager from marking the nodes unreachable.
const heartbeatInterval = 20 * time.Second

// kubelets stands in for the kubelets of the in-memory cloud. They run no pods.
type kubelets struct {
	cloud      *fake.Cloud
	client     client.Client
	reportedAt map[string]time.Time
}

func (k *kubelets) report(ctx context.Context) error {
	var errs []error
	now := time.Now()
	for _, machine := range k.cloud.Machines() {
		node := machine.Node(fake.Ready, now)
		last, registered := k.reportedAt[node.Name]
		var err error
		switch {
		case !registered:
			node.UID = ""
			err = client.IgnoreAlreadyExists(k.client.Create(ctx, node))
		case now.Sub(last) >= heartbeatInterval:
			beat := fmt.Appendf(nil, `{"status":{"conditions":[{"type":"Ready","status":"True","lastHeartbeatTime":%q}]}}`, now.UTC().Format(time.RFC3339))
			err = client.IgnoreNotFound(k.client.Status().Patch(ctx, node, client.RawPatch(types.StrategicMergePatchType, beat)))
		default:
			continue
		}
		if errs = append(errs, err); err == nil {
			k.reportedAt[node.Name] = now
		}
	}
	return errors.Join(errs...)
}
