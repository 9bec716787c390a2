package plancheck

import (
	"math/rand/v2"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
)

// Picks is a seed for the cloud's choices among the alternatives of each node.
type Picks uint64

// FirstChoices launches every node as its first choice.
const FirstChoices Picks = 0

// World is the cluster at the time when a plan's nodes and their daemons are all
// there, and the nodes that were leaving are gone. It is not safe for concurrent use.
type World struct {
	Hosts []*Host
	// Steps are the plan's placements, in its order. None is bound at first.
	Steps []Step
	// Claims and Volumes grow as Bind provisions storage.
	Claims  []*corev1.PersistentVolumeClaim
	Volumes []*corev1.PersistentVolume
	// ResourceClaims change as Bind allocates devices.
	ResourceClaims []*resourcev1.ResourceClaim

	*snapshot
	launched []packing.LaunchingNode
}

// Step is one placement. Pod is the plan's own, so it may not have been admitted.
type Step struct {
	Pod  *corev1.Pod
	Host *Host
}

// NewWorld carries out the launches of a plan that is well formed.
func NewWorld(in packing.Input, plan *packing.Plan, picks Picks) *World {
	return newSnapshot(in).newWorld(plan, picks)
}

func (s *snapshot) emptyWorld() *World {
	w := &World{snapshot: s, Claims: slices.Clone(s.Cluster.PersistentVolumeClaims), Volumes: slices.Clone(s.Cluster.PersistentVolumes)}
	w.ResourceClaims = s.lastingClaims()
	w.dropEphemeralClaims()
	return w
}

func (s *snapshot) newWorld(plan *packing.Plan, picks Picks) *World {
	w := s.emptyWorld()
	w.Hosts = s.existingHosts()
	destinations := map[types.NamespacedName]*Host{}
	for _, node := range plan.Existing {
		for _, pod := range node.Pods {
			destinations[Key(pod)] = hostOf(w.Hosts, node)
		}
	}
	random := rand.New(rand.NewPCG(uint64(picks), 0))
	for _, node := range plan.Nodes {
		t, offering := node.InstanceType, node.Offering
		if picks != FirstChoices {
			t, offering = pick(random, node.Alternatives)
		}
		host := s.newHost(s.freeName("planned", w.Hosts), &node, t, offering)
		w.Hosts = append(w.Hosts, host)
		w.launched = append(w.launched, packing.LaunchingNode{
			ProviderID: host.Node.Spec.ProviderID, Pool: node.Pool, InstanceType: t, Offering: offering, Labels: node.Labels,
		})
		for _, pod := range node.Pods {
			destinations[Key(pod)] = host
		}
	}
	for _, pod := range plan.Order {
		w.Steps = append(w.Steps, Step{Pod: pod, Host: destinations[Key(pod)]})
	}
	return w
}

func pick(random *rand.Rand, alternatives []instancetypes.Alternative) (*instancetypes.InstanceType, instancetypes.Offering) {
	alternative := alternatives[random.IntN(len(alternatives))]
	return alternative.InstanceType, alternative.Offerings[random.IntN(len(alternative.Offerings))]
}

// Refusal says why the scheduler would keep a pod off a host now, or returns nil.
func (w *World) Refusal(pod *corev1.Pod, host *Host) error {
	if err := w.schedulerRefusal(w.admitted(pod), host); err != nil {
		return err
	}
	return w.topologyRefusal(w.admitted(pod), host, nil)
}

// refusal adds the rules that the scheduler does not know. Spreads also count
// the domains of the offered nodes, which do not exist.
func (w *World) refusal(pod *corev1.Pod, host *Host, offered []*corev1.Node) error {
	if err := w.localRefusal(pod, host); err != nil {
		return err
	}
	return w.topologyRefusal(pod, host, offered)
}

// Bind puts a pod on a host without any check, and provisions its volumes and allocates its devices there.
func (w *World) Bind(pod *corev1.Pod, host *Host) {
	host.bind(w.admitted(pod))
	w.provision(w.admitted(pod), host)
	w.ResourceClaims = w.Devices(host).Claims
}
