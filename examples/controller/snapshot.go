package main

import (
	"context"
	"errors"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	policyv1 "k8s.io/api/policy/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/fleetpack/fleetpack/provisioning"
)

func (c *controller) snapshot(ctx context.Context) (provisioning.Snapshot, error) {
	snapshot := provisioning.Snapshot{Pools: c.pools, Now: time.Now()}
	cluster := &snapshot.Cluster
	err := errors.Join(
		list(ctx, c.client, &corev1.NodeList{}, &cluster.Nodes),
		list(ctx, c.client, &corev1.PodList{}, &cluster.Pods),
		list(ctx, c.client, &appsv1.DaemonSetList{}, &cluster.DaemonSets),
		list(ctx, c.client, &corev1.NamespaceList{}, &cluster.Namespaces),
		list(ctx, c.client, &corev1.PersistentVolumeList{}, &cluster.PersistentVolumes),
		list(ctx, c.client, &corev1.PersistentVolumeClaimList{}, &cluster.PersistentVolumeClaims),
		list(ctx, c.client, &storagev1.StorageClassList{}, &cluster.StorageClasses),
		list(ctx, c.client, &storagev1.CSINodeList{}, &cluster.CSINodes),
		list(ctx, c.client, &corev1.LimitRangeList{}, &cluster.LimitRanges),
		list(ctx, c.client, &nodev1.RuntimeClassList{}, &cluster.RuntimeClasses),
		list(ctx, c.client, &schedulingv1.PriorityClassList{}, &cluster.PriorityClasses),
		list(ctx, c.client, &policyv1.PodDisruptionBudgetList{}, &cluster.PodDisruptionBudgets),
	)
	if err != nil {
		return snapshot, err
	}
	snapshot.EmptyConfirmed = (len(cluster.Pods) > 0 || c.none(ctx, &corev1.PodList{})) &&
		(len(cluster.Nodes) > 0 || c.none(ctx, &corev1.NodeList{}))
	for len(c.notices) > 0 {
		snapshot.Interruptions = append(snapshot.Interruptions, <-c.notices)
	}
	return snapshot, nil
}

// list shares the cache's objects, which the library never changes.
func list[T runtime.Object](ctx context.Context, reader client.Reader, all client.ObjectList, into *[]T) error {
	if err := reader.List(ctx, all, client.UnsafeDisableDeepCopy); err != nil {
		return err
	}
	return meta.EachListItem(all, func(object runtime.Object) error {
		*into = append(*into, object.(T))
		return nil
	})
}

// none reports whether the API server itself has no object of the kind.
func (c *controller) none(ctx context.Context, all client.ObjectList) bool {
	return c.live.List(ctx, all, client.Limit(1)) == nil && meta.LenList(all) == 0
}
