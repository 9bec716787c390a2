package provisioning

import (
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetpack/fleetpack/internal/podgroup"
	"github.com/fleetpack/fleetpack/packing"
)

func (v *view) readGangs(declared []packing.Gang, leaveOut func(string, ...any)) {
	v.cluster.PodGroups = lo.Filter(v.cluster.PodGroups, func(object *unstructured.Unstructured, i int) bool {
		err := podgroup.CheckKind(object)
		if err != nil {
			leaveOut("cluster: PodGroups[%d]: %w", i, err)
		}
		return err == nil
	})
	var valid []podgroup.Declaration
	seen := map[types.NamespacedName]bool{}
	for _, gang := range declared {
		d := podgroup.Declaration(gang)
		switch err := d.Check(); {
		case err != nil:
			leaveOut("%w", err)
		case seen[d.Key()]:
			leaveOut("gang %q is listed twice, and only its first entry counts", d.Key())
		default:
			seen[d.Key()], valid, v.gangs = true, append(valid, d), append(v.gangs, gang)
		}
	}
	v.groups = podgroup.NewDirectory(v.cluster.PodGroups, valid)
}

// fellows returns those of some pods that are in a gang with one of the others.
func (v *view) fellows(pods, others []*corev1.Pod) []*corev1.Pod {
	if len(pods) == 0 {
		return nil
	}
	gangs := map[types.NamespacedName]bool{}
	for _, pod := range others {
		if group := v.groups.Of(pod); group != nil {
			gangs[group.Name] = true
		}
	}
	if len(gangs) == 0 {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool {
		group := v.groups.Of(pod)
		return group == nil || !gangs[group.Name]
	})
}
