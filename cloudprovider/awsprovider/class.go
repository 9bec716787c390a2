package awsprovider

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/fleetpack/fleetpack/amis"
	"github.com/fleetpack/fleetpack/instancetypes"
)

// class is a node class with what its selectors find in the account.
type class struct {
	spec     *amis.NodeClass
	revision string
	subnets  *cache[*subnets]
	groups   *cache[[]securityGroup]
	images   *cache[[]amis.Image]
	profile  *cache[string]
	// proven is true once the class has launched an instance.
	proven atomic.Bool

	// types were resolved from inputs, and are handed out until those change.
	mu     sync.Mutex
	inputs typeInputs
	types  []instancetypes.InstanceType
}

func (p *Provider) newClass(spec amis.NodeClass) *class {
	env, life, of := p.env, p.options.RefreshInterval, " of node class "+spec.Name
	return &class{
		spec:     &spec,
		revision: spec.SettingsRevision(),
		subnets: newCache(env, "subnets"+of, life, func(ctx context.Context) (*subnets, error) {
			return env.findSubnets(ctx, spec.Subnets)
		}),
		groups: newCache(env, "security groups"+of, life, func(ctx context.Context) ([]securityGroup, error) {
			return env.findSecurityGroups(ctx, spec.SecurityGroups)
		}),
		images: newCache(env, "images"+of, life, func(ctx context.Context) ([]amis.Image, error) {
			cluster, err := p.cluster.get(ctx)
			if err != nil {
				return nil, err
			}
			return env.findImages(ctx, &spec, cluster.Version)
		}),
		profile: newCache(env, "instance profile"+of, spotRefresh, func(ctx context.Context) (string, error) {
			if spec.InstanceProfile != "" {
				return spec.InstanceProfile, nil
			}
			return env.ensureProfile(ctx, p.options.Cluster.Name, spec.Role)
		}),
	}
}

func (p *Provider) class(name string) (*class, error) {
	classes := *p.classes.Load()
	if classes[name] == nil {
		return nil, misconfigured("%w %q: the classes are %q", instancetypes.ErrUnknownNodeClass, name, slices.Sorted(maps.Keys(classes)))
	}
	return classes[name], nil
}

func (c *class) expire() {
	c.subnets.expire()
	c.groups.expire()
	c.images.expire()
}

// fault names the class in an error. It returns nil for nil.
func (c *class) fault(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("node class %q: %w", c.spec.Name, err)
}

// identity names what the nodes run as, for messages.
func (c *class) identity() string {
	switch {
	case c.spec.Role != "":
		return "role " + roleName(c.spec.Role)
	case c.spec.InstanceProfile != "":
		return "the role of instance profile " + c.spec.InstanceProfile
	}
	return "the role of the launch templates"
}

func (c *class) findSubnets(ctx context.Context) (*subnets, error) {
	found, err := c.subnets.get(ctx)
	if err == nil && len(found.all) == 0 {
		err = misconfigured("Subnets: no available subnet matches %s", anyOf(c.spec.Subnets, func(s amis.SubnetSelector) string {
			return describeSelector(s.ID, "", s.Tags)
		}))
	}
	return found, c.fault(err)
}

// findGroups returns none for a class with its own launch templates.
func (c *class) findGroups(ctx context.Context) ([]securityGroup, error) {
	if len(c.spec.LaunchTemplates) > 0 {
		return nil, nil
	}
	groups, err := c.groups.get(ctx)
	if err == nil && len(groups) == 0 {
		err = misconfigured("SecurityGroups: no security group matches %s", anyOf(c.spec.SecurityGroups, func(s amis.SecurityGroupSelector) string {
			return describeSelector(s.ID, s.Name, s.Tags)
		}))
	}
	return groups, c.fault(err)
}

func (c *class) groupIDs(ctx context.Context) ([]string, error) {
	groups, err := c.findGroups(ctx)
	if err != nil || len(groups) == 0 {
		return nil, err
	}
	subnets, err := c.findSubnets(ctx)
	if err != nil {
		return nil, err
	}
	ids, err := groupsInVPC(groups, subnets)
	return ids, c.fault(err)
}

// typeInputs is everything that a class's instance types are resolved from.
type typeInputs struct {
	catalog *instancetypes.Catalog
	cluster amis.Cluster
	images  []amis.Image
	// zones maps names to IDs.
	zones     map[string]string
	subnetIDs []string
	groupIDs  []string
}

// InstanceTypes returns every instance type as the node class would boot it,
// with offerings in the zones where the class has a subnet, and in its capacity
// reservations. The slice is shared: do not change it.
//
// The first call asks AWS. Later ones do so only when a cache has expired, and
// use the last good answer if that fails.
func (p *Provider) InstanceTypes(ctx context.Context, nodeClass string) ([]instancetypes.InstanceType, error) {
	c, err := p.class(nodeClass)
	if err != nil {
		return nil, err
	}
	inputs, err := p.discover(ctx, c)
	if err != nil {
		return nil, err
	}
	types, err := c.resolve(inputs, p.options)
	if err != nil || len(c.spec.CapacityReservations) == 0 {
		return types, err
	}
	reserved, err := p.reservations.offerings(ctx, c.spec, inputs.zones)
	if err != nil {
		return nil, c.fault(err)
	}
	types = slices.Clone(types)
	for i := range types {
		t := &types[i]
		if offerings := reserved[t.Name]; len(offerings) > 0 && (t.Exclusion == nil || t.Exclusion.Code == instancetypes.ExcludedNoOffering) {
			t.Offerings, t.Exclusion = slices.Concat(offerings, t.Offerings), nil
		}
	}
	return types, nil
}

// discover fills each cache to the end even when another fails, so that a
// broken class does not start the slow ones afresh on every call.
func (p *Provider) discover(ctx context.Context, c *class) (typeInputs, error) {
	var in typeInputs
	var group errgroup.Group
	group.Go(func() (err error) {
		in.catalog, err = p.catalog(ctx, c.spec.OS())
		return err
	})
	err := p.discoverClass(ctx, c, &in)
	if catalogErr := group.Wait(); err == nil {
		err = catalogErr
	}
	return in, err
}

func (p *Provider) discoverClass(ctx context.Context, c *class, in *typeInputs) error {
	subnets, err := c.findSubnets(ctx)
	if err != nil {
		return err
	}
	in.zones, in.subnetIDs = subnets.zones(), subnets.ids()
	if in.groupIDs, err = c.groupIDs(ctx); err != nil {
		return err
	}
	if in.cluster, err = p.cluster.get(ctx); err != nil {
		return err
	}
	in.images, err = c.images.get(ctx)
	return c.fault(err)
}

func (c *class) resolve(in typeInputs, options Options) ([]instancetypes.InstanceType, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if in.catalog == c.inputs.catalog && reflect.DeepEqual(in, c.inputs) {
		return c.types, nil
	}
	settings := options.Settings
	settings.Zones = slices.Sorted(maps.Keys(in.zones))
	types, err := c.spec.InstanceTypes(in.catalog, in.cluster, in.images, settings)
	if err != nil {
		return nil, misconfigured("%w", err)
	}
	groups := []string{groupsRevision(in.groupIDs)}
	for i := range types {
		t := &types[i]
		for j := range t.Offerings {
			// Each account has its own mapping of zone names to IDs.
			t.Offerings[j].ZoneID = in.zones[t.Offerings[j].Zone]
		}
		revisions := map[instancetypes.Aspect][]string{instancetypes.AspectSubnet: in.subnetIDs}
		if len(in.groupIDs) > 0 {
			revisions[instancetypes.AspectSecurityGroups] = groups
		}
		maps.Copy(revisions, t.Revisions)
		if options.LaunchTemplateResolver != nil {
			// Its templates may differ from the class, and every replacement would drift too.
			delete(revisions, instancetypes.AspectImage)
			delete(revisions, instancetypes.AspectSecurityGroups)
		}
		t.Revisions = revisions
	}
	c.inputs, c.types = in, types
	return types, nil
}
