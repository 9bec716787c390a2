package scheduling_test

import (
	"slices"
	"testing"

	"github.com/samber/lo"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/kube"
	"github.com/fleetpack/fleetpack/internal/plancheck"
	"github.com/fleetpack/fleetpack/internal/randomcluster"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/packing/devicecel"
)

// The scheduler chooses the devices itself, so each pod meets what it gave to the pods before.
func TestSchedulerAcceptsPlansWithDeviceClaims(t *testing.T) {
	t.Run("by default", func(t *testing.T) {
		replayClaims(newRig(t), *planCount/4, func(in packing.Input, _ *packing.Plan) bool { return !mapsGPUs(in) })
	})
	// With this gate, which is alpha, 1.34 offers a pod a node that has none of some other resource, such as huge pages.
	t.Run("with extended resources", func(t *testing.T) {
		replayClaims(newRig(t, "--feature-gates=DRAExtendedResource=true"), *planCount/20, func(in packing.Input, plan *packing.Plan) bool {
			requests := plancheck.Requests(lo.Map(plan.Order, func(pod *corev1.Pod, _ int) *corev1.Pod { return plancheck.Admit(pod, in.Cluster) })...)
			others := lo.Without(lo.Keys(requests), corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourcePods, corev1.ResourceEphemeralStorage)
			return mapsGPUs(in) && slices.Equal(others, []corev1.ResourceName{instancetypes.ResourceNVIDIAGPU})
		})
	})
}

func mapsGPUs(in packing.Input) bool {
	return in.Cluster.DeviceClasses[0].Spec.ExtendedResourceName != nil
}

func replayClaims(r *rig, count int, wanted func(packing.Input, *packing.Plan) bool) {
	t, matcher := r.t, devicecel.New()
	seed, plans, placements, claiming := *firstSeed, 0, 0, 0
	defer func() {
		t.Logf("%d placements of %d plans accepted, %d of them with claims, up to seed %d", placements, plans, claiming, seed)
	}()
	for ; plans < count; seed++ {
		in := randomcluster.Claiming(seed, matcher)
		plan, err := packing.Pack(t.Context(), in)
		require.NoError(t, err)
		claims := lo.CountBy(plan.Order, func(pod *corev1.Pod) bool { return len(pod.Spec.ResourceClaims) > 0 })
		if claims == 0 || !wanted(in, plan) {
			continue
		}
		require.NoError(t, r.replay(in, plancheck.NewWorld(in, plan, plancheck.Picks(seed%2*seed))), randomcluster.DescribePlan(plan))
		plans, placements, claiming = plans+1, placements+len(plan.Order), claiming+claims
	}
}

func TestSchedulerRefusesAPlanWithTooFewDevices(t *testing.T) {
	in, plan := findSpoiled(t, func(seed uint64) packing.Input { return randomcluster.Claiming(seed, nil) }, movePod, "its claims")
	require.ErrorContains(t, newRig(t).replay(in, plancheck.NewWorld(in, plan, plancheck.FirstChoices)), "cannot allocate all claims")
}

// loadDevices does the work of drivers for a world's hosts, and stores the claims as they are before its first step.
func (r *rig) loadDevices(in packing.Input, w *plancheck.World) {
	api := r.client.ResourceV1()
	r.claims = map[types.NamespacedName]bool{}
	for _, class := range in.Cluster.DeviceClasses {
		create(r, api.DeviceClasses().Create, class)
	}
	for _, host := range w.Hosts {
		w.ResourceClaims = w.Devices(host).Claims
		for _, slice := range host.Slices {
			create(r, api.ResourceSlices().Create, slice)
		}
	}
	for _, claim := range w.ResourceClaims {
		r.createClaim(claim)
	}
}

// createClaim does nothing for one that is there.
func (r *rig) createClaim(claim *resourcev1.ResourceClaim) {
	name := kube.Name(claim)
	if r.claims[name] {
		return
	}
	r.claims[name] = true
	api := r.client.ResourceV1().ResourceClaims(name.Namespace)
	stored := create(r, api.Create, &resourcev1.ResourceClaim{ObjectMeta: metav1.ObjectMeta{Name: name.Name}, Spec: claim.Spec})
	if claim.Status.Allocation == nil {
		return
	}
	stored.Status = *claim.Status.DeepCopy()
	for i := range stored.Status.ReservedFor {
		stored.Status.ReservedFor[i].UID = types.UID(stored.Status.ReservedFor[i].Name)
	}
	_, err := api.UpdateStatus(r.t.Context(), stored, metav1.UpdateOptions{})
	require.NoError(r.t, err)
}

// nameClaims does the work of the claim controller for a pod that is about to be submitted.
func (r *rig) nameClaims(w *plancheck.World, pod, fresh *corev1.Pod) {
	for i, entry := range pod.Spec.ResourceClaims {
		claim := w.Devices(&plancheck.Host{}).ClaimOf(pod, entry)
		r.createClaim(claim)
		fresh.Spec.ResourceClaims[i] = corev1.PodResourceClaim{Name: entry.Name, ResourceClaimName: &claim.Name}
	}
}

func (r *rig) clearDevices() {
	api, ctx, all := r.client.ResourceV1(), r.t.Context(), metav1.ListOptions{}
	if r.claims == nil {
		return
	}
	require.NoError(r.t, api.DeviceClasses().DeleteCollection(ctx, metav1.DeleteOptions{}, all))
	require.NoError(r.t, api.ResourceSlices().DeleteCollection(ctx, metav1.DeleteOptions{}, all))
	claims, err := api.ResourceClaims("").List(ctx, all)
	require.NoError(r.t, err)
	for _, claim := range claims.Items {
		_, err := api.ResourceClaims(claim.Namespace).Patch(ctx, claim.Name, types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`), metav1.PatchOptions{})
		require.NoError(r.t, err)
		require.NoError(r.t, api.ResourceClaims(claim.Namespace).Delete(ctx, claim.Name, metav1.DeleteOptions{}))
	}
	r.claims = nil
}
