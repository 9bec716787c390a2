package constraint

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/kube"
	"github.com/fleetpack/fleetpack/packing/internal/reason"
	"github.com/fleetpack/fleetpack/packing/internal/signature"
	"github.com/fleetpack/fleetpack/packing/internal/target"
)

// opaqueClaims are resource claims in a cluster with no device objects. What they need is not known, but
// a node like the pod's own has enough for the pods of that node, as long as they have it to themselves.
type opaqueClaims struct{ *Surroundings }

// claimants is the attribute of a running pod with resource claims: the name of its node, and no name.
type claimants struct{}

func (claimants) values(pod *Pod, into []string) []string {
	if node := pod.Object.Spec.NodeName; len(pod.Spec.ResourceClaims) > 0 && node != "" && !kube.PartOfNode(pod.Object) {
		into = append(into, "", node)
	}
	return into
}

func (d opaqueClaims) ask(pod *Pod, asks *Asks) *reason.Reason {
	if asks.Key = asks.Key.Flag(len(pod.Spec.ResourceClaims) > 0); len(pod.Spec.ResourceClaims) == 0 || d.Devices != nil {
		return nil
	}
	home := d.Home(pod)
	if home == nil || home.Pool == nil || d.Optional {
		return &reason.Reason{Code: reason.Unsupported, Message: "resourceClaims: the input has no ResourceClaim, ResourceClaimTemplate, ResourceSlice or DeviceClass"}
	}
	instanceType, _ := home.Label(corev1.LabelInstanceTypeStable)
	asks.Key = asks.Key.Text(home.Name).Flag(d.Promised(pod))
	asks.Conditions = asks.Conditions.With(reason.NodeSelector, "its resource claims", target.AnyOf{{
		target.LabelIs(instancetypes.LabelNodePool, home.Pool.Name), target.LabelIs(corev1.LabelInstanceTypeStable, instanceType),
	}})
	return nil
}

func (d opaqueClaims) read(book *Book, pod *Pod, _ Where) ([]weighted, error) {
	// During a drain, the claims on the promised node are those of the pods that went ahead.
	if len(pod.Spec.ResourceClaims) == 0 || d.Devices != nil || d.Promised(pod) {
		return nil, nil
	}
	home := pod.Object.Spec.NodeName
	key, miss := signature.Key{'d'}.Text(home), func(Role) (reason.Code, string) {
		return reason.Topology, "not kept for the pods with resource claims of node " + home
	}
	return []weighted{
		{book.add(key, Constraint{Relation: Together, Key: corev1.LabelHostname, anchor: anchor{claimants{}, []string{home}}, miss: miss}), physicalWeight},
		{book.add(key, Constraint{
			Relation: Apart, Key: corev1.LabelHostname, anchor: anchor{claimants{}, []string{""}}, miss: miss,
			spares: func(other *Pod) bool { return other.Object.Spec.NodeName == home },
		}), physicalWeight},
	}, nil
}
