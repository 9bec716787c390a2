package packing

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/admission"
	"github.com/fleetpack/fleetpack/packing/internal/cutstock"
)

// cancelCheckInterval is the number of cheap steps between looks at the context.
const cancelCheckInterval = 1024

// model is the compiled input: pods as classes, resources as vectors, and
// selectors and taints as sets of sites. It lives for one call of Pack.
type model struct {
	ctx       context.Context
	input     *Input
	admission *admission.Rules
	storage   *storage

	pools     []*pool
	poolNamed map[string]*pool
	kinds     []kind
	nodes     []*existingNode
	nodeNamed map[string]*existingNode
	daemons   []*daemon
	requests  []*request

	pods             []pendingPod
	skipped, refused []LeftOut
	needs            []*needs
	demands          []*demand
	profiles         []*profile
	classes          []*class
	// ranked has the classes in the order in which they are placed.
	ranked []*class
	// smallest is no larger than any class, and mostLoad no smaller than the load of any node.
	smallest, mostLoad vector
	classOf            []*class
	resources          resourceTable
	rules              *ruleBook

	*siteTable
	// bins has each site's price, room and charges.
	bins             []cutstock.Bin
	taints           []taintedSites
	closed, cordoned *siteSet
	market
	limits ledger
	cells  map[string][]*siteSet
	// daemonCells divide the offers as the rules see a node that has only its daemons.
	daemonCells []*siteSet
	templates   map[string]int
}

func compile(ctx context.Context, input *Input) (*model, error) {
	cluster := &input.Cluster
	if err := errors.Join(ctx.Err(), input.check()); err != nil {
		return nil, err
	}
	m := &model{
		ctx: ctx, input: input, storage: newStorage(cluster),
		admission: admission.NewRules(cluster.LimitRanges, cluster.RuntimeClasses, cluster.PriorityClasses),
		poolNamed: map[string]*pool{}, nodeNamed: make(map[string]*existingNode, len(cluster.Nodes)), cells: map[string][]*siteSet{},
		templates: map[string]int{},
		rules:     &ruleBook{ruleIndex: newRuleIndex(cluster.Namespaces), byKey: map[string]*rule{}, byPort: map[portNumber][]*rule{}},
	}
	shapes, err := m.readObjects()
	if err != nil {
		return nil, err
	}
	m.buildSites()
	if err := m.buildRules(); err != nil {
		return nil, err
	}
	m.formClasses(shapes)
	m.divideIntoCells()
	m.rankClasses()
	return m, ctx.Err()
}

func (m *model) readObjects() ([]*podShape, error) {
	if err := errors.Join(m.readPools(), m.readRequests()); err != nil {
		return nil, err
	}
	var filtering sync.WaitGroup
	defer filtering.Wait()
	filtering.Go(func() {
		for _, p := range m.pools {
			if p.fault == nil && m.ctx.Err() == nil {
				p.filterTypes()
			}
		}
	})
	leaving, err := m.readNodes()
	if err != nil {
		return nil, err
	}
	if err := m.triagePods(leaving); err != nil {
		return nil, err
	}
	m.readDaemons()
	shapes, err := m.readPods()
	m.resources = newResourceTable(m.demands)
	return shapes, err
}

func (m *model) buildSites() {
	for _, p := range m.pools {
		if p.fault == nil {
			m.chooseVariants(p)
		}
	}
	sites := m.listOffers()
	offerCount := len(sites)
	for _, node := range m.nodes {
		sites = append(sites, site{node: node})
	}
	m.siteTable = newSiteTable(sites, offerCount, len(m.kinds))
	m.closed = m.where(func(i int) bool { return i >= offerCount && sites[i].node.closed })
	m.cordoned = m.where(func(i int) bool { return i >= offerCount && sites[i].node.cordoned })
	for _, p := range m.pools {
		for _, v := range p.variants {
			v.members = m.newBits()
		}
	}
	for i, offer := range sites[:offerCount] {
		offer.kind.members.Add(i)
	}
	for _, p := range m.pools {
		all := m.newBits()
		for _, v := range p.variants {
			v.sites, v.members = m.intern(v.members), nil
			all.Or(v.sites.Set)
		}
		p.sites = m.intern(all)
	}
	m.indexTaints()
	m.surveyMarket()
}

// buildRules adds every rule before it matches any pod against them.
func (m *model) buildRules() error {
	for _, n := range m.needs {
		if err := m.ctx.Err(); err != nil {
			return err
		}
		m.locate(n)
		m.readRules(n)
	}
	for _, d := range m.daemons {
		m.locateDaemon(d)
	}
	held := m.readRunningRules()
	m.settleDaemons()
	for site := m.offerCount; site < len(m.sites); site++ {
		if err := m.ctx.Err(); err != nil {
			return err
		}
		m.settleNode(site, held)
	}
	m.measureRoom()
	m.openLedger()
	m.locateRequests()
	return nil
}

// check reports the mistakes that lie with the caller, and not with one pod or pool.
func (in *Input) check() error {
	c := &in.Cluster
	for image, architectures := range in.Options.ImageArchitectures {
		if slices.Contains(architectures, instancetypes.Architecture("")) {
			return fmt.Errorf("options: ImageArchitectures lists an empty architecture for %q", image)
		}
	}
	if n := in.Options.MinSpotAlternatives; n < 0 || n > maxAlternatives {
		return fmt.Errorf("options: MinSpotAlternatives is %d, not between 0 and %d", n, maxAlternatives)
	}
	if effort := in.Options.Effort; effort < EffortLow || effort > EffortHigh {
		return fmt.Errorf("options: Effort is %d, not EffortLow, EffortDefault or EffortHigh", effort)
	}
	return errors.Join(
		noNil("Pods", c.Pods), noNil("Nodes", c.Nodes), noNil("DaemonSets", c.DaemonSets), noNil("Namespaces", c.Namespaces),
		noNil("PersistentVolumes", c.PersistentVolumes), noNil("PersistentVolumeClaims", c.PersistentVolumeClaims),
		noNil("StorageClasses", c.StorageClasses), noNil("CSINodes", c.CSINodes), noNil("LimitRanges", c.LimitRanges),
		noNil("RuntimeClasses", c.RuntimeClasses), noNil("PriorityClasses", c.PriorityClasses),
	)
}

func noNil[T any](field string, objects []*T) error {
	if at := slices.Index(objects, nil); at >= 0 {
		return fmt.Errorf("cluster: %s[%d] is nil", field, at)
	}
	return nil
}
