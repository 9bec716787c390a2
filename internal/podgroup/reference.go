package podgroup

import (
	"cmp"
	"reflect"

	corev1 "k8s.io/api/core/v1"
)

// AnnotationTopologyKey, on a gang's pods or on its PodGroup, names a node label whose value they must share.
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
	source source
	name   string
	// part and replica pick one group of a Workload.
	part, replica      string
	count, topologyKey string
}

// ReferenceOf returns nil for a pod that names no group.
func ReferenceOf(pod *corev1.Pod) *Reference {
	labels, annotations := pod.Labels, pod.Annotations
	ref := fromSpec(reflect.ValueOf(&pod.Spec).Elem(), &specFields)
	if ref.name == "" {
		ref = Reference{source: coscheduling, name: labels["scheduling.x-k8s.io/pod-group"]}
	}
	if ref.name == "" {
		ref = Reference{source: volcano, name: cmp.Or(annotations["scheduling.k8s.io/group-name"], annotations["scheduling.volcano.sh/group-name"])}
	}
	if ref.name == "" {
		ref = Reference{source: kueue, name: cmp.Or(labels[kueueGroup], annotations[kueueGroup])}
	}
	if ref.name == "" {
		return nil
	}
	ref.count = annotations[countAnnotations[ref.source]]
	ref.topologyKey = cmp.Or(annotations[AnnotationTopologyKey], annotations["kueue.x-k8s.io/podset-required-topology"])
	return new(ref)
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

func fromSpec(spec reflect.Value, at *fields) Reference {
	if at.workloadRef != nil {
		if ref := spec.FieldByIndex(at.workloadRef); !ref.IsNil() {
			return Reference{source: workload, name: text(ref, "Name"), part: text(ref, "PodGroup"), replica: text(ref, "PodGroupReplicaKey")}
		}
	}
	if at.schedulingGroup != nil {
		if group := spec.FieldByIndex(at.schedulingGroup); !group.IsNil() {
			return Reference{source: kubernetes, name: text(group, "PodGroupName")}
		}
	}
	return Reference{}
}

// text returns a field that is a string, or a pointer to one.
func text(parent reflect.Value, name string) string {
	if field := reflect.Indirect(parent.Elem().FieldByName(name)); field.Kind() == reflect.String {
		return field.String()
	}
	return ""
}
