// Package workloads_test holds the manifests package to the real controllers.
package workloads_test

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/fleetpack/fleetpack/internal/integration/harness"
	"github.com/fleetpack/fleetpack/provisioning/manifests"
)

const workloads = `
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: default}
spec:
  replicas: 3
  selector: {matchLabels: {app: web}}
  template: {metadata: {labels: {app: web}}, spec: {containers: [{name: main, image: app}]}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db, namespace: default}
spec:
  replicas: 2
  ordinals: {start: 4}
  podManagementPolicy: Parallel
  selector: {matchLabels: {app: db}}
  template: {metadata: {labels: {app: db}}, spec: {containers: [{name: main, image: app}]}}
  volumeClaimTemplates:
  - {metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: build, namespace: default}
spec:
  completionMode: Indexed
  parallelism: 5
  completions: 2
  template: {spec: {restartPolicy: Never, containers: [{name: main, image: app}]}}
`

func TestWorkloadsBecomeWhatTheirControllersMake(t *testing.T) {
	plane := harness.StartControlPlane(t, harness.Options{})
	controllers := harness.Start(t, exec.Command(harness.Binary(t, "kube-controller-manager"),
		"--kubeconfig="+harness.WriteKubeconfig(t, plane.Config), "--secure-port=0", "--leader-elect=false",
		"--controllers=deployment,replicaset,statefulset,job,serviceaccount"))
	plane.Apply(t, []byte(workloads))
	want, err := manifests.Load(manifests.Reader("workloads", strings.NewReader(workloads)))
	require.NoError(t, err)
	controllers.WaitUntil(t, func(ctx context.Context) error {
		pods, err := plane.Client.CoreV1().Pods("").List(ctx, metav1.ListOptions{})
		if err == nil && len(pods.Items) < len(want.Cluster.Pods) {
			err = fmt.Errorf("only %d pods", len(pods.Items))
		}
		return err
	})

	objects := []string{"api/v1/pods", "api/v1/persistentvolumeclaims", "api/v1/namespaces", "apis/scheduling.k8s.io/v1/priorityclasses"}
	owners := []string{"apis/apps/v1/deployments", "apis/apps/v1/statefulsets", "apis/batch/v1/jobs"}
	for name, paths := range map[string][]string{
		"pods alone":     objects,
		"no ReplicaSets": slices.Concat(objects, owners),
		"everything":     slices.Concat(objects, owners, []string{"apis/apps/v1/replicasets"}),
	} {
		t.Run(name, func(t *testing.T) {
			var sources []manifests.Source
			for _, path := range paths {
				asJSON, err := plane.Client.CoreV1().RESTClient().Get().AbsPath(path).SetHeader("Accept", "application/json").DoRaw(t.Context())
				require.NoError(t, err)
				asYAML, err := yaml.JSONToYAML(asJSON)
				require.NoError(t, err)
				// Objects that are given twice must be equal, so this compares the two parsers too.
				sources = append(sources, manifests.Reader(path+".json", bytes.NewReader(asJSON)), manifests.Reader(path+".yaml", bytes.NewReader(asYAML)))
			}
			dump, err := manifests.Load(sources...)
			require.NoError(t, err)
			for _, warning := range dump.Warnings {
				assert.Contains(t, warning.Message, "unknown field", "only a server that is newer than our types may cause a warning")
			}
			assert.ElementsMatch(t, outline(want), outline(dump))
		})
	}
}

// outline describes the pods and claims, without what is random or hashed.
func outline(set *manifests.Set) []string {
	var lines []string
	for _, pod := range set.Cluster.Pods {
		labels := maps.Clone(pod.Labels)
		for key := range labels {
			if strings.HasSuffix(key, "-hash") || strings.HasSuffix(key, "-uid") {
				labels[key] = "any"
			}
		}
		line := fmt.Sprint(metav1.GetControllerOf(pod).Kind, labels)
		for _, volume := range pod.Spec.Volumes {
			if claim := volume.PersistentVolumeClaim; claim != nil {
				line += " " + claim.ClaimName
			}
		}
		lines = append(lines, line)
	}
	for _, claim := range set.Cluster.PersistentVolumeClaims {
		lines = append(lines, fmt.Sprint(claim.Name, claim.Labels))
	}
	return lines
}
