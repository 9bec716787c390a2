package manifests_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/samber/lo"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/provisioning/manifests"
)

func tryLoad(documents ...string) (*manifests.Set, error) {
	return manifests.Load(manifests.Reader("in.yaml", strings.NewReader(strings.Join(documents, "\n---\n"))))
}

// load expects no warning either.
func load(t testing.TB, documents ...string) *manifests.Set {
	t.Helper()
	set, err := tryLoad(documents...)
	require.NoError(t, err)
	require.Empty(t, set.Warnings)
	return set
}

func warnings(set *manifests.Set) []string {
	return lo.Map(set.Warnings, func(p manifests.Problem, _ int) string { return p.Error() })
}

func podNames(set *manifests.Set) []string {
	return lo.Map(set.Cluster.Pods, func(pod *corev1.Pod, _ int) string { return pod.Name })
}

const (
	containers = `containers: [{name: main, image: app}]`
	template   = `template: {metadata: {labels: {app: web}}, spec: {` + containers + `}}`
	stored     = `, uid: u1, creationTimestamp: "2026-01-01T00:00:00Z"`
)

// object writes a manifest on one line. meta starts with the name.
func object(apiVersion, kind, meta, body string) string {
	return fmt.Sprintf("{apiVersion: %s, kind: %s, metadata: {name: %s}, %s}", apiVersion, kind, meta, body)
}

func app(kind, meta, spec string) string {
	return object("apps/v1", kind, meta, "spec: {"+template+", "+spec+"}")
}

func job(meta, spec, status string) string {
	return object("batch/v1", "Job", meta, "spec: {"+template+", "+spec+"}, status: {"+status+"}")
}

func cronJob(meta, spec string) string {
	return object("batch/v1", "CronJob", meta, "spec: {jobTemplate: {spec: {parallelism: 2, "+template+"}}, "+spec+"}")
}

func pod(meta, phase string) string {
	return object("v1", "Pod", meta, "spec: {"+containers+"}, status: {phase: "+phase+"}")
}

func podWith(spec string) string { return object("v1", "Pod", "p", "spec: {"+spec+"}") }

func requesting(requests string) string {
	return podWith("containers: [{name: main, resources: {requests: {" + requests + "}}}]")
}

func ownedBy(kind, name string) string {
	return fmt.Sprintf(", ownerReferences: [{kind: %s, name: %s, controller: true}]", kind, name)
}

func pool(version, claim, spec string) string {
	return object("karpenter.sh/"+version, "NodePool", "general",
		"spec: {template: {spec: {nodeClassRef: {name: default}, "+claim+"}}, "+spec+"}")
}

func class(version, spec string) string {
	return object("karpenter.k8s.aws/"+version, "EC2NodeClass", "default", "spec: {"+spec+"}")
}
