package packing_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
)

const csiZoneKey = "topology.ebs.csi.aws.com/zone"

func (s *scene) addDefaultClass() *storagev1.StorageClass {
	class := &storagev1.StorageClass{
		ObjectMeta:  metav1.ObjectMeta{Name: "gp3", Annotations: map[string]string{"storageclass.kubernetes.io/is-default-class": "true"}},
		Provisioner: instancetypes.EBSDriver, VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer),
	}
	s.Cluster.StorageClasses = append(s.Cluster.StorageClasses, class)
	return class
}

func (s *scene) addClaim(name string) *corev1.PersistentVolumeClaim {
	claim := &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name},
		Spec:       corev1.PersistentVolumeClaimSpec{AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}},
	}
	s.Cluster.PersistentVolumeClaims = append(s.Cluster.PersistentVolumeClaims, claim)
	return claim
}

func TestVolumesDecideTheZone(t *testing.T) {
	for name, bind := range map[string]func(*corev1.PersistentVolume){
		"node affinity": func(pv *corev1.PersistentVolume) {
			pv.Spec.NodeAffinity = &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{
				NodeSelectorTerms: []corev1.NodeSelectorTerm{nodeTerm(csiZoneKey, corev1.NodeSelectorOpIn, zoneC)},
			}}
		},
		"zone label": func(pv *corev1.PersistentVolume) {
			pv.Labels = map[string]string{corev1.LabelFailureDomainBetaZone: zoneC}
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := m5Scene(t)
			s.addClaim("data").Spec.VolumeName = "disk"
			s.Cluster.PersistentVolumes = []*corev1.PersistentVolume{{ObjectMeta: metav1.ObjectMeta{Name: "disk"}}}
			bind(s.Cluster.PersistentVolumes[0])
			s.add(app("db", 100), 1, claiming("data"))
			assert.Equal(t, []string{zoneC}, each(s.planAll(), nodeZone))
		})
	}
	t.Run("the storage class of an ephemeral volume", func(t *testing.T) {
		s := m5Scene(t)
		s.addDefaultClass().AllowedTopologies = []corev1.TopologySelectorTerm{{
			MatchLabelExpressions: []corev1.TopologySelectorLabelRequirement{{Key: csiZoneKey, Values: []string{zoneB}}},
		}}
		s.add(app("db", 100), 1, func(spec *corev1.PodSpec) {
			spec.Volumes = []corev1.Volume{{Name: "scratch", VolumeSource: corev1.VolumeSource{
				Ephemeral: &corev1.EphemeralVolumeSource{VolumeClaimTemplate: &corev1.PersistentVolumeClaimTemplate{}},
			}}}
		})
		assert.Equal(t, []string{zoneB}, each(s.planUnchecked(), nodeZone))
	})
}

func TestAttachmentLimits(t *testing.T) {
	s := newScene(t, "m7i.2xlarge")
	s.addDefaultClass()
	for i := range 33 {
		s.add(app(fmt.Sprint("db", i), 10), 1, claiming(s.addClaim(fmt.Sprint("data", i)).Name))
	}
	assert.Len(t, s.planAll().Nodes, 2, "the root volume is one of 32")

	s.addNode("old", "m7i.2xlarge", zoneA)
	s.Cluster.CSINodes = []*storagev1.CSINode{{ObjectMeta: metav1.ObjectMeta{Name: "old"}, Spec: storagev1.CSINodeSpec{
		Drivers: []storagev1.CSINodeDriver{{Name: instancetypes.EBSDriver, Allocatable: &storagev1.VolumeNodeResources{Count: new(int32(2))}}},
	}}}
	plan := s.planAll()
	assert.Len(t, plan.Existing[0].Pods, 2)
	assert.Len(t, plan.Nodes, 1)
}

func TestPodsFollowASharedClaim(t *testing.T) {
	s := m5Scene(t)
	s.addDefaultClass()
	claim := s.addClaim("data")
	s.add(app("db", 1900), 3, claiming("data"))
	assert.Equal(t, []string{"m5.2xlarge"}, each(s.planAll(), nodeType))

	claim.Spec.AccessModes[0] = corev1.ReadWriteOncePod
	assert.Equal(t, []string{"db-0"}, each(s.planUnchecked(), nodePods))
}

func TestPodsThatWaitForAVolumeBuyNothing(t *testing.T) {
	for want, spoil := range map[string]func(*corev1.PersistentVolumeClaim, *storagev1.StorageClass){
		"does not exist":   func(c *corev1.PersistentVolumeClaim, _ *storagev1.StorageClass) { c.Name = "other" },
		"is being deleted": func(c *corev1.PersistentVolumeClaim, _ *storagev1.StorageClass) { c.DeletionTimestamp = &metav1.Time{} },
		"is bound to volume gone, which does not exist": func(c *corev1.PersistentVolumeClaim, _ *storagev1.StorageClass) {
			c.Spec.VolumeName = "gone"
		},
		"needs storage class io2, which does not exist": func(c *corev1.PersistentVolumeClaim, _ *storagev1.StorageClass) {
			c.Spec.StorageClassName = new("io2")
		},
		"is not bound yet, and has no storage class": func(c *corev1.PersistentVolumeClaim, _ *storagev1.StorageClass) {
			c.Spec.StorageClassName = new("")
		},
		"is not bound yet, and storage class gp3 binds before the pod is scheduled": func(_ *corev1.PersistentVolumeClaim, c *storagev1.StorageClass) {
			c.VolumeBindingMode = nil
		},
	} {
		s := m5Scene(t)
		spoil(s.addClaim("data"), s.addDefaultClass())
		s.add(app("db", 100), 1, claiming("data"))
		plan := s.planUnchecked()
		require.Len(t, plan.Unschedulable, 1, want)
		assert.Equal(t, packing.Reason{Code: packing.ReasonVolume, Temporary: true, Message: "claim data " + want}, plan.Unschedulable[0].Reason)
	}
}
