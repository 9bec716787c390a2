package manifests_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/samber/lo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning/manifests"
)

func TestProvisioningRequests(t *testing.T) {
	const atomic = "best-effort-atomic-scale-up.autoscaling.x-k8s.io"
	workers := object("v1", "PodTemplate", "workers", "template: {spec: {schedulingGates: [{name: kueue.x-k8s.io/admission}], containers: [{name: main, resources: {requests: {cpu: 3}}}]}}")
	request := func(class string, count int, status string) string {
		return object("autoscaling.x-k8s.io/v1", "ProvisioningRequest", "job", fmt.Sprintf(
			"spec: {provisioningClassName: %s, podSets: [{podTemplateRef: {name: workers}, count: 1}, {podTemplateRef: {name: workers}, count: %d}]}, status: {%s}", class, count, status))
	}
	estimate := func(documents ...string) (*manifests.Set, error) {
		return manifests.Options{Estimate: true}.Load(manifests.Reader("in.yaml", strings.NewReader(strings.Join(documents, "\n---\n"))))
	}

	set := lo.Must(estimate(workers, request(atomic, 3, "")))
	require.Empty(t, set.Warnings)
	types := lo.Must(lo.Must(fake.NewCloud(fake.Options{})).InstanceTypes(t.Context(), "default"))
	for limit, placed := range map[string]int{"100": 4, "8": 0} {
		plan := lo.Must(packing.Pack(t.Context(), packing.Input{
			Templates: set.Templates, InstanceTypes: map[string][]instancetypes.InstanceType{"default": types},
			Pools: []packing.Pool{{Name: "general", NodeClass: "default", Limits: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(limit)}}},
		}))
		assert.Len(t, plan.Order, placed, "all or none")
	}

	for name, c := range map[string]struct {
		set     *manifests.Set
		warning string
	}{
		"ended":         {lo.Must(estimate(workers, request(atomic, 3, `conditions: [{type: BookingExpired, status: "True"}]`))), ""},
		"consumed":      {lo.Must(estimate(workers, request(atomic, 3, ""), pod("p, annotations: {autoscaling.x-k8s.io/consume-provisioning-request: job}", "Pending"))), ""},
		"another class": {lo.Must(estimate(workers, request("check-capacity.autoscaling.x-k8s.io", 3, ""))), "spec.provisioningClassName"},
		"no template":   {lo.Must(estimate(request(atomic, 3, ""))), "PodTemplate default/workers is not in the input"},
		"no estimate":   {lo.Must(tryLoad(workers, request(atomic, 3, ""))), "counts only in an estimate"},
	} {
		assert.Empty(t, c.set.Templates, name)
		assert.Equal(t, c.warning == "", len(c.set.Warnings) == 0, name)
		assert.Contains(t, strings.Join(warnings(c.set), "\n"), c.warning, name)
	}

	_, err := estimate(workers, request(atomic, 0, ""))
	require.ErrorContains(t, err, "ProvisioningRequest default/job: spec.podSets[1].count")
	_, err = estimate(workers, request(atomic, 2_000_000, ""))
	require.ErrorContains(t, err, "limit of 1000000 pods")
}
