package packing

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetpack/fleetpack/internal/admission"
)

// maxTemplatePods bounds the pods that templates may stand for, so that a
// mistyped count is an error and not a crash for lack of memory.
const maxTemplatePods = 1_000_000

// pendingPod is a pod that the plan must account for.
type pendingPod struct {
	namespace, name string
	*corev1.Pod
}

// podID indexes model.pods.
type podID = int32

// triagePods puts each pod on its node, among the skipped, or in m.pods. It sorts
// those by name, which makes every later step independent of the input's order.
func (m *model) triagePods(leaving map[string]bool) error {
	unbound, err := expandTemplates(m.input.Templates)
	if err != nil {
		return err
	}
	unbound = slices.Grow(unbound, len(m.input.Cluster.Pods))
	for _, pod := range m.input.Cluster.Pods {
		switch name := pod.Spec.NodeName; {
		case name == "", leaving[name] && comesBack(pod):
			unbound = append(unbound, pendingPod{admission.Namespace(pod.Namespace), pod.Name, pod})
		case m.nodeNamed[name] != nil && !isFinished(pod):
			m.addResident(m.nodeNamed[name], pod)
		}
	}
	slices.SortFunc(unbound, comparePods)
	for i := 1; i < len(unbound); i++ {
		if comparePods(unbound[i-1], unbound[i]) == 0 {
			return fmt.Errorf("pod %s/%s is listed twice", unbound[i].namespace, unbound[i].name)
		}
	}
	m.pods = slices.DeleteFunc(unbound, func(pod pendingPod) bool {
		reason, skip := m.reasonToSkip(pod.Pod, leaving)
		if skip {
			m.skipped = append(m.skipped, LeftOut{Pod: pod.Pod, Reason: reason})
		}
		return skip
	})
	return nil
}

func comparePods(a, b pendingPod) int {
	if a.namespace != b.namespace {
		return cmp.Compare(a.namespace, b.namespace)
	}
	if order := cmp.Compare(a.name, b.name); order != 0 {
		return order
	}
	return cmp.Compare(a.UID, b.UID)
}

func expandTemplates(templates []PodTemplate) ([]pendingPod, error) {
	var pods []pendingPod
	for i := range templates {
		t := &templates[i]
		if t.Count < 0 || t.Count > maxTemplatePods-len(pods) {
			return nil, fmt.Errorf("template %q: Count is %d, but must not be negative or bring the total over %d", t.Name, t.Count, maxTemplatePods)
		}
		for n := range t.Count {
			pod := &corev1.Pod{
				ObjectMeta: metav1.ObjectMeta{
					Namespace: admission.Namespace(cmp.Or(t.Namespace, t.Template.Namespace)), Name: t.Name + "-" + strconv.Itoa(n),
					Labels: t.Template.Labels, Annotations: t.Template.Annotations,
				},
				Spec: t.Template.Spec,
			}
			pods = append(pods, pendingPod{pod.Namespace, pod.Name, pod})
		}
	}
	return pods, nil
}

// reasonToSkip also charges a nominated pod to its node.
func (m *model) reasonToSkip(pod *corev1.Pod, leaving map[string]bool) (Reason, bool) {
	nominated := pod.Status.NominatedNodeName
	switch {
	case isFinished(pod):
		return Reason{Code: ReasonFinished, Message: "the pod has finished"}, true
	case pod.DeletionTimestamp != nil:
		return Reason{Code: ReasonDeleting, Message: "the pod is being deleted"}, true
	case len(pod.Spec.SchedulingGates) > 0:
		return Reason{Code: ReasonGated, Temporary: true, Message: "the pod waits for scheduling gate " + pod.Spec.SchedulingGates[0].Name}, true
	case daemonSetOf(pod) != "":
		return Reason{Code: ReasonDaemon, Message: "a DaemonSet's pod belongs to a node that exists"}, true
	case nominated != "" && pod.Spec.NodeName == "" && m.nodeNamed[nominated] != nil && !leaving[nominated]:
		m.addResident(m.nodeNamed[nominated], pod)
		return Reason{Code: ReasonNominated, Temporary: true, Message: "the scheduler is making room on node " + nominated}, true
	}
	return Reason{}, false
}

func (m *model) addResident(node *existingNode, pod *corev1.Pod) {
	spec, _ := m.admitted(pod) // a pod that is on a node takes room, valid or not
	node.pods = append(node.pods, residentPod{pod, spec})
}

// admitted returns the pod's spec as the API server holds it, or would.
func (m *model) admitted(pod *corev1.Pod) (*corev1.PodSpec, error) {
	if !pod.CreationTimestamp.IsZero() {
		return &pod.Spec, nil
	}
	return m.admission.Admit(pod.Namespace, &pod.Spec)
}

func isFinished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// daemonSetOf returns the name of the pod's DaemonSet, if it has one.
func daemonSetOf(pod *corev1.Pod) string {
	for i := range pod.OwnerReferences {
		if pod.OwnerReferences[i].Kind == "DaemonSet" {
			return pod.OwnerReferences[i].Name
		}
	}
	return ""
}

// comesBack reports whether evicting the pod makes its controller create one that needs a node.
func comesBack(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil || owner.Kind == "DaemonSet" || owner.Kind == "Node" || isFinished(pod) {
		return false
	}
	// Other controllers have already replaced a pod that is being deleted.
	return pod.DeletionTimestamp == nil
}
