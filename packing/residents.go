package packing

import (
	"cmp"
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/internal/admission"
	"github.com/fleetpack/fleetpack/packing/internal/cutstock"
)

// residents are the pods that a site has before the plan adds any: the daemons
// of a new node, or all that runs on an existing one.
type residents struct {
	load    vector
	tallies tallies
}

// tallies counts, for each rule, the pods of one node that match it and that hold it.
type tallies []cutstock.Tally

func (ts tallies) of(r *rule) cutstock.Tally {
	for _, t := range ts {
		if t.Rule == int32(r.id) {
			return t
		}
	}
	return cutstock.Tally{}
}

func (ts tallies) with(m mark) tallies {
	at := slices.IndexFunc(ts, func(t cutstock.Tally) bool { return t.Rule == int32(m.id) })
	if at < 0 {
		at, ts = len(ts), append(ts, cutstock.Tally{Rule: int32(m.id)})
	}
	ts[at].Add(m.tally())
	return ts
}

func (m mark) tally() cutstock.Tally {
	t := cutstock.Tally{Rule: int32(m.id)}
	if m.matches {
		t.Matching = 1
	}
	if m.holds {
		t.Holding = 1
	}
	return t
}

// daemon is the pod that a DaemonSet runs on each of its nodes.
type daemon struct {
	*needs
	name   string
	demand demand
	sites  *siteSet
	marks  []mark
}

func (m *model) readDaemons() {
	sets := slices.SortedFunc(slices.Values(m.input.Cluster.DaemonSets), func(a, b *appsv1.DaemonSet) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	for _, set := range sets {
		if set.DeletionTimestamp != nil {
			continue
		}
		// A class that is missing from the input does not stop the real daemon.
		spec, _ := m.admission.Admit(set.Namespace, &set.Spec.Template.Spec)
		pod := pendingPod{namespace: admission.Namespace(set.Namespace), Pod: &corev1.Pod{ObjectMeta: set.Spec.Template.ObjectMeta, Spec: *spec}}
		pod.Namespace = set.Namespace
		d := &daemon{needs: newNeeds(pod, spec, extraNeeds{}), name: set.Name}
		m.measureResident(&d.demand, pod.Pod, spec, map[string]bool{})
		m.daemons, m.demands = append(m.daemons, d), append(m.demands, &d.demand)
	}
}

// measureResident counts only the volumes that are not yet attached to the node.
func (m *model) measureResident(d *demand, pod *corev1.Pod, spec *corev1.PodSpec, attached map[string]bool) {
	d.measure(spec, &pod.Status)
	volumes, _ := m.storage.volumesOf(pod) // nothing is known of a volume that is missing
	for _, v := range volumes {
		if !attached[v.id] {
			attached[v.id] = true
			v.attach(d)
		}
	}
}

func (m *model) locateDaemon(d *daemon) {
	refusing, _ := m.untolerated(admission.DaemonTolerations(d.spec))
	d.sites = m.minus(m.meetingAll(d.conditions[:d.selectorCount]), refusing)
	if d.spec.NodeName != "" {
		d.sites = m.and(d.sites, m.matching(labelIs(nodeNameKey, d.spec.NodeName)))
	}
	d.rules = m.repellingRules(d.namespace, d.labels, d.spec)
}

// readRunningRules returns the rules that each running pod holds. It adds them to
// the book in an order that does not depend on the input's.
func (m *model) readRunningRules() map[*corev1.Pod]*ruleList {
	type holder struct {
		pod   residentPod
		rules ruleList
	}
	holders, held := map[string]*holder{}, map[*corev1.Pod]*ruleList{}
	var key signature
	for _, node := range m.nodes {
		for _, pod := range node.pods {
			key = key[:0]
			for term := range affinityTermsOf(pod.spec) {
				if term.kind == apart && !term.soft {
					key = key.message(term.PodAffinityTerm).labelValues(pod.Labels, term.MatchLabelKeys).labelValues(pod.Labels, term.MismatchLabelKeys)
				}
			}
			if len(key) > 0 {
				key = key.text(pod.Namespace)
				held[pod.Pod] = &interned(holders, key, func() *holder { return &holder{pod: pod} }).rules
			}
		}
	}
	for _, key := range slices.Sorted(maps.Keys(holders)) {
		h := holders[key]
		h.rules = m.repellingRules(admission.Namespace(h.pod.Namespace), h.pod.Labels, h.pod.spec)
	}
	return held
}

// settleDaemons gives each offer its daemons. Offers with the same daemons share them.
func (m *model) settleDaemons() {
	groups := []*siteSet{m.offered}
	for _, d := range m.daemons {
		d.marks = m.rules.marks(d.rules, m.rules.selecting(d.namespace, d.labels), d.spec)
		for _, mark := range d.marks {
			mark.daemonSites = append(mark.daemonSites, d.sites)
		}
		groups = m.split(groups, d.sites)
	}
	for _, group := range groups {
		r := &residents{load: m.resources.zero()}
		for _, d := range m.daemons {
			if !group.empty && d.sites.Has(group.First()) {
				r.add(m.resources, &d.demand, d.marks)
			}
		}
		for i := range group.All() {
			m.sites[i].residents = r
		}
	}
}

func (r *residents) add(resources resourceTable, d *demand, marks []mark) {
	resources.addPod(r.load, d)
	for _, mark := range marks {
		r.tallies = r.tallies.with(mark)
	}
}

// settleNode sums up an existing node's pods, and the daemons that it has yet to get.
func (m *model) settleNode(site int, held map[*corev1.Pod]*ruleList) {
	r := &residents{load: m.resources.zero()}
	var d demand
	attached, present := map[string]bool{}, map[[2]string]bool{}
	for _, pod := range m.sites[site].node.pods {
		namespace := admission.Namespace(pod.Namespace)
		if set := daemonSetOf(pod.Pod); set != "" {
			present[[2]string{namespace, set}] = true
		}
		var rules ruleList
		if list := held[pod.Pod]; list != nil {
			rules = *list
		}
		marks := slices.DeleteFunc(m.rules.marks(rules, m.rules.selecting(namespace, pod.Labels), pod.spec), func(mark mark) bool {
			return mark.kind == spread && pod.DeletionTimestamp != nil // as in the scheduler
		})
		m.measureResident(&d, pod.Pod, pod.spec, attached)
		r.add(m.resources, &d, marks)
	}
	for _, daemon := range m.daemons {
		if daemon.sites.Has(site) && !present[[2]string{daemon.namespace, daemon.name}] {
			r.add(m.resources, &daemon.demand, daemon.marks)
		}
	}
	m.sites[site].residents = r
}

// measureRoom works out what each site has left for pending pods.
func (m *model) measureRoom() {
	m.bins = make([]cutstock.Bin, len(m.sites))
	// An offer shares the room of its kind's last one, unless their daemons differ.
	last := slices.Repeat([]int32{-1}, len(m.kinds))
	for i, s := range m.sites {
		if s.node != nil {
			m.bins[i].Room = m.roomOf(s, s.node.allocatable, s.node.volumeLimits)
			continue
		}
		m.bins[i].Price = int64(s.offering.Price)
		if twin := last[s.kind.id]; twin >= 0 && m.sites[twin].residents == s.residents {
			m.bins[i].Room = m.bins[twin].Room
		} else {
			m.bins[i].Room, last[s.kind.id] = m.roomOf(s, s.kind.Allocatable, s.kind.VolumeLimits), int32(i)
		}
	}
}

func (m *model) roomOf(s site, allocatable corev1.ResourceList, volumeLimits map[string]int) vector {
	room := m.resources.supply(allocatable, volumeLimits)
	for d, supply := range room {
		// A new node must hold its daemons, or its room stays negative and nothing fits. But a
		// daemon that wants a device which the type lacks will never run, and must not block it.
		if room[d] -= s.residents.load[d]; s.node != nil || d >= commonResources && supply == 0 {
			room[d] = max(room[d], 0)
		}
	}
	return room
}
