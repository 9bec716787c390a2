package fakeaws_test

import (
	"math"
	"testing"
	"time"

	"github.com/samber/lo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fleetpack/fleetpack/amis"
	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/cloudprovider/awsprovider"
	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/fake/fakeaws"
	"github.com/fleetpack/fleetpack/fake/fakecluster"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning"
)

func TestTheProviderRunsAFakeCluster(t *testing.T) {
	cluster := &fakecluster.Cluster{Pools: []packing.Pool{{Name: "general", NodeClass: "default"}}}
	account := lo.Must(fakeaws.New(fakeaws.Options{Catalog: smallCatalog(t), Now: cluster.Now}))
	provider := lo.Must(awsprovider.New(account.Config(), awsprovider.Options{
		Cluster: amis.Cluster{Name: "fake"}, NodeClasses: []amis.NodeClass{account.NodeClass("default", amis.AL2023)},
		InterruptionQueue: "fake", RateLimitScale: math.Inf(1), Now: cluster.Now,
	}))
	options := provisioning.Options{Owner: cloudprovider.Owner{Cluster: "fake"}, HandOver: true, ScaleDown: &packing.ScaleDownOptions{}}
	cluster.Cloud, cluster.Notices, cluster.Operator = account, provider, lo.Must(provisioning.New(provider, provider, options))

	web := fake.Workload{Name: "web", MilliCPU: 1500, MemoryMiB: 5000, NodeSelector: map[string]string{"node.kubernetes.io/instance-type": "m5.large"}}
	account.SetPrice(cloudprovider.Scope{InstanceType: "m5.large", CapacityType: instancetypes.Spot}, instancetypes.Linux, instancetypes.Dollar/100)
	cluster.Scale(web, 3)
	require.NoError(t, cluster.Settle(t.Context()))
	assert.Equal(t, "$0.03/h", cluster.Bill().String())

	warned := cluster.Nodes[0]
	account.Interrupt(warned.Spec.ProviderID, cloudprovider.InterruptionSpot)
	require.NoError(t, cluster.Run(t.Context(), 2*time.Minute))
	assert.Equal(t, 1, cluster.Evictions())
	assert.Empty(t, account.Messages())

	account.PublishImages()
	require.NoError(t, cluster.Settle(t.Context()))
	assert.Equal(t, 4, cluster.Evictions())

	cluster.Scale(web, 0)
	require.NoError(t, cluster.Settle(t.Context()))
	assert.Empty(t, account.Machines())
	assert.Empty(t, cluster.Nodes)
}
