package fake

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetpack/fleetpack/instancetypes"
)

// Workload describes like pods in a line or two. For anything that it lacks,
// change the objects that it returns: they share no memory.
type Workload struct {
	// Name is also the value of the pods' "app" label. Empty means "app".
	Name string
	// Namespace is "default" when empty.
	Namespace string

	// MilliCPU and MemoryMiB are what each pod requests.
	MilliCPU  int64
	MemoryMiB int64
	// Devices counts the extended resources of each pod, such as nvidia.com/gpu.
	Devices map[corev1.ResourceName]int64
	// Claims counts the devices that each pod claims, by device class. Such pods
	// need the workload's [Workload.ResourceClaimTemplate] in their cluster.
	Claims map[string]int64

	Labels       map[string]string
	NodeSelector map[string]string
	Tolerations  []corev1.Toleration
	// SpreadOver lists topology keys over which the pods must spread, with a skew of 1.
	SpreadOver []string
	// OnePerNode keeps the pods apart, by required anti-affinity on the host name.
	OnePerNode bool

	// CreatedAt is when the objects were created. Zero means the start of 2000.
	CreatedAt time.Time
}

// Pods returns count pods of a ReplicaSet, named NAME-0, NAME-1 and so on, as
// the API server holds them once the scheduler has found no node for them.
func (w Workload) Pods(count int) []*corev1.Pod {
	owner := w.meta("ReplicaSet", w.name())
	pods := make([]*corev1.Pod, max(count, 0))
	for i := range pods {
		template := w.template()
		pod := &corev1.Pod{
			TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"},
			ObjectMeta: w.meta("Pod", fmt.Sprintf("%s-%d", w.name(), i)),
			Spec:       template.Spec,
		}
		pod.Labels = template.Labels
		pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(&owner, appsv1.SchemeGroupVersion.WithKind("ReplicaSet"))}
		pod.Status = corev1.PodStatus{Phase: corev1.PodPending, Conditions: []corev1.PodCondition{{
			Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable,
			LastTransitionTime: pod.CreationTimestamp,
		}}}
		addWindowsAddress(&pod.Spec)
		pods[i] = pod
	}
	return pods
}

// DaemonSet returns a DaemonSet of such pods. It tolerates only what Tolerations lists.
func (w Workload) DaemonSet() *appsv1.DaemonSet {
	return &appsv1.DaemonSet{
		TypeMeta:   metav1.TypeMeta{APIVersion: "apps/v1", Kind: "DaemonSet"},
		ObjectMeta: w.meta("DaemonSet", w.name()),
		Spec:       appsv1.DaemonSetSpec{Selector: w.selector(), Template: w.template()},
	}
}

// Bind returns a copy of the pod that is running and ready on the named node.
// Like the API server, it does not check that the pod fits.
func Bind(pod *corev1.Pod, nodeName string) *corev1.Pod {
	bound := pod.DeepCopy()
	bound.Spec.NodeName = nodeName
	bound.Status = corev1.PodStatus{Phase: corev1.PodRunning, Conditions: []corev1.PodCondition{
		{Type: corev1.PodScheduled, Status: corev1.ConditionTrue},
		{Type: corev1.PodReady, Status: corev1.ConditionTrue},
	}}
	return bound
}

func (w Workload) name() string { return cmp.Or(w.Name, "app") }

func (w Workload) meta(kind, name string) metav1.ObjectMeta {
	namespace, created := cmp.Or(w.Namespace, metav1.NamespaceDefault), w.CreatedAt
	if created.IsZero() {
		created = time.Date(2000, time.January, 1, 0, 0, 0, 0, time.UTC)
	}
	return metav1.ObjectMeta{
		Namespace: namespace, Name: name, CreationTimestamp: metav1.NewTime(created),
		UID: uidOf(fmt.Sprint(kind, "/", namespace, "/", name, "/", created.UnixNano())),
	}
}

func (w Workload) selector() *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{"app": cmp.Or(w.Labels["app"], w.name())}}
}

func (w Workload) template() corev1.PodTemplateSpec {
	labels := w.selector().MatchLabels
	maps.Copy(labels, w.Labels)
	spec := corev1.PodSpec{
		SchedulerName: corev1.DefaultSchedulerName,
		NodeSelector:  maps.Clone(w.NodeSelector),
		Tolerations:   slices.Clone(w.Tolerations),
		Containers:    []corev1.Container{{Name: "main", Image: w.name(), Resources: w.resources()}},
	}
	w.addClaims(&spec)
	for _, key := range w.SpreadOver {
		spec.TopologySpreadConstraints = append(spec.TopologySpreadConstraints, corev1.TopologySpreadConstraint{
			MaxSkew: 1, TopologyKey: key, WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: w.selector(),
		})
	}
	if w.OnePerNode {
		spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{
				TopologyKey: corev1.LabelHostname, LabelSelector: w.selector(),
			}},
		}}
	}
	return corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: spec}
}

func (w Workload) resources() corev1.ResourceRequirements {
	resources := corev1.ResourceRequirements{Requests: corev1.ResourceList{}, Limits: corev1.ResourceList{}}
	if w.MilliCPU != 0 {
		resources.Requests[corev1.ResourceCPU] = *resource.NewMilliQuantity(w.MilliCPU, resource.DecimalSI)
	}
	if w.MemoryMiB != 0 {
		memory := resource.NewQuantity(w.MemoryMiB, resource.BinarySI)
		memory.Mul(1 << 20)
		resources.Requests[corev1.ResourceMemory] = *memory
	}
	for name, count := range w.Devices {
		requestDevice(resources, name, count)
	}
	return resources
}

// requestDevice sets the limit too, as the API server demands of extended resources.
func requestDevice(resources corev1.ResourceRequirements, name corev1.ResourceName, count int64) {
	resources.Requests[name] = *resource.NewQuantity(count, resource.DecimalSI)
	resources.Limits[name] = *resource.NewQuantity(count, resource.DecimalSI)
}

// addWindowsAddress does what the webhook of EKS does to a new Windows pod.
func addWindowsAddress(spec *corev1.PodSpec) {
	if spec.NodeSelector[corev1.LabelOSStable] == string(instancetypes.Windows) {
		requestDevice(spec.Containers[0].Resources, instancetypes.ResourceWindowsAddress, 1)
	}
}

// uidOf derives a UID from text, so that a test builds the same objects on each run.
func uidOf(text string) types.UID {
	sum := sha256.Sum256([]byte(text))
	return types.UID(fmt.Sprintf("%x-%x-%x-%x-%x", sum[:4], sum[4:6], sum[6:8], sum[8:10], sum[10:16]))
}
