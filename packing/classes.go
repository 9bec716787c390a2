package packing

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
)

// class is a number of pods that no rule can tell apart.
type class struct {
	*profile
	id   int
	size vector
	pods []podID
	// offered holds, for each mark, the domains in which a pool can hold such a pod.
	offered [][]bool
	// buyable is true when some pool could hold such a pod, were the pool empty.
	buyable bool
	// worth is a rough price of new room for such a pod.
	worth int64
}

// profile is a class without its size.
type profile struct {
	*needs
	priority int32
	marks    []mark
	// cells split the reach into sets of sites that the marks cannot tell apart.
	cells []*siteSet
}

// podShape is what pods share before their labels are matched against the rules.
type podShape struct {
	needs    *needs
	demand   demand
	priority int32
	size     vector
}

// podReader finds each pending pod's shape. It allocates only for a new one.
type podReader struct {
	*model
	needsByKey  map[string]*needs
	needsIDs    map[*needs]int
	shapesByKey map[string]*podShape
	volumeUsers map[string]int
	volumeTaken map[string]bool
	key         signature
	demand      demand
}

// readPods returns the shape of each pending pod, or nil for one that is refused.
func (m *model) readPods() ([]*podShape, error) {
	r := &podReader{model: m, needsByKey: map[string]*needs{}, needsIDs: map[*needs]int{}, shapesByKey: map[string]*podShape{}}
	shapes := make([]*podShape, len(m.pods))
	for id, pod := range m.pods {
		if id%cancelCheckInterval == 0 && m.ctx.Err() != nil {
			return nil, m.ctx.Err()
		}
		var fault *Reason
		if shapes[id], fault = r.read(pod); fault != nil {
			m.refused = append(m.refused, LeftOut{Pod: pod.Pod, Reason: *fault})
		}
	}
	return shapes, nil
}

func (r *podReader) read(pod pendingPod) (*podShape, *Reason) {
	spec, err := r.admitted(pod.Pod)
	r.demand.measure(spec, &pod.Status)
	if err = cmp.Or(err, r.demand.check()); err != nil {
		return nil, &Reason{Code: ReasonInvalidPod, Message: err.Error()}
	}
	extra, err := r.readVolumes(pod.Pod)
	if err != nil {
		return nil, &Reason{Code: ReasonVolume, Temporary: true, Message: err.Error()}
	}
	extra.architectures, extra.restricted = r.architecturesOf(spec)

	r.key = r.key[:0].needs(pod, spec, &extra)
	n := r.needsByKey[string(r.key)]
	if n == nil {
		n = newNeeds(pod, spec, extra)
		r.needsByKey[string(r.key)], r.needsIDs[n] = n, len(r.needs)
		r.needs = append(r.needs, n)
	}
	priority := lo.FromPtr(spec.Priority)
	r.key = r.key[:0].number(int64(r.needsIDs[n])).number(int64(priority)).number(r.demand.cpu).number(r.demand.memory)
	for _, other := range r.demand.others {
		r.key = r.key.text(string(other.name)).number(other.amount)
	}
	return interned(r.shapesByKey, r.key, func() *podShape {
		shape := &podShape{needs: n, demand: r.demand.clone(), priority: priority}
		r.demands = append(r.demands, &shape.demand)
		return shape
	}), nil
}

// readVolumes also adds the pod's attachments to its demand.
func (r *podReader) readVolumes(pod *corev1.Pod) (extra extraNeeds, err error) {
	volumes, err := r.storage.volumesOf(pod)
	if err != nil {
		return extra, err
	}
	for _, v := range volumes {
		v.attach(&r.demand)
		extra.volumePlacement = append(extra.volumePlacement, v.placement...)
		if !v.servesOnePod() && !v.tiesPodsTogether() {
			continue
		}
		r.countVolumeUsers()
		switch {
		case v.servesOnePod() && r.volumeTaken[v.id]:
			return extra, fmt.Errorf("claim %s is ReadWriteOncePod, and another pod has it", v.id)
		case v.servesOnePod():
			r.volumeTaken[v.id] = true
		case r.volumeUsers[v.id] > 1:
			extra.sharedVolumes = append(extra.sharedVolumes, v.id)
		}
	}
	return extra, nil
}

func (r *podReader) countVolumeUsers() {
	if r.volumeUsers != nil {
		return
	}
	r.volumeUsers, r.volumeTaken = map[string]int{}, map[string]bool{}
	for _, pod := range r.pods {
		volumes, _ := r.storage.volumesOf(pod.Pod) // reported when the pod is read
		for _, v := range volumes {
			r.volumeUsers[v.id]++
		}
	}
	for _, node := range r.nodes {
		for _, pod := range node.pods {
			volumes, _ := r.storage.volumesOf(pod.Pod) // a running pod has what it needs
			for _, v := range volumes {
				r.volumeTaken[v.id] = true
			}
		}
	}
}

// architecturesOf returns those that all the pod's images support, if any image is listed.
func (m *model) architecturesOf(spec *corev1.PodSpec) (common []string, restricted bool) {
	images := m.input.Options.ImageArchitectures
	if len(images) == 0 {
		return nil, false
	}
	for container := range containersOf(spec) {
		listed, known := images[container.Image]
		if !known {
			continue
		}
		names := lo.Map(listed, func(a instancetypes.Architecture, _ int) string { return string(a) })
		if restricted {
			names = lo.Intersect(common, names)
		}
		common, restricted = names, true
	}
	slices.Sort(common)
	return common, restricted
}

// needs encodes every field that newNeeds and the rules read.
func (s signature) needs(pod pendingPod, spec *corev1.PodSpec, extra *extraNeeds) signature {
	s = s.labels(spec.NodeSelector).flag(len(spec.ResourceClaims) > 0).message(spec.OS).message(spec.Affinity)
	s = s.number(int64(len(spec.Tolerations)))
	for i := range spec.Tolerations {
		s = s.message(&spec.Tolerations[i])
	}
	s = s.number(int64(len(spec.TopologySpreadConstraints)))
	for i := range spec.TopologySpreadConstraints {
		c := &spec.TopologySpreadConstraints[i]
		s = s.message(c).text(pod.namespace).labelValues(pod.Labels, c.MatchLabelKeys)
	}
	for term := range affinityTermsOf(spec) {
		s = s.text(pod.namespace).labelValues(pod.Labels, term.MatchLabelKeys).labelValues(pod.Labels, term.MismatchLabelKeys)
	}
	for _, port := range hostPortsOf(spec) {
		s = s.flag(true).text(port.address).text(string(port.protocol)).number(int64(port.number))
	}
	s = s.flag(false).flag(extra.restricted).texts(extra.architectures).texts(extra.sharedVolumes)
	for _, terms := range extra.volumePlacement {
		s = s.number(int64(len(terms)))
		for _, term := range terms {
			s = s.number(int64(len(term)))
			for _, r := range term {
				s = s.requirement(r)
			}
		}
	}
	return s
}

// formClasses groups the pods by shape and by the rules that count them.
func (m *model) formClasses(shapes []*podShape) {
	type profileKey struct {
		needs    *needs
		matched  *ruleList
		priority int32
	}
	type classKey struct {
		shape   *podShape
		matched *ruleList
	}
	profiles, classes := map[profileKey]*profile{}, map[classKey]*class{}
	m.classOf = make([]*class, len(m.pods))
	var last classKey
	var c *class
	for id, shape := range shapes {
		pod := m.pods[id]
		if shape == nil {
			continue
		}
		if shape.needs.fault != nil {
			m.refused = append(m.refused, LeftOut{Pod: pod.Pod, Reason: *shape.needs.fault})
			continue
		}
		if key := (classKey{shape, m.rules.selecting(pod.namespace, pod.Labels)}); key != last {
			last, c = key, classes[key]
		}
		if c == nil {
			key := profileKey{shape.needs, last.matched, shape.priority}
			if profiles[key] == nil {
				profiles[key] = &profile{needs: shape.needs, priority: shape.priority, marks: m.rules.marks(shape.needs.rules, last.matched, shape.needs.spec)}
				m.profiles = append(m.profiles, profiles[key])
			}
			if shape.size == nil {
				shape.size = m.resources.addPod(m.resources.zero(), &shape.demand)
			}
			c = &class{profile: profiles[key], id: len(m.classes), size: shape.size}
			classes[last] = c
			m.classes = append(m.classes, c)
		}
		c.pods = append(c.pods, podID(id))
		m.classOf[id] = c
	}
}
