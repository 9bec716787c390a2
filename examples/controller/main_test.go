package main

import (
	"flag"
	"log/slog"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	clientfake "sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/yaml"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/provisioning"
	"github.com/fleetpack/fleetpack/provisioning/operator"
)

var quiet = slog.New(slog.DiscardHandler)

func parse(t *testing.T, more string) (s settings) {
	flags := flag.NewFlagSet("controller", flag.ContinueOnError)
	s.bind(flags)
	require.NoError(t, flags.Parse(strings.Fields("-cluster=my-cluster -pools=pools.yaml "+more)))
	return s
}

func TestAPendingPodGetsANodeWithNoBatching(t *testing.T) {
	s := parse(t, "-batch-idle=0 -hand-over=false")
	set, err := load(s, quiet)
	require.NoError(t, err)
	cloud, err := fake.NewCloud(fake.Options{NodeClasses: set.NodeClasses})
	require.NoError(t, err)
	cluster := clientfake.NewClientBuilder().Build()
	op, err := operator.New(cluster, cloud, optionsFor(s, set, cloud, quiet))
	require.NoError(t, err)
	_, err = op.Round(t.Context())
	require.NoError(t, err)

	require.NoError(t, cluster.Create(t.Context(), fake.Workload{MilliCPU: 500}.Pods(1)[0]))
	_, err = op.Round(t.Context())
	require.NoError(t, err)
	require.NoError(t, (&kubelets{cloud: cloud, client: cluster, reportedAt: map[string]time.Time{}}).report(t.Context()))
	var nodes corev1.NodeList
	require.NoError(t, cluster.List(t.Context(), &nodes))
	require.Len(t, nodes.Items, 1)
	assert.Empty(t, nodes.Items[0].Spec.Taints)
}

func TestBadFlags(t *testing.T) {
	for flags, want := range map[string]string{
		"-cloud=gcp":                    "use memory or aws",
		"-cluster=":                     "are required",
		"-interruption-queue=events":    "needs -cloud=aws",
		"-zonal-shift":                  "need -cloud=aws",
		"-cloud=aws -rebalance":         "needs -interruption-queue",
		"-pools=deploy/deployment.yaml": "has no NodePool",
		"-pools=missing.yaml":           "missing.yaml",
	} {
		_, err := load(parse(t, flags), quiet)
		require.ErrorContains(t, err, want)
	}
}

func TestTheDeploymentKeepsOffItsOwnNodes(t *testing.T) {
	manifest, err := os.ReadFile("deploy/deployment.yaml")
	require.NoError(t, err)
	var deployment appsv1.Deployment
	require.NoError(t, yaml.UnmarshalStrict(manifest, &deployment))
	assert.Equal(t, provisioning.ControllerAffinity(cloudprovider.Owner{Cluster: "my-cluster"}), deployment.Spec.Template.Spec.Affinity.NodeAffinity)
}
