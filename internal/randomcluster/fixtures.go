package randomcluster

import (
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
)

// Names that several parts of an input share.
const (
	limitedNamespace = "limited"
	otherNamespace   = "other"
	sandboxRuntime   = "sandbox"
	dedicatedTaint   = "example.com/dedicated"
	rackLabel        = "example.com/rack"
	tierLabel        = "example.com/tier"
	ebsZoneLabel     = "topology.ebs.csi.aws.com/zone"
	betaArchLabel    = "beta.kubernetes.io/arch"

	hugePages corev1.ResourceName = "hugepages-2Mi"
)

// Fixtures returns the objects that the clusters of all seeds have.
func Fixtures() packing.Cluster {
	namespace := func(name, team string) *corev1.Namespace {
		return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"team": team}}}
	}
	storageClass := func(name, driver string, mode storagev1.VolumeBindingMode, zones ...string) *storagev1.StorageClass {
		class := &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: name}, Provisioner: driver, VolumeBindingMode: &mode}
		if len(zones) > 0 {
			class.AllowedTopologies = []corev1.TopologySelectorTerm{{
				MatchLabelExpressions: []corev1.TopologySelectorLabelRequirement{{Key: ebsZoneLabel, Values: zones}},
			}}
		}
		return class
	}
	return packing.Cluster{
		Namespaces: []*corev1.Namespace{namespace(metav1.NamespaceDefault, "red"), namespace(otherNamespace, "red"), namespace(limitedNamespace, "blue")},
		LimitRanges: []*corev1.LimitRange{{
			ObjectMeta: metav1.ObjectMeta{Namespace: limitedNamespace, Name: "defaults"},
			Spec: corev1.LimitRangeSpec{Limits: []corev1.LimitRangeItem{{
				Type:           corev1.LimitTypeContainer,
				Default:        resources("ephemeral-storage", "2Gi"),
				DefaultRequest: resources("cpu", "300m", "memory", "400Mi"),
			}}},
		}},
		RuntimeClasses: []*nodev1.RuntimeClass{{
			ObjectMeta: metav1.ObjectMeta{Name: sandboxRuntime},
			Handler:    sandboxRuntime,
			Overhead:   &nodev1.Overhead{PodFixed: resources("cpu", "250m", "memory", "120Mi")},
			Scheduling: &nodev1.Scheduling{
				NodeSelector: map[string]string{betaArchLabel: "amd64"},
				Tolerations:  []corev1.Toleration{{Key: dedicatedTaint, Operator: corev1.TolerationOpExists}},
			},
		}},
		PriorityClasses: []*schedulingv1.PriorityClass{
			{ObjectMeta: metav1.ObjectMeta{Name: "low"}, Value: -10},
			{ObjectMeta: metav1.ObjectMeta{Name: "high"}, Value: 1000},
		},
		StorageClasses: []*storagev1.StorageClass{
			storageClass("block", instancetypes.EBSDriver, storagev1.VolumeBindingWaitForFirstConsumer),
			storageClass("zonal", instancetypes.EBSDriver, storagev1.VolumeBindingWaitForFirstConsumer, zones()[1:]...),
			storageClass("files", "efs.csi.aws.com", storagev1.VolumeBindingWaitForFirstConsumer),
			storageClass("immediate", instancetypes.EBSDriver, storagev1.VolumeBindingImmediate),
		},
	}
}

// resources takes names and amounts in turn.
func resources(pairs ...string) corev1.ResourceList {
	list := corev1.ResourceList{}
	for i := 0; i < len(pairs); i += 2 {
		list[corev1.ResourceName(pairs[i])] = resource.MustParse(pairs[i+1])
	}
	return list
}
