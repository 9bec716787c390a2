// Package randomcluster makes small seeded inputs for property tests, and
// shrinks those that fail.
//
// Each seed turns on its own subset of the scheduling rules, so that some inputs
// are plain and some are tangled. A real API server accepts all of their objects.
// The namespaces, limit ranges and classes are the same for every seed.
package randomcluster

import (
	"math/rand/v2"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
)

// feature is a group of rules that a seed turns on or off.
type feature int

const (
	richRequests feature = iota
	admission
	selectors
	taints
	ports
	spread
	affinity
	antiAffinity
	crossWorkload
	namespaces
	preferences
	volumes
	daemons
	existingNodes
	unsettledNodes
	leavingNodes
	severalPools
	limits
	minValues
	customLabels
	markets
	priorities
	idlePods
	templates
	windows
	nodeRequests
	featureCount
)

type generator struct {
	random *rand.Rand
	on     [featureCount]bool
	in     packing.Input
	// apps names the workloads, which refer to each other.
	apps []string
	// scale multiplies replicas, limits and families of instance types.
	scale int
}

// New returns the input of a seed, which is the caller's to change.
func New(seed uint64) packing.Input { return newGenerator(seed).input() }

// Large is like [New], with hundreds of pods and more instance types than a
// node can list. The packer searches such batches in other ways than small ones.
func Large(seed uint64) packing.Input {
	g := newGenerator(seed)
	g.scale = 8
	return g.input()
}

func (g *generator) input() packing.Input {
	density := oneOf(g, 20, 35, 50, 80)
	for f := range g.on {
		g.on[f] = g.chance(density)
	}
	g.apps = []string{"api", "batch", "cache", "db", "edge", "feed", "gate"}[:g.between(1, 7)]
	g.in = packing.Input{Cluster: Fixtures(), Now: now().Time, OwnerID: oneOf(g, "", "default.test")}
	g.addCatalog()
	g.addPools()
	g.addDaemons()
	g.addNodes()
	for _, app := range g.apps {
		g.addWorkload(app)
	}
	g.addOptions()
	return g.in
}

func newGenerator(seed uint64) *generator {
	return &generator{random: rand.New(rand.NewPCG(seed, 1)), scale: 1}
}

func (g *generator) addOptions() {
	g.in.Options = packing.Options{
		Effort:              oneOf(g, packing.EffortDefault, packing.EffortDefault, packing.EffortLow),
		IgnorePreferences:   g.sometimes(preferences, 15),
		MinSpotAlternatives: oneOf(g, 0, 1, 3),
	}
	if g.sometimes(selectors, 40) {
		g.in.Options.ImageArchitectures = map[string][]instancetypes.Architecture{
			oneOf(g, g.apps...): {oneOf(g, instancetypes.AMD64, instancetypes.ARM64)},
		}
	}
	if g.sometimes(nodeRequests, 40) {
		request := packing.NodeRequest{Name: "spare", Count: g.between(1, 2), Resources: resources("cpu", oneOf(g, "1", "3"))}
		if pool := oneOf(g, g.in.Pools...); pool.Replicas == nil && g.chance(50) {
			request.Pool = pool.Name
		}
		if g.chance(50) {
			request.Requirements = instancetypes.Requirements{in(corev1.LabelTopologyZone, oneOf(g, zones()...))}
		}
		g.in.NodeRequests = append(g.in.NodeRequests, request)
	}
}

func now() metav1.Time { return metav1.Date(2026, time.March, 2, 12, 0, 0, 0, time.UTC) }

func ago(age time.Duration) metav1.Time { return metav1.NewTime(now().Add(-age)) }

func (g *generator) chance(percent int) bool { return g.random.IntN(100) < percent }

func (g *generator) sometimes(f feature, percent int) bool { return g.on[f] && g.chance(percent) }

func (g *generator) between(low, high int) int { return low + g.random.IntN(high-low+1) }

func oneOf[T any](g *generator, choices ...T) T { return choices[g.random.IntN(len(choices))] }

// someOf returns at least one of the choices.
func someOf[T any](g *generator, choices ...T) []T {
	var chosen []T
	for _, i := range g.random.Perm(len(choices))[:g.between(1, len(choices))] {
		chosen = append(chosen, choices[i])
	}
	return chosen
}

// Shuffled returns the same input with its slices in another order.
func Shuffled(in packing.Input, seed uint64) packing.Input {
	g := newGenerator(seed)
	for _, list := range lists(&in) {
		list.keep(g.random.Perm(list.length))
	}
	return in
}
