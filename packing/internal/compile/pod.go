package compile

import (
	"cmp"
	"maps"
	"reflect"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetpack/fleetpack/internal/admission"
	"github.com/fleetpack/fleetpack/internal/kube"
	"github.com/fleetpack/fleetpack/internal/podgroup"
	"github.com/fleetpack/fleetpack/packing/internal/constraint"
)

// Pod is a pod, compiled. Its Object gives way to a newer one that says the same.
type Pod struct {
	constraint.Pod
	Name     string
	Requests kube.Amounts
	// fault says why the API server would refuse the pod.
	fault error
	// group is nil unless the pod names a gang.
	group *podgroup.Reference
	// slot is the pod's place in the store.
	slot int32
	// filed is where the store has it. The object cannot tell, if a caller has edited it.
	filed filing
	// Drainable is true for a pod that a drain evicts, and ComesBack if its controller then makes another.
	Drainable, ComesBack  bool
	usesStorage, isDaemon bool
}

type filing struct {
	node      string
	holdsRoom bool
}

func filingOf(object *corev1.Pod) filing {
	return filing{object.Spec.NodeName, object.Spec.NodeName != "" && !kube.Finished(object)}
}

// Key returns the pod's namespace and name.
func (p *Pod) Key() types.NamespacedName {
	return types.NamespacedName{Namespace: p.Namespace, Name: p.Name}
}

// read compiles the pod's object.
func (p *Pod) read(rules *admission.Rules) {
	object := p.Object
	p.Namespace, p.Name, p.Spec = kube.Namespace(object.Namespace), object.Name, &object.Spec
	if p.filed = filingOf(object); object.CreationTimestamp.IsZero() {
		p.Spec, p.fault = rules.Admit(object.Namespace, &object.Spec)
	}
	p.fault = cmp.Or(p.fault, p.Requests.Measure(p.Spec, &object.Status))
	p.usesStorage, p.group = constraint.UsesStorage(p.Spec), podgroup.ReferenceOf(object)
	if object.Spec.NodeName != "" {
		p.Drainable, p.isDaemon = kube.Drainable(object), kube.DaemonSetOf(object) != ""
		p.ComesBack = p.Drainable && kube.Recreated(object)
	}
}

// ComparePods orders by namespace and name, which makes every later step independent of the input's order.
func ComparePods(a, b *Pod) int {
	if a.Namespace != b.Namespace {
		return strings.Compare(a.Namespace, b.Namespace)
	}
	if order := strings.Compare(a.Name, b.Name); order != 0 {
		return order
	}
	return cmp.Compare(a.Object.UID, b.Object.UID)
}

// saysTheSame compares two versions of a pod. Most updates change only what no decision reads.
func (p *Pod) saysTheSame(b *corev1.Pod) bool {
	a, requests := p.Object, kube.Amounts{}
	return p.filed == filingOf(b) && a.Namespace == b.Namespace && a.UID == b.UID && a.CreationTimestamp.Equal(&b.CreationTimestamp) && a.DeletionTimestamp.Equal(b.DeletionTimestamp) &&
		a.Status.Phase == b.Status.Phase && a.Status.NominatedNodeName == b.Status.NominatedNodeName && a.Status.StartTime.Equal(b.Status.StartTime) &&
		readiness(a) == readiness(b) && maps.Equal(a.Labels, b.Labels) && maps.Equal(a.Annotations, b.Annotations) &&
		reflect.DeepEqual(a.OwnerReferences, b.OwnerReferences) && reflect.DeepEqual(&a.Spec, &b.Spec) && sameClaims(&a.Status, &b.Status) &&
		p.fault == nil && requests.Measure(p.Spec, &b.Status) == nil && requests.Equal(&p.Requests)
}

func sameClaims(a, b *corev1.PodStatus) bool {
	return reflect.DeepEqual(a.ResourceClaimStatuses, b.ResourceClaimStatuses) && reflect.DeepEqual(a.ExtendedResourceClaimStatus, b.ExtendedResourceClaimStatus)
}

func readiness(pod *corev1.Pod) corev1.ConditionStatus {
	for i := range pod.Status.Conditions {
		if pod.Status.Conditions[i].Type == corev1.PodReady {
			return pod.Status.Conditions[i].Status
		}
	}
	return ""
}
