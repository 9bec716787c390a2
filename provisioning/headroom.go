package provisioning

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetpack/fleetpack/internal/eviction"
	"github.com/fleetpack/fleetpack/packing"
)

// deferHeadroom takes out of the round each template whose nodes keep turning out
// unfit for it, and reports whether the plan had one. Headroom needs a new node
// whenever real pods use the last, so only the launches that served nobody count.
func (r *round) deferHeadroom(plan *packing.Plan) (found bool) {
	if len(r.snapshot.Templates) == 0 {
		return false
	}
	receiving := map[*machine]bool{}
	for _, node := range plan.Existing {
		m := r.placeFor(node).machine
		for _, pod := range node.Pods {
			if record := r.headroomRecord(pod); record == nil {
				receiving[m] = receiving[m] || r.podByKey[keyOf(pod)] != nil
			} else if m != nil && m.initialized {
				record.launches = 0
			}
		}
	}
	for _, node := range plan.Nodes {
		for _, pod := range node.Pods {
			record := r.headroomRecord(pod)
			if record == nil || record.launchedOn == nil {
				continue
			}
			if m := record.launchedOn; receiving[m] || m.node != nil && slices.ContainsFunc(r.podsOn[m.node.Name], eviction.Needed) {
				record.launches = 0
			}
			if reason, reached := r.launchLimit(record); reached && !r.headroomRests(templateOf(pod)) {
				r.restingHeadroom, found = append(r.restingHeadroom, packing.LeftOut{Pod: pod, Reason: reason}), true
			}
		}
	}
	return found
}

func (r *round) headroomRecord(pod *corev1.Pod) *podRecord {
	if record := r.pods[keyOf(pod)]; record != nil && record.headroom && pod.UID == "" {
		return record
	}
	return nil
}

// templateOf undoes the naming of a template's pods, NAME-0, NAME-1 and so on.
func templateOf(pod *corev1.Pod) types.NamespacedName {
	key := keyOf(pod)
	key.Name = key.Name[:max(strings.LastIndexByte(key.Name, '-'), 0)]
	return key
}

func (r *round) headroomRests(template types.NamespacedName) bool {
	return slices.ContainsFunc(r.restingHeadroom, func(left packing.LeftOut) bool { return templateOf(left.Pod) == template })
}

// activeTemplates returns the templates that nodes may be bought for.
func (r *round) activeTemplates() []packing.PodTemplate {
	return slices.DeleteFunc(slices.Clone(r.snapshot.Templates), func(t packing.PodTemplate) bool {
		return r.headroomRests(types.NamespacedName{Namespace: cmp.Or(t.Namespace, t.Template.Namespace, metav1.NamespaceDefault), Name: t.Name})
	})
}
