package podgroup

import (
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetpack/fleetpack/internal/kube"
)

// Declaration is a packing.Gang.
type Declaration struct {
	Namespace   string
	Name        string
	Selector    *metav1.LabelSelector
	MinCount    int
	TopologyKey string
}

// Key returns the gang's name.
func (d Declaration) Key() types.NamespacedName {
	return types.NamespacedName{Namespace: kube.Namespace(d.Namespace), Name: d.Name}
}

// Check returns an error if the gang's pods cannot be told. They get its other faults as a reason.
func (d Declaration) Check() error {
	_, err := d.selector()
	return err
}

//nolint:staticcheck // The messages start with the names of fields.
func (d Declaration) selector() (selector labels.Selector, err error) {
	switch {
	case d.Name == "":
		err = errors.New("Name is empty")
	case d.Selector == nil:
		err = errors.New("Selector is nil")
	default:
		if selector, err = metav1.LabelSelectorAsSelector(d.Selector); err != nil {
			err = fmt.Errorf("Selector: %w", err)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("gang %q: %w", d.Key(), err)
	}
	return selector, nil
}

type declared struct {
	group    *Group
	selector labels.Selector
}

// declarations files each gang of a namespace under a label that its pods must have, or under none.
type declarations map[string]map[label][]declared

type label struct{ key, value string }

func indexDeclarations(list []Declaration) declarations {
	index := declarations{}
	for _, d := range list {
		selector, err := d.selector()
		if err != nil {
			continue
		}
		group := &Group{Name: d.Key(), MinCount: d.MinCount, TopologyKey: d.TopologyKey, Fault: checkTopologyKey(d.TopologyKey)}
		if d.MinCount < 0 {
			group.Fault = fmt.Errorf("its MinCount is negative (%d)", d.MinCount)
		}
		if index[group.Name.Namespace] == nil {
			index[group.Name.Namespace] = map[label][]declared{}
		}
		own, rarest := index[group.Name.Namespace], label{}
		for key, value := range d.Selector.MatchLabels {
			if candidate := (label{key, value}); rarest.key == "" || len(own[candidate]) < len(own[rarest]) {
				rarest = candidate
			}
		}
		own[rarest] = append(own[rarest], declared{group, selector})
	}
	return index
}

// find takes the first by name, of several that select the pod.
func (index declarations) find(pod *corev1.Pod) (found *Group) {
	if len(index) == 0 {
		return nil
	}
	own := index[kube.Namespace(pod.Namespace)]
	if own == nil {
		return nil
	}
	try := func(filed label) {
		for _, d := range own[filed] {
			if (found == nil || d.group.Name.Name < found.Name.Name) && d.selector.Matches(labels.Set(pod.Labels)) {
				found = d.group
			}
		}
	}
	try(label{})
	for key, value := range pod.Labels {
		try(label{key, value})
	}
	return found
}
