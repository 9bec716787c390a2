package podgroup

import (
	"errors"
	"fmt"
	"math"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/fleetpack/fleetpack/internal/kube"
)

type objectKey struct {
	source          source
	namespace, name string
}

func sourceOf(kind schema.GroupKind) (source, bool) {
	switch kind.String() {
	case "Workload.scheduling.k8s.io":
		return workload, true
	case "PodGroup.scheduling.k8s.io":
		return kubernetes, true
	case "PodGroup.scheduling.x-k8s.io":
		return coscheduling, true
	case "PodGroup.scheduling.volcano.sh":
		return volcano, true
	}
	return 0, false
}

// CheckKind returns an error for an object that defines no gang.
func CheckKind(object *unstructured.Unstructured) error {
	if object == nil {
		return errors.New("it is nil")
	}
	if _, known := sourceOf(object.GroupVersionKind().GroupKind()); !known {
		return fmt.Errorf("%q has apiVersion %q and kind %q, and is no Workload or PodGroup of Kubernetes, scheduler-plugins or Volcano",
			object.GetName(), object.GetAPIVersion(), object.GetKind())
	}
	return nil
}

func (d *Directory) object(key groupKey) *unstructured.Unstructured {
	if d.byName == nil {
		d.byName = make(map[objectKey]*unstructured.Unstructured, len(d.objects))
		for _, object := range d.objects {
			if from, known := sourceOf(object.GroupVersionKind().GroupKind()); known {
				// A caller may list one object in two versions of its API.
				key := objectKey{from, kube.Namespace(object.GetNamespace()), object.GetName()}
				if other := d.byName[key]; other == nil || other.GetAPIVersion() < object.GetAPIVersion() {
					d.byName[key] = object
				}
			}
		}
	}
	return d.byName[objectKey{key.source, key.namespace, key.name}]
}

func readObject(object *unstructured.Unstructured, ref mention, group *Group) (err error) {
	group.TopologyKey, _, _ = unstructured.NestedString(object.Object, "metadata", "annotations", AnnotationTopologyKey)
	switch ref.source {
	case workload:
		for _, part := range listAt(object.Object, "spec", "podGroups") {
			if part["name"] == ref.part {
				group.MinCount, err = countAt(part, "policy", "gang", "minCount")
				return err
			}
		}
		return fmt.Errorf("spec.podGroups has no %q", ref.part)
	case kubernetes:
		for i, constraint := range listAt(object.Object, "spec", "schedulingConstraints", "topology") {
			if i > 0 {
				return errors.New("spec.schedulingConstraints.topology has several keys, and only one is supported")
			}
			if group.TopologyKey, _, err = unstructured.NestedString(constraint, "key"); err != nil {
				return fmt.Errorf("spec.schedulingConstraints.topology: %w", err)
			}
		}
		group.MinCount, err = countAt(object.Object, "spec", "schedulingPolicy", "gang", "minCount")
	default:
		group.MinCount, err = countAt(object.Object, "spec", "minMember")
	}
	return err
}

func listAt(object map[string]any, path ...string) (entries []map[string]any) {
	value, _, _ := unstructured.NestedFieldNoCopy(object, path...)
	list, _ := value.([]any)
	for _, entry := range list {
		if fields, ok := entry.(map[string]any); ok {
			entries = append(entries, fields)
		}
	}
	return entries
}

// countAt returns 1 where there is no minimum. Decoders differ in the type that they give a number.
func countAt(object map[string]any, path ...string) (int, error) {
	value, _, err := unstructured.NestedFieldNoCopy(object, path...)
	count := -1.0
	switch number := value.(type) {
	case nil:
		return 1, err
	case int:
		count = float64(number)
	case int64:
		count = float64(number)
	case float64:
		count = number
	}
	if count < 0 || count > math.MaxInt32 || count != math.Trunc(count) {
		return 0, fmt.Errorf("%s is %#v, which is not a number of pods", strings.Join(path, "."), value)
	}
	return max(int(count), 1), nil
}
