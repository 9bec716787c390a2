// Package podgroup tells which gang a pod is in. It reads the objects of Kubernetes,
// scheduler-plugins, Volcano and Kueue by their field names, and imports none of them.
package podgroup

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/fleetpack/fleetpack/internal/kube"
)

// Group is a gang, as one of its pods sees it.
type Group struct {
	Name types.NamespacedName
	// MinCount is the number of pods that must run together. Zero means all that there are.
	MinCount int
	// Admitted is true where a queue has counted the pods, so that none which is missing need be waited for.
	Admitted    bool
	TopologyKey string
	// Fault says why the definition cannot be used.
	Fault error
}

// Inseparable reports whether the loss of one pod can stop the others. It is false for no group.
func (g *Group) Inseparable() bool { return g != nil && g.MinCount != 1 }

// binding returns nil for a group that asks nothing of its pods.
func (g *Group) binding() *Group {
	if g == nil || g.MinCount == 1 && g.TopologyKey == "" && g.Fault == nil {
		return nil
	}
	return g
}

// Directory holds the definitions of one snapshot. It reads them on demand, and so is not safe for concurrent use.
type Directory struct {
	declared declarations
	objects  []*unstructured.Unstructured
	byName   map[objectKey]*unstructured.Unstructured
	groups   map[groupKey]*Group
}

type groupKey struct {
	namespace string
	mention
}

// NewDirectory leaves out the declarations that [Declaration.Check] refuses.
func NewDirectory(objects []*unstructured.Unstructured, declared []Declaration) *Directory {
	return &Directory{declared: indexDeclarations(declared), objects: objects, groups: map[groupKey]*Group{}}
}

// Of returns the pod's gang, or nil.
func (d *Directory) Of(pod *corev1.Pod) *Group { return d.Resolve(pod, ReferenceOf(pod)) }

// Resolve is Of for a caller that has kept the pod's reference, which may be nil.
func (d *Directory) Resolve(pod *corev1.Pod, ref *Reference) *Group {
	if group := d.declared.find(pod); group != nil || ref == nil {
		return group.binding()
	}
	namespace := kube.Namespace(pod.Namespace)
	own := d.lookUp(groupKey{namespace, ref.mention})
	if own.Inseparable() {
		return own
	}
	return cmp.Or(d.lookUp(groupKey{namespace, ref.queued}), own)
}

func (d *Directory) lookUp(key groupKey) *Group {
	if key.name == "" {
		return nil
	}
	group, known := d.groups[key]
	if !known {
		group = d.read(key).binding()
		d.groups[key] = group
	}
	return group
}

// read returns nil for a group of unknown size, since its pods may as well be independent.
func (d *Directory) read(key groupKey) *Group {
	name := strings.TrimRight(strings.Join([]string{key.name, key.part, key.replica}, "/"), "/")
	group := &Group{Name: types.NamespacedName{Namespace: key.namespace, Name: name}, Admitted: key.source == kueue}
	if object := d.object(key); object != nil {
		if err := readObject(object, key.mention, group); err != nil {
			group.Fault = fmt.Errorf("%s %s/%s: %w", object.GetKind(), key.namespace, key.name, err)
		}
	} else if key.count == "" {
		return nil
	} else if count, err := strconv.Atoi(strings.TrimSpace(key.count)); err != nil || count < 1 {
		group.MinCount, group.Fault = 0, fmt.Errorf("annotation %s is %q, which is not a number of pods", countAnnotations[key.source], key.count)
	} else {
		group.MinCount = count
	}
	group.TopologyKey = cmp.Or(group.TopologyKey, key.topologyKey)
	group.Fault = cmp.Or(group.Fault, checkTopologyKey(group.TopologyKey))
	return group
}

func checkTopologyKey(key string) error {
	if key == corev1.LabelHostname {
		return errors.New("the topology key " + key + " is not supported: give the pods an affinity to each other instead")
	}
	if faults := validation.IsQualifiedName(key); key != "" && len(faults) > 0 {
		return fmt.Errorf("the topology key %q is not a label's name: %s", key, faults[0])
	}
	return nil
}
