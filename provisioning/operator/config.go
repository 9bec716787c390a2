package operator

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"

	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/fleetpack/fleetpack/amis"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning/manifests"
)

// Config is what the caller wants of the cluster. The Operator keeps it and compares
// the next with it, so return new values instead of editing these.
type Config struct {
	// Pools must be complete, since the nodes of a pool that is left out are given back.
	// No pools at all are taken for a mistake, and stop scale-down.
	Pools []packing.Pool
	// NodeClasses go to the cloud's SetNodeClasses whenever they change. Their order is no
	// change, and nor is another KubeletFor or UserDataFor, so change Generation with those.
	// If they are always empty, the cloud keeps the classes that it was made with.
	NodeClasses []amis.NodeClass
	// Overrides change the cloud's prices and capacities, as [instancetypes.WithOverrides] does.
	Overrides []instancetypes.Override
	// The rest are as in [provisioning.Snapshot]: headroom, nodes without pods, and declared gangs.
	Templates []packing.PodTemplate
	Ensure    []packing.NodeRequest
	Gangs     []packing.Gang
}

// FromManifests returns an [Options.Config] that always gives the set's NodePools,
// EC2NodeClasses, NodeOverlays and CapacityBuffers. Its first call logs the set's warnings.
func FromManifests(set *manifests.Set) func(context.Context) (Config, error) {
	var warn sync.Once
	return func(ctx context.Context) (Config, error) {
		if set == nil || len(set.Pools) == 0 {
			return Config{}, errors.New("the manifests have no NodePool")
		}
		warn.Do(func() {
			for _, warning := range set.Warnings {
				log.FromContext(ctx).Info("part of the manifests is not honoured", "warning", warning.Error())
			}
		})
		return Config{Pools: set.Pools, NodeClasses: set.NodeClasses, Overrides: set.Overrides, Templates: set.Templates}, nil
	}
}

// configured keeps the last good Config, and the cloud in step with it. It provides
// the cloud's instance types as that Config's overrides change them.
type configured struct {
	read  func(context.Context) (Config, error)
	cloud Cloud
	// listed has the types before any override.
	listed instancetypes.InstanceTypeProvider
	// changed is signalled by the first Config, and by each with other classes.
	changed signal

	// current is nil until there has been a good Config.
	current *Config
	types   instancetypes.InstanceTypeProvider
	// refusal is the cloud's answer to the current classes.
	refusal error
}

func newConfigured(read func(context.Context) (Config, error), cloud Cloud, listed instancetypes.InstanceTypeProvider) *configured {
	return &configured{read: read, cloud: cloud, listed: listed, types: listed, changed: newSignal()}
}

// refresh reads the Config again. Whether or not it fails, current is the one to use.
func (c *configured) refresh(ctx context.Context) error {
	next, err := c.read(ctx)
	if err == nil {
		err = c.apply(next)
	}
	if err := errors.Join(err, c.refusal); err != nil {
		return fmt.Errorf("config: %w", err)
	}
	return nil
}

func (c *configured) apply(next Config) error {
	var last Config
	if c.current != nil {
		last = *c.current
	}
	setter, settable := c.cloud.(interface{ SetNodeClasses([]amis.NodeClass) error })
	if len(next.NodeClasses) > 0 && !settable {
		return fmt.Errorf("it has NodeClasses, but the cloud (%T) has no method SetNodeClasses", c.cloud)
	}
	if !same(last.Overrides, next.Overrides) {
		types, err := instancetypes.WithOverrides(c.listed, next.Overrides...)
		if err != nil {
			return err
		}
		c.types = types
	}
	otherClasses := !same(settingsOf(last.NodeClasses), settingsOf(next.NodeClasses))
	if otherClasses {
		c.refusal = setter.SetNodeClasses(next.NodeClasses) // A bad class stays as it was, and the others take effect.
	}
	if otherClasses || c.current == nil {
		c.changed.raise()
	}
	c.current = &next
	return nil
}

func same[T any](a, b []T) bool { return len(a)+len(b) == 0 || reflect.DeepEqual(a, b) }

// classSettings is what can be compared of a class: of its functions, only that it has them.
type classSettings struct {
	amis.NodeClass
	kubeletFor, userDataFor bool
}

// settingsOf is the same for classes that are built anew, in any order. To set those again
// would have AWS discover the ones with a function, and run Preflight, over and over.
func settingsOf(classes []amis.NodeClass) []classSettings {
	settings := make([]classSettings, len(classes))
	for i, class := range classes {
		settings[i] = classSettings{class, class.KubeletFor != nil, class.UserDataFor != nil}
		settings[i].KubeletFor, settings[i].UserDataFor = nil, nil
	}
	slices.SortStableFunc(settings, func(a, b classSettings) int { return strings.Compare(a.Name, b.Name) })
	return settings
}

func (c *configured) InstanceTypes(ctx context.Context, nodeClass string) ([]instancetypes.InstanceType, error) {
	return c.types.InstanceTypes(ctx, nodeClass)
}
