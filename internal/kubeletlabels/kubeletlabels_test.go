package kubeletlabels_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/fleetpack/fleetpack/internal/kubeletlabels"
)

func TestAllowed(t *testing.T) {
	for key, want := range map[string]bool{
		"team":                                   true,
		"kubernetes.io":                          true,
		"karpenter.sh/nodepool":                  true,
		"topology.k8s.aws/zone-id":               true,
		"notkubernetes.io/a":                     true,
		"kubernetes.io/arch":                     true,
		"beta.kubernetes.io/instance-type":       true,
		"failure-domain.beta.kubernetes.io/zone": true,
		"node.kubernetes.io/instance-type":       true,
		"a.kubelet.kubernetes.io/b":              true,
		"kubernetes.io/role":                     false,
		"node-role.kubernetes.io/worker":         false,
		"node-restriction.kubernetes.io/a":       false,
		"mynode.kubernetes.io/a":                 false,
		"topology.kubernetes.io/rack":            false,
		"k8s.io/a":                               false,
		"kops.k8s.io/instancegroup":              false,
	} {
		assert.Equal(t, want, kubeletlabels.Allowed(key), key)
	}
}

func TestSplit(t *testing.T) {
	allowed, refused := kubeletlabels.Split(map[string]string{"team": "web", "k8s.io/a": "b"})
	assert.Equal(t, map[string]string{"team": "web"}, allowed)
	assert.Equal(t, map[string]string{"k8s.io/a": "b"}, refused)
}
