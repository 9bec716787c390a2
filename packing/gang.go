package packing

import (
	"fmt"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetpack/fleetpack/internal/podgroup"
)

// Gang declares pods that are of use only together. A plan places at least MinCount of
// them or none, and scale-down leaves their nodes alone.
//
// The gangs of Kubernetes, scheduler-plugins and Volcano need no declaration, only their
// objects in [Cluster.PodGroups]. Kueue's pod groups need neither.
type Gang struct {
	Namespace string
	Name      string
	// Selector picks the pods in the namespace, those of [Input.Templates] too. It overrides
	// the group that a pod names itself. Of several gangs, a pod is in the first by name.
	Selector *metav1.LabelSelector
	// MinCount counts the pods that run too and, if the others are too few, those that have
	// succeeded. Until one has started, the gang waits for that many to exist.
	// Zero means all that exist, and 1 frees the pods of each other.
	MinCount int
	// TopologyKey, if set, is a node label whose value the pods must share, such as the zone.
	TopologyKey string
}

// PlannedGang is a gang with pods in a plan.
type PlannedGang struct {
	Name types.NamespacedName
	// Pods are those that the plan gives a node, new or existing.
	Pods []*corev1.Pod
	// Needed is how many of them must get one, or else none should.
	Needed int
}

func (in *Input) checkGangs() error {
	for i, object := range in.Cluster.PodGroups {
		if err := podgroup.CheckKind(object); err != nil {
			return fmt.Errorf("cluster: PodGroups[%d]: %w", i, err)
		}
	}
	declared := in.declaredGangs()
	if twice := lo.FindDuplicatesBy(declared, podgroup.Declaration.Key); len(twice) > 0 {
		return fmt.Errorf("gang %q is listed twice", twice[0].Key())
	}
	for _, gang := range declared {
		if err := gang.Check(); err != nil {
			return err
		}
	}
	return nil
}

func (in *Input) declaredGangs() []podgroup.Declaration {
	return convert(in.Gangs, func(g Gang) podgroup.Declaration { return podgroup.Declaration(g) })
}
