package savings

import (
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
)

// homes has the machines that each workload runs on.
type homes map[workload]fleet

func homesIn(f fleet) homes {
	h := homes{}
	for _, m := range f {
		for _, w := range lo.UniqMap(m.pods, func(pod *corev1.Pod, _ int) workload { return workloadOf(pod) }) {
			h[w] = append(h[w], m)
		}
	}
	return h
}

// changed names the workloads whose machines in some later fleet differ from today's in a way.
func (h homes) changed(differ func(today, later fleet) bool, laters ...homes) []string {
	return slices.Sorted(slices.Values(lo.FilterMapToSlice(h, func(w workload, today fleet) (string, bool) {
		return w.String(), lo.SomeBy(laters, func(later homes) bool { return differ(today, later[w]) })
	})))
}

// onMoves says which workloads a saving puts where a dump cannot show that they would do well.
func (n *notes) onMoves(today, rest, fresh homes) {
	architectures := func(f fleet) []string {
		return lo.UniqMap(f, func(m *machine, _ int) string { return m.label(corev1.LabelArchStable) })
	}
	n.listf(NoteNewArch, today.changed(func(today, later fleet) bool {
		return !lo.Every(architectures(today), architectures(later))
	}, rest, fresh), "workload", "moved to another architecture. A dump does not show whether the images run on it.")

	burstable := func(m *machine) bool { return m.kind != nil && m.kind.Burstable }
	n.listf(NoteBurstable, today.changed(func(today, later fleet) bool {
		return !lo.SomeBy(today, burstable) && lo.SomeBy(later, burstable)
	}, rest, fresh), "workload", "moved to burstable types, which are slowed or charged extra under steady load.")

	n.listf(NoteOneNode, today.changed(func(today, later fleet) bool { return len(today) > 1 && len(later) == 1 }, fresh),
		"workload", "on several nodes today and on one in the fresh plan, since no rule keeps the pods apart.")
}
