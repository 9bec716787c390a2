package manifests_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/samber/lo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"github.com/fleetpack/fleetpack/provisioning/manifests"
)

func TestWorkloadsBecomeThePodsThatTheyLack(t *testing.T) {
	const deleting = `, deletionTimestamp: "2026-01-01T00:00:00Z"`
	web := app("Deployment", "web", "replicas: 3")
	replicaSet := app("ReplicaSet", "web-abc"+ownedBy("Deployment", "web"), "replicas: 3")
	ofWeb, ofJob, ofRun := ownedBy("ReplicaSet", "web-abc"), ownedBy("Job", "j"), ownedBy("Job", "c-2900")
	run := "c-2900" + ownedBy("CronJob", "c")
	for name, test := range map[string]struct {
		input []string
		want  string
	}{
		"one by default":          {[]string{app("Deployment", "web", "")}, "web-0"},
		"scaled to zero":          {[]string{app("Deployment", "web", "replicas: 0")}, ""},
		"being deleted":           {[]string{app("Deployment", "web"+deleting, "")}, ""},
		"old API version":         {[]string{strings.Replace(web, "apps/v1", "extensions/v1beta1", 1)}, "web-0 web-1 web-2"},
		"lone ReplicaSet":         {[]string{replicaSet, pod("x"+ofWeb, "Running")}, "x web-abc-0 web-abc-1"},
		"through a ReplicaSet":    {[]string{web, replicaSet, pod("x"+ofWeb, "Running"), pod("y"+ofWeb, "Pending")}, "x y web-0"},
		"ReplicaSet not in input": {[]string{web, pod("x, labels: {pod-template-hash: abc}"+ofWeb, "Running")}, "x web-0 web-1"},
		"another's ReplicaSet":    {[]string{web, pod("x, labels: {pod-template-hash: xyz}"+ofWeb, "Running")}, "x web-0 web-1 web-2"},
		"another namespace":       {[]string{web, pod("x, namespace: other"+ofWeb, "Running")}, "x web-0 web-1 web-2"},
		"no controller flag":      {[]string{web, pod("x, ownerReferences: [{kind: Deployment, name: web}]", "Running")}, "x web-0 web-1"},
		"ended pods are replaced": {[]string{web, pod("x"+ofWeb, "Failed"), pod("y"+ofWeb+deleting, "Running")}, "x y web-0 web-1 web-2"},
		"surge":                   {[]string{app("Deployment", "web", ""), pod("x"+ofWeb, "Running"), pod("y"+ofWeb, "Pending")}, "x y"},

		"StatefulSet gap":      {[]string{app("StatefulSet", "db", "replicas: 3"), pod("db-1"+ownedBy("StatefulSet", "db"), "Running")}, "db-1 db-0 db-2"},
		"StatefulSet ordinals": {[]string{app("StatefulSet", "db", "replicas: 2, ordinals: {start: 5}")}, "db-5 db-6"},

		"fewer completions":  {[]string{job("j", "parallelism: 5, completions: 2", "")}, "j-0 j-1"},
		"one at a time":      {[]string{job("j", "completions: 9", "")}, "j-0"},
		"nearly done":        {[]string{job("j", "parallelism: 5, completions: 9", "succeeded: 7"), pod("x"+ofJob, "Running")}, "x j-0"},
		"status lags":        {[]string{job("j", "completions: 1", ""), pod("x"+ofJob, "Succeeded")}, "x"},
		"work queue drained": {[]string{job("j", "parallelism: 5", "succeeded: 1")}, ""},
		"suspended Job":      {[]string{job("j", "suspend: true", "")}, ""},
		"failed Job":         {[]string{job("j", "", "conditions: [{type: Failed, status: 'True'}]")}, ""},

		"one run":              {[]string{cronJob("c", ""), cleanNode}, "c-0 c-1"},
		"suspended CronJob":    {[]string{cronJob("c", "suspend: true")}, ""},
		"run under way":        {[]string{cronJob("c", ""), job(run, "parallelism: 2", ""), pod("x"+ofRun, "Running")}, "x c-2900-0"},
		"run not in input":     {[]string{cronJob("c", ""), pod("x"+ofRun, "Running")}, "x"},
		"last run ended":       {[]string{cronJob("c", ""), job(run, "", "conditions: [{type: Complete, status: 'True'}]")}, "c-0 c-1"},
		"idle in a dump":       {[]string{cronJob("c"+stored, ""), cleanNode}, ""},
		"exported for pricing": {[]string{cronJob("c"+stored, "")}, "c-0 c-1"},

		"name of a real pod": {[]string{web, pod("web-1", "Running")}, "web-1 web-0 web-2 web-3"},
		"like-named kinds":   {[]string{job("a", "", ""), app("Deployment", "a", ""), app("StatefulSet", "a", ""), app("ReplicaSet", "a-job", "")}, "a-0 a-deployment-0 a-job-0 a-job-job-0"},
		"generateName":       {[]string{job("'', generateName: j-", "", ""), job("'', generateName: j-", "", ""), job("j-0", "", "")}, "j-1-0 j-2-0 j-0-0"},
	} {
		t.Run(name, func(t *testing.T) {
			assert.Equal(t, test.want, strings.Join(podNames(load(t, test.input...)), " "))
		})
	}
}

func TestPodsLookAsTheirControllersMakeThem(t *testing.T) {
	set := load(t, app("Deployment", "web, namespace: shop"+stored, ""), app("StatefulSet", "db", "serviceName: sql"), job("j"+stored, "", ""), cronJob("c", ""))
	pods := lo.KeyBy(set.Cluster.Pods, func(pod *corev1.Pod) string { return pod.Name })
	owner := func(name string) string {
		ref := metav1.GetControllerOf(pods[name])
		return ref.APIVersion + " " + ref.Kind + " " + ref.Name
	}
	hash := pods["web-0"].Labels["pod-template-hash"]
	require.NotEmpty(t, hash)
	assert.Equal(t, "shop", pods["web-0"].Namespace)
	assert.Zero(t, pods["web-0"].CreationTimestamp)
	assert.Equal(t, "apps/v1 ReplicaSet web-"+hash, owner("web-0"))
	assert.Equal(t, "apps/v1 StatefulSet db", owner("db-0"))
	assert.Equal(t, "batch/v1 Job j", owner("j-0"))
	assert.Equal(t, "batch/v1 Job c-0", owner("c-1"))
	assert.Equal(t, map[string]string{
		"app": "web", "controller-revision-hash": "db-" + hash,
		"statefulset.kubernetes.io/pod-name": "db-0", "apps.kubernetes.io/pod-index": "0",
	}, pods["db-0"].Labels)
	assert.Equal(t, map[string]string{
		"app": "web", "job-name": "j", "batch.kubernetes.io/job-name": "j",
		"controller-uid": "u1", "batch.kubernetes.io/controller-uid": "u1",
	}, pods["j-0"].Labels)
}

func TestPodsShareNothing(t *testing.T) {
	pods := load(t, app("Deployment", "web", "replicas: 2")).Cluster.Pods
	pods[0].Labels["app"], pods[0].Spec.Containers[0].Name, pods[0].OwnerReferences[0].Kind = "changed", "changed", "changed"
	assert.NotContains(t, pods[1].String(), "changed")
}

func TestNewPodsJoinTheCurrentRevision(t *testing.T) {
	web := app("Deployment", "web", "replicas: 3")
	revision := func(hash, image string) string {
		text := app("ReplicaSet", "web-"+hash+ownedBy("Deployment", "web"), "")
		return strings.NewReplacer("app: web", "app: web, pod-template-hash: "+hash, "image: app", "image: "+image).Replace(text)
	}
	running := func(hash, year string) string {
		return pod(fmt.Sprintf("%s, labels: {pod-template-hash: %[1]s}, creationTimestamp: '%s-01-01T00:00:00Z'%s", hash, year, ownedBy("ReplicaSet", "web-"+hash)), "Running")
	}
	hashOfLast := func(set *manifests.Set) string { return lo.LastOrEmpty(set.Cluster.Pods).Labels["pod-template-hash"] }
	assert.Equal(t, "bb", hashOfLast(load(t, web, revision("aa", "old"), revision("bb", "app"), running("aa", "2026"))))
	assert.Equal(t, "bb", hashOfLast(load(t, web, running("aa", "2025"), running("bb", "2026"))))
}

func TestAnIndexedJobTakesTheOpenIndexes(t *testing.T) {
	const key = "batch.kubernetes.io/job-completion-index"
	set := load(t,
		job("j", "completionMode: Indexed, parallelism: 4, completions: 20", "succeeded: 4, completedIndexes: '0-2,6', failedIndexes: '7'"),
		pod("x, annotations: {"+key+": '4'}"+ownedBy("Job", "j"), "Running"))
	assert.Equal(t, []string{"3", "5", "8"}, lo.Map(set.Cluster.Pods[1:], func(pod *corev1.Pod, _ int) string { return pod.Labels[key] }))
}

func TestAStatefulSetGetsTheClaimsThatItLacks(t *testing.T) {
	set := load(t,
		strings.Replace(app("StatefulSet", "db", "replicas: 2, selector: {matchLabels: {app: web}}, "+
			"volumeClaimTemplates: [{metadata: {name: data}, spec: {storageClassName: fast}}]"),
			containers, containers+", volumes: [{name: data, emptyDir: {}}, {name: tmp, emptyDir: {}}]", 1),
		object("v1", "PersistentVolumeClaim", "data-db-0", "spec: {volumeName: old}"))
	claims := set.Cluster.PersistentVolumeClaims
	require.Len(t, claims, 2)
	assert.Equal(t, "old", claims[0].Spec.VolumeName)
	assert.Equal(t, "fast", *claims[1].Spec.StorageClassName)
	assert.Equal(t, metav1.ObjectMeta{Name: "data-db-1", Namespace: "default", Labels: map[string]string{"app": "web"}}, claims[1].ObjectMeta)
	for i, pod := range set.Cluster.Pods {
		require.Len(t, pod.Spec.Volumes, 2)
		assert.Equal(t, claims[i].Name, pod.Spec.Volumes[1].PersistentVolumeClaim.ClaimName)
	}
}

func TestAStatefulPodWhoseNameIsAnothersIsReported(t *testing.T) {
	set, err := tryLoad(app("StatefulSet", "db", ""), pod("db-0"+ownedBy("Job", "db"), "Running"))
	require.NoError(t, err)
	assert.Equal(t, []string{"in.yaml:1: StatefulSet default/db: its pod db-0 cannot be created, as one of Job default/db has that name"}, warnings(set))
}

func TestNamesAreUniqueAndOrderDoesNotMatter(t *testing.T) {
	names := rapid.SampledFrom([]string{"a", "a-0", "a-1", "a-job", "a-job-0", "a-deployment", "a-0-0"})
	rapid.Check(t, func(t *rapid.T) {
		var documents []string
		want := 0
		for _, kind := range []string{"Pod", "Deployment", "ReplicaSet", "Job"} {
			for _, name := range rapid.SliceOfDistinct(names, rapid.ID).Draw(t, kind) {
				count := rapid.IntRange(0, 3).Draw(t, "count")
				text := app(kind, name, fmt.Sprint("replicas: ", count))
				switch kind {
				case "Pod":
					text, count = pod(name, "Pending"), 1
				case "Job":
					text = job(name, fmt.Sprint("parallelism: ", count), "")
				}
				documents, want = append(documents, text), want+count
			}
		}
		set, err := tryLoad(documents...)
		require.NoError(t, err)
		require.Len(t, set.Cluster.Pods, want)
		require.Len(t, slices.Compact(slices.Sorted(slices.Values(podNames(set)))), want)
		shuffled, err := tryLoad(rapid.Permutation(documents).Draw(t, "order")...)
		require.NoError(t, err)
		require.Equal(t, set, shuffled)
	})
}
