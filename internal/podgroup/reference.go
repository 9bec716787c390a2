package podgroup

import (
	"cmp"
	"reflect"

	corev1 "k8s.io/api/core/v1"
)

// AnnotationTopologyKey names a node label whose value a gang's pods must share. It goes on them, or on their PodGroup.
const AnnotationTopologyKey = "fleetpack.io/gang-topology-key"

type source int8

const (
	workload source = iota
	kubernetes
	coscheduling
	volcano
	kueue
)

const kueueGroup = "kueue.x-k8s.io/pod-group-name"

// countAnnotations give the size of a group that has no object.
var countAnnotations = [...]string{volcano: "scheduling.volcano.sh/group-min-member", kueue: "kueue.x-k8s.io/pod-group-total-count"}

// Reference is what a pod says of its group.
type Reference struct {
	mention
	// queued is Kueue's group, which counts if the scheduler's asks nothing or is not known.
	queued mention
}

type mention struct {
	source source
	name   string
	// part and replica pick one group of a Workload.
	part, replica      string
	count, topologyKey string
}

// ReferenceOf returns nil for a pod that names no group.
func ReferenceOf(pod *corev1.Pod) *Reference {
	labels, annotations := pod.Labels, pod.Annotations
	own := fromSpec(reflect.ValueOf(&pod.Spec).Elem(), &specFields)
	if own.name == "" {
		own = mention{source: coscheduling, name: labels["scheduling.x-k8s.io/pod-group"]}
	}
	if own.name == "" {
		own = mention{source: volcano, name: cmp.Or(annotations["scheduling.k8s.io/group-name"], annotations["scheduling.volcano.sh/group-name"])}
	}
	queued := mention{source: kueue, name: cmp.Or(labels[kueueGroup], annotations[kueueGroup])}
	if own.name == "" && queued.name == "" {
		return nil
	}
	own.count, queued.count = annotations[countAnnotations[own.source]], annotations[countAnnotations[kueue]]
	own.topologyKey = cmp.Or(annotations[AnnotationTopologyKey], kueueTopologyKey(pod))
	queued.topologyKey = own.topologyKey
	return &Reference{own, queued}
}

// kueueTopologyKey is empty where Kueue has chosen the pod's domain, which may differ among a group's pod sets.
func kueueTopologyKey(pod *corev1.Pod) string {
	key, chosen := pod.Annotations["kueue.x-k8s.io/podset-required-topology"], pod.Spec.NodeSelector
	if chosen[key] != "" || chosen[corev1.LabelHostname] != "" {
		return ""
	}
	return key
}

// fields finds those of a PodSpec that name a group. k8s.io/api has WorkloadRef in v0.35 and
// SchedulingGroup from v0.36, so code that names either does not compile for some users.
type fields struct{ workloadRef, schedulingGroup []int }

var specFields = fieldsOf(reflect.TypeFor[corev1.PodSpec]())

func fieldsOf(spec reflect.Type) fields {
	workloadRef, _ := spec.FieldByName("WorkloadRef")
	schedulingGroup, _ := spec.FieldByName("SchedulingGroup")
	return fields{workloadRef.Index, schedulingGroup.Index}
}

func fromSpec(spec reflect.Value, at *fields) mention {
	if at.workloadRef != nil {
		if ref := spec.FieldByIndex(at.workloadRef); !ref.IsNil() {
			return mention{source: workload, name: text(ref, "Name"), part: text(ref, "PodGroup"), replica: text(ref, "PodGroupReplicaKey")}
		}
	}
	if at.schedulingGroup != nil {
		if group := spec.FieldByIndex(at.schedulingGroup); !group.IsNil() {
			return mention{source: kubernetes, name: text(group, "PodGroupName")}
		}
	}
	return mention{}
}

// text returns a field that is a string, or a pointer to one.
func text(parent reflect.Value, name string) string {
	if field := reflect.Indirect(parent.Elem().FieldByName(name)); field.Kind() == reflect.String {
		return field.String()
	}
	return ""
}
