package compile

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"sync"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/fleetpack/fleetpack/internal/admission"
	"github.com/fleetpack/fleetpack/internal/podgroup"
	"github.com/fleetpack/fleetpack/packing/internal/constraint"
	"github.com/fleetpack/fleetpack/packing/internal/device"
	"github.com/fleetpack/fleetpack/packing/internal/target"
)

// Cache holds the compiled form of the last input. The zero value is empty. A
// cluster is valid until the next call of Compile.
type Cache struct {
	setting Setting
	pods    podStore
	nodes   nodeStore
	daemons daemonStore

	admission       *admission.Rules
	limitRanges     seen[corev1.LimitRange]
	runtimeClasses  seen[nodev1.RuntimeClass]
	priorityClasses seen[schedulingv1.PriorityClass]
	claims          seen[corev1.PersistentVolumeClaim]
	volumes         seen[corev1.PersistentVolume]
	storageClasses  seen[storagev1.StorageClass]
	namespaces      seen[corev1.Namespace]
	devices         deviceLists
}

// Setting is all of a cluster but its pods and nodes. While nothing in it changes, it
// is equal from one call to the next.
type Setting struct {
	Supply     *target.Supply
	Options    *Options
	shortages  *target.Shortages
	daemons    *daemonList
	storage    *constraint.Storage
	namespaces *constraint.Namespaces
	// devices is nil if the cluster has no device objects.
	devices *device.Store
	ownerID string
}

// seen is a list of objects as it last was.
type seen[T any] struct{ objects []*T }

// update reports whether the list has other members now, in whatever order.
func (s *seen[T]) update(objects []*T) (changed bool) {
	if slices.Equal(s.objects, objects) {
		return false
	}
	changed = len(s.objects) != len(objects) || !maps.Equal(lo.Keyify(s.objects), lo.Keyify(objects))
	s.objects = slices.Clone(objects)
	return changed
}

// Compile fails if a pod or a node is listed twice.
func (c *Cache) Compile(ctx context.Context, in *Input) (*Cluster, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	// Pools and pods have nothing in common, and a small batch spends as long on either.
	var supplying sync.WaitGroup
	supplying.Go(func() {
		c.setting.Supply = target.NewSupply(c.setting.Supply, in.Pools, in.InstanceTypes, in.OwnerID)
		c.setting.shortages = target.NewShortages(c.setting.shortages, c.setting.Supply, in.Shortages)
	})
	c.updateSetting(in)
	c.pods.update(in.Objects.Pods, c.admission)
	pending, podErr := c.pods.pendingWith(in.Headroom, c.admission)
	supplying.Wait()
	nodeErr := c.nodes.update(in, &c.setting, &c.pods)
	if err := errors.Join(nodeErr, podErr); err != nil {
		return nil, err
	}
	cluster := &Cluster{
		Setting: c.setting, Input: in, NodeList: c.nodes.list, Pending: pending, bound: &c.pods.bound,
		stored: c.pods.pods, groups: podgroup.NewDirectory(in.Objects.PodGroups, in.Gangs),
	}
	cluster.fleet = cluster.lazyFleet()
	return cluster, nil
}

// Supply returns that of the last input, or nil.
func (c *Cache) Supply() *target.Supply { return c.setting.Supply }

func (c *Cache) updateSetting(in *Input) {
	o, s, first := &in.Objects, &c.setting, c.admission == nil
	anyOf := func(changes ...bool) bool { return first || slices.Contains(changes, true) }
	if anyOf(c.limitRanges.update(o.LimitRanges), c.runtimeClasses.update(o.RuntimeClasses), c.priorityClasses.update(o.PriorityClasses)) ||
		c.admission.TolerateExtendedResources != in.Options.TolerateExtendedResources {
		c.admission, c.pods, c.daemons = admission.NewRules(o.LimitRanges, o.RuntimeClasses, o.PriorityClasses), podStore{}, daemonStore{}
		c.admission.TolerateExtendedResources = in.Options.TolerateExtendedResources
	}
	if anyOf(c.claims.update(o.PersistentVolumeClaims), c.volumes.update(o.PersistentVolumes), c.storageClasses.update(o.StorageClasses)) {
		s.storage = constraint.NewStorage(o.PersistentVolumeClaims, o.PersistentVolumes, o.StorageClasses)
	}
	if anyOf(c.namespaces.update(o.Namespaces)) {
		s.namespaces = new(constraint.NewNamespaces(o.Namespaces))
	}
	s.devices = c.devices.update(s.devices, in)
	if !reflect.DeepEqual(s.Options, &in.Options) {
		s.Options = new(in.Options)
		s.Options.ImageArchitectures = maps.Clone(in.Options.ImageArchitectures)
	}
	s.daemons, s.ownerID = c.daemons.update(o.DaemonSets, c.admission, s.storage), in.OwnerID
}

func listedTwice(format string, args ...any) error {
	return fmt.Errorf(format+" is listed twice", args...)
}
