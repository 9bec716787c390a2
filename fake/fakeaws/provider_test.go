package fakeaws_test

import (
	"context"
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/samber/lo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/fleetpack/fleetpack/amis"
	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/cloudprovider/awsprovider"
	"github.com/fleetpack/fleetpack/cloudprovider/cloudprovidertest"
	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/fake/fakeaws"
	"github.com/fleetpack/fleetpack/instancetypes"
)

func (r *rig) provider(classes ...amis.NodeClass) *awsprovider.Provider {
	provider, err := awsprovider.New(r.Config(), awsprovider.Options{
		Cluster: amis.Cluster{Name: "fake"}, NodeClasses: classes, InterruptionQueue: "fake",
		RateLimitScale: math.Inf(1), Now: r.now, RefreshInterval: 1000 * time.Hour,
	})
	require.NoError(r.t, err)
	return provider
}

func TestProviderKeepsTheContractOverTheAccount(t *testing.T) {
	checkContract(t, func(provider cloudprovider.CloudProvider) cloudprovider.CloudProvider { return provider })
}

// annotating hides all but the three methods, and wraps the errors of two.
type annotating struct {
	cloudprovider.CloudProvider
	annotate func(error) error
}

func (a annotating) Launch(ctx context.Context, request cloudprovider.LaunchRequest) (cloudprovider.LaunchResult, error) {
	result, err := a.CloudProvider.Launch(ctx, request)
	return result, a.annotate(err)
}

func (a annotating) Terminate(ctx context.Context, owner cloudprovider.Owner, ids []string) error {
	return a.annotate(a.CloudProvider.Terminate(ctx, owner, ids))
}

func TestAWrappedProviderKeepsTheContract(t *testing.T) {
	checkContract(t, func(provider cloudprovider.CloudProvider) cloudprovider.CloudProvider {
		return annotating{provider, func(err error) error { return lo.Ternary(err == nil, nil, fmt.Errorf("aws: %w", err)) }}
	})
}

func checkContract(t *testing.T, wrap func(cloudprovider.CloudProvider) cloudprovider.CloudProvider) {
	r := newRig(t, fakeaws.Options{})
	class := r.NodeClass("default", "")
	provider := r.provider(class)
	heal := func() {
		r.Heal()
		r.LagListing(45 * time.Second)
	}
	heal()
	require.NoError(t, cloudprovidertest.Check(t.Context(), cloudprovidertest.Subject{
		Provider: wrap(provider), InstanceTypes: provider, NodeClass: "default", Cluster: "fake",
		Wait:        func() { r.advance(30 * time.Second) },
		Restart:     func() (cloudprovider.CloudProvider, error) { return wrap(r.provider(class)), nil },
		LoseReplies: func() { r.LoseReply(fakeaws.CreateFleet) }, NoCapacity: r.NoCapacity, LimitCapacity: r.LimitCapacity, Heal: heal,
		Interruptions: provider, Interrupt: r.Interrupt,
	}))
	assert.Empty(t, r.Machines())
}

func launchOne(t *testing.T, provider *awsprovider.Provider, class, typeName string) (*instancetypes.InstanceType, cloudprovider.LaunchResult) {
	t.Helper()
	types, err := provider.InstanceTypes(t.Context(), class)
	require.NoError(t, err)
	instanceType := typeNamed(t, types, typeName)
	result, err := provider.Launch(t.Context(), cloudprovider.LaunchRequest{
		Owner: cloudprovider.Owner{Cluster: "fake"}, Key: cloudprovider.LaunchKey(class + typeName), Count: 1, Pool: "general", NodeClass: class,
		Alternatives: []instancetypes.Alternative{{InstanceType: instanceType, Offerings: instanceType.Offerings[:1]}},
		Labels:       map[string]string{"example.com/team": "ci", "empty": "", "node-role.kubernetes.io/worker": ""},
		Taints:       []corev1.Taint{{Key: "a", Value: "b", Effect: corev1.TaintEffectNoSchedule}, {Key: "example.com/c", Effect: corev1.TaintEffectNoExecute}},
	})
	require.NoError(t, err)
	return instanceType, result
}

func typeNamed(t *testing.T, types []instancetypes.InstanceType, name string) *instancetypes.InstanceType {
	t.Helper()
	for i := range types {
		if types[i].Name == name {
			return &types[i]
		}
	}
	require.FailNow(t, "no type "+name)
	return nil
}

func TestNodesRegisterAsPlanned(t *testing.T) {
	for _, family := range []amis.Family{amis.AL2, amis.AL2023, amis.Bottlerocket, amis.Windows2019, amis.Windows2022} {
		t.Run(string(family), func(t *testing.T) {
			r := newRig(t, fakeaws.Options{Cluster: amis.Cluster{Version: "1.32"}})
			plain, tuned := r.NodeClass("plain", family), r.NodeClass("tuned", family)
			tuned.Kubelet = instancetypes.Kubelet{
				MaxPods: 12, SystemReserved: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("250m")},
				EvictionHard: map[string]string{"memory.available": "5%"},
			}
			if tuned.OS() == instancetypes.Linux {
				tuned.InstanceStore = amis.InstanceStoreRAID0
			}
			provider := r.provider(plain, tuned)
			for i, launch := range [][2]string{{"plain", "m5.large"}, {"tuned", "g4dn.xlarge"}, {"tuned", "m5.large"}} {
				if launch[1] == "g4dn.xlarge" && tuned.OS() == instancetypes.Windows {
					launch[1] = "c5.large"
				}
				planned, result := launchOne(t, provider, launch[0], launch[1])
				machine := r.Machines()[i]
				require.NoError(t, machine.BootError)
				node := machine.Node(fake.Ready, r.now())

				assert.Equal(t, result.Instances[0].ProviderID, node.Spec.ProviderID)
				assert.Equal(t, result.Instances[0].HostName, node.Name)
				assert.Subset(t, node.Labels, map[string]string{"example.com/team": "ci", "empty": "", corev1.LabelOSStable: string(plain.OS())})
				assert.Equal(t, planned.Labels[corev1.LabelWindowsBuild], node.Labels[corev1.LabelWindowsBuild])
				assert.NotContains(t, node.Labels, "node-role.kubernetes.io/worker")
				assert.Equal(t, []corev1.Taint{{Key: "a", Value: "b", Effect: "NoSchedule"}, {Key: "example.com/c", Effect: "NoExecute"}}, node.Spec.Taints)
				for name, want := range planned.Allocatable {
					if got := node.Status.Allocatable[name]; name != instancetypes.ResourceEFA {
						assert.Zero(t, want.Cmp(got), "%v: %s is %s, planned as %s", launch, name, got.String(), want.String())
					}
				}
				assert.NotContains(t, node.Status.Allocatable, instancetypes.ResourceEFA, "no pod asked for it")
			}
		})
	}
}

func TestScopesKnowTheProvidersNodeClass(t *testing.T) {
	r := newRig(t, fakeaws.Options{})
	provider := r.provider(r.NodeClass("short", ""), r.NodeClass("fine", ""))
	r.NoCapacity(cloudprovider.Scope{NodeClass: "short"})
	_, short := launchOne(t, provider, "short", "m5.large")
	_, fine := launchOne(t, provider, "fine", "m5.large")
	assert.Empty(t, short.Instances)
	assert.Len(t, fine.Instances, 1)
}

func TestPreparedClassesPassPreflight(t *testing.T) {
	r := newRig(t, fakeaws.Options{})
	subnets := []amis.SubnetSelector{{Tags: map[string]string{"Name": "*Private*", "tier": "*"}}, {ID: "subnet-0abc"}}
	groups := []amis.SecurityGroupSelector{{Name: "nodes-*"}, {ID: "sg-0abc"}, {Tags: map[string]string{"team": "ci"}}}
	classes := []amis.NodeClass{
		{Name: "pinned", Role: "team/nodes", Images: []amis.ImageSelector{{Alias: "al2023@v20240807"}}},
		{Name: "bottlerocket", InstanceProfile: "given", Images: []amis.ImageSelector{{Alias: "bottlerocket@v1.46.0"}}},
		{Name: "ids", Role: "nodes", Family: amis.AL2023, Images: []amis.ImageSelector{{ID: "ami-0abc"}, {ID: "ami-0def"}}},
		{Name: "names", Role: "nodes", Family: amis.AL2023, Images: []amis.ImageSelector{{Name: "golden-*", Owner: "111122223333"}}},
		{Name: "public", Role: "nodes", Family: amis.AL2023, Images: []amis.ImageSelector{{Name: "other-arm64-*", Owner: "amazon"}, {SSMParameter: "/ci/x86_64"}}},
		{Name: "windows", Role: "win", Family: amis.Windows2019, Images: []amis.ImageSelector{{Tags: map[string]string{"os": "win"}}}},
		{Name: "own", LaunchTemplates: []amis.CustomTemplate{
			{Name: "mine", Version: "7", Architectures: []instancetypes.Architecture{instancetypes.AMD64}},
			{ID: "lt-0abc", Architectures: []instancetypes.Architecture{instancetypes.ARM64}},
		}},
	}
	for i := range classes {
		if classes[i].Subnets = subnets; classes[i].Name != "own" {
			classes[i].SecurityGroups = groups
		}
	}
	require.NoError(t, r.Prepare(classes...))
	images, err := r.ec2.DescribeImages(t.Context(), nil)
	require.NoError(t, err)
	require.NoError(t, r.Prepare(classes...))
	again, err := r.ec2.DescribeImages(t.Context(), nil)
	require.NoError(t, err)
	assert.Len(t, again.Images, len(images.Images), "a second Prepare makes nothing")

	provider := r.provider(classes...)
	require.NoError(t, provider.Preflight(t.Context(), cloudprovider.Owner{Cluster: "fake"}))
	for _, class := range classes {
		for _, typeName := range []string{"m5.large", "c6g.large"} {
			if class.Name != "windows" || typeName == "m5.large" {
				_, result := launchOne(t, provider, class.Name, typeName)
				assert.Len(t, result.Instances, 1, "%s %s: %v", class.Name, typeName, result.Failures)
			}
		}
	}
	require.ErrorContains(t, r.Prepare(amis.NodeClass{Name: "bad", Family: "Plan9"}), "Plan9")
}

func TestProviderDiscoversTheCatalog(t *testing.T) {
	catalog := smallCatalog(t)
	r := newRig(t, fakeaws.Options{Catalog: catalog, PageSize: 3})
	discovered, err := r.provider(r.NodeClass("default", "")).Catalog(t.Context())
	require.NoError(t, err)
	require.Len(t, discovered.Hardware, len(catalog.Hardware))
	for i, want := range catalog.Hardware {
		got := discovered.Hardware[i]
		for o := range want.Offerings {
			want.Offerings[o].Estimated = false
		}
		assert.ElementsMatch(t, want.Offerings, got.Offerings, want.Name)
		want.Offerings, got.Offerings = nil, nil
		assert.Equal(t, want, got)
	}
	assert.Equal(t, "us-east-1", discovered.Region)
}
