package amis_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/fleetpack/fleetpack/amis"
	"github.com/fleetpack/fleetpack/instancetypes"
)

func TestTypesShareATemplateOnlyWhenTheyBootAlike(t *testing.T) {
	r := newRig(t, amis.NodeClass{DetailedMonitoring: true})
	specs := r.specs(t, r.request("m6g.large", "c5.large", "m5.2xlarge", "a1.large", "m5.large", "g4dn.xlarge", "c5.large"))
	assert.Equal(t, [][]string{{"m6g.large"}, {"c5.large", "m5.large"}, {"m5.2xlarge"}, {"g4dn.xlarge"}}, typeNames(specs))
	assert.Equal(t, instancetypes.ARM64, specs[0].Image.Architecture)
	assert.Equal(t, specs[1].Image, specs[2].Image)
	assert.Same(t, r.types["m6g.large"], specs[0].Alternatives[0].InstanceType)

	first := specs[0]
	assert.Equal(t, amis.MetadataOptions{HopLimit: 1}, first.Metadata)
	assert.True(t, first.DetailedMonitoring)
	assert.Equal(t, []amis.NetworkInterface{{}}, first.Interfaces)
	assert.Equal(t, []amis.Disk{{DeviceName: "/dev/xvda", SizeGiB: 20, Type: "gp3", Encrypted: new(true), DeleteOnTermination: new(true)}}, first.Disks)
}

func TestTheDearestAlternativesGoWhenTemplatesRunOut(t *testing.T) {
	catalog, names := &instancetypes.Catalog{}, []string{}
	for i := range 60 {
		names = append(names, fmt.Sprintf("m5.%dxlarge", i))
		catalog.Hardware = append(catalog.Hardware, hardware(names[i], "x86_64", 2, 8, 3, 10+i%55))
	}
	r := newRig(t, amis.NodeClass{})
	r.resolve(t, catalog)
	got := typeNames(r.specs(t, r.request(names...)))
	require.Len(t, got, amis.MaxLaunchTemplates)
	assert.Equal(t, []string{names[0], names[55]}, got[0], "a dearer type still joins a template that is there")
	assert.Equal(t, []string{names[49]}, got[49])
}

func TestEachReservationHasItsOwnTemplate(t *testing.T) {
	r := newRig(t, amis.NodeClass{})
	request := r.request("m5.large")
	reserved := func(zone, id string, free int) instancetypes.Offering {
		return instancetypes.Offering{Zone: zone, CapacityType: instancetypes.Reserved, ReservationID: id, ReservationFree: free}
	}
	request.Alternatives[0].Offerings = []instancetypes.Offering{reserved("a", "cr-1", 1), reserved("a", "cr-2", 5), reserved("a", "cr-3", 5), reserved("b", "cr-4", 1)}
	specs := r.specs(t, request)
	require.Len(t, specs, 2)
	for i, want := range []instancetypes.Offering{reserved("a", "cr-2", 5), reserved("b", "cr-4", 1)} {
		assert.Equal(t, want.ReservationID, specs[i].ReservationID)
		assert.Equal(t, []instancetypes.Offering{want}, specs[i].Alternatives[0].Offerings)
	}
}

func TestNetworkInterfaces(t *testing.T) {
	tracking := amis.ConnectionTracking{UDP: time.Minute}
	r := newRig(t, amis.NodeClass{IPPrefixCount: 2, ConnectionTracking: tracking, PublicAddress: new(false)})
	request := r.request("p4d.24xlarge")
	primary := amis.NetworkInterface{PublicAddress: new(false), IPv4Prefixes: 2, ConnectionTracking: tracking}
	assert.Equal(t, []amis.NetworkInterface{primary}, r.specs(t, request)[0].Interfaces, "no pod asked for EFA")

	request.Devices = []corev1.ResourceName{instancetypes.ResourceEFA}
	r.cluster.ServiceCIDR = "fd00::/108"
	want := []amis.NetworkInterface{{EFA: true, PublicAddress: new(false), IPv6: true, IPv6Prefixes: 2, ConnectionTracking: tracking}}
	for card := 1; card < 4; card++ {
		want = append(want, amis.NetworkInterface{Card: card, EFA: true, EFAOnly: true})
	}
	assert.Equal(t, want, r.specs(t, request)[0].Interfaces)
	request.Devices = []corev1.ResourceName{"deviceclass.resource.kubernetes.io/efa.networking.k8s.aws"}
	assert.Equal(t, want, r.specs(t, request)[0].Interfaces, "a device claim")

	r.class.PublicAddress = new(true)
	_, err := r.try(request)
	require.ErrorContains(t, err, "p4d.24xlarge has several EFA interfaces")
	r.resolve(t, testCatalog())
	assert.NotContains(t, r.types["p4d.24xlarge"].Allocatable, instancetypes.ResourceEFA, "so no plan asks for it")
	assert.Contains(t, r.types["c5n.9xlarge"].Allocatable, instancetypes.ResourceEFA)
}

func TestTheCallersOwnTemplates(t *testing.T) {
	amd64, arm64 := []instancetypes.Architecture{instancetypes.AMD64}, []instancetypes.Architecture{instancetypes.ARM64}
	r := newRig(t, amis.NodeClass{LaunchTemplates: []amis.CustomTemplate{{Name: "x86", Architectures: amd64}, {ID: "lt-1", Version: "3", Architectures: arm64}}})
	r.cluster = amis.Cluster{}
	specs := r.specs(t, r.request("m6g.large", "m5.large", "p4d.24xlarge"))
	assert.Equal(t, [][]string{{"m6g.large"}, {"m5.large", "p4d.24xlarge"}}, typeNames(specs))
	assert.Equal(t, &amis.CustomTemplate{ID: "lt-1", Version: "3", Architectures: arm64}, specs[0].Custom)
	assert.Equal(t, amis.TemplateSpec{Alternatives: specs[1].Alternatives, Custom: &amis.CustomTemplate{Name: "x86", Version: "$Default", Architectures: amd64}}, specs[1])

	request := r.request("m5.large")
	request.Alternatives[0].Offerings = []instancetypes.Offering{{CapacityType: instancetypes.Reserved, ReservationID: "cr-1"}}
	_, err := r.try(request)
	require.ErrorContains(t, err, "cannot be pointed at a capacity reservation")

	r = newRig(t, amis.NodeClass{LaunchTemplates: []amis.CustomTemplate{{Name: "x86", Architectures: amd64}}})
	assert.Equal(t, &instancetypes.Exclusion{Code: instancetypes.ExcludedNoImage, Message: "without an arm64 launch template"}, r.types["m6g.large"].Exclusion)
}

func TestATypeWithNoKubeletSettingsBootsWithTheClasses(t *testing.T) {
	r := newRig(t, amis.NodeClass{Kubelet: instancetypes.Kubelet{MaxPods: 17}})
	r.types["m5.large"].Kubelet = instancetypes.Kubelet{}
	assert.Contains(t, r.userData(t), "maxPods: 17")
}

func TestBadRequests(t *testing.T) {
	for want, spoil := range map[string]func(*rig, *amis.Request){
		"has no alternatives":                func(_ *rig, q *amis.Request) { q.Alternatives = nil },
		"alternative 0 needs an instance":    func(_ *rig, q *amis.Request) { q.Alternatives[0].InstanceType = nil },
		"mixes on-demand and spot":           func(_ *rig, q *amis.Request) { q.Alternatives[0].Offerings[1].CapacityType = instancetypes.Spot },
		"and no others, have a Reservation":  func(_ *rig, q *amis.Request) { q.Alternatives[0].Offerings[0].ReservationID = "cr-1" },
		`label "a": value "b --v=9"`:         func(_ *rig, q *amis.Request) { q.Labels = map[string]string{"a": "b --v=9"} },
		`label "a,b": key`:                   func(_ *rig, q *amis.Request) { q.Labels = map[string]string{"a,b": ""} },
		`taint "a": value "$(x)"`:            func(_ *rig, q *amis.Request) { q.Taints = []corev1.Taint{{Key: "a", Value: "$(x)"}} },
		`taint "a": unknown effect`:          func(_ *rig, q *amis.Request) { q.Taints = []corev1.Taint{{Key: "a"}} },
		"m5.large: kubelet: evictionHard":    func(r *rig, _ *amis.Request) { r.types["m5.large"].Kubelet.EvictionHard["a b"] = "1" },
		"m5.large is without an amd64 image": func(r *rig, _ *amis.Request) { r.images = nil },
		"Endpoint is empty":                  func(r *rig, _ *amis.Request) { r.cluster.Endpoint = "" },
		"ServiceCIDR is empty":               func(r *rig, _ *amis.Request) { r.cluster.ServiceCIDR = "" },
		"ServiceCIDR: netip":                 func(r *rig, _ *amis.Request) { r.cluster.ServiceCIDR = "10.0.0.0" },
		"Name is not printable":              func(r *rig, _ *amis.Request) { r.cluster.Name = "a\x00" },
		"must be in base64":                  func(r *rig, _ *amis.Request) { r.cluster.CertificateAuthority = "-----BEGIN" },
		"Windows nodes do not support":       func(r *rig, _ *amis.Request) { r.class.Family, r.cluster.ServiceCIDR = amis.Windows2022, "fd00::/108" },
		"ReservedENIs: is negative":          func(r *rig, _ *amis.Request) { r.class.ReservedENIs = -1 },
	} {
		r := newRig(t, amis.NodeClass{})
		request := r.request("m5.large")
		spoil(r, &request)
		_, err := r.try(request)
		require.ErrorContains(t, err, `node class "default": `)
		require.ErrorContains(t, err, want)
	}
}

func snapshotRig(t testing.TB, class amis.NodeClass) (r *rig, usable []string) {
	catalog, err := instancetypes.Snapshot("us-east-1")
	require.NoError(t, err)
	r = newRig(t, class)
	r.resolve(t, catalog)
	for _, it := range r.types {
		it.Offerings = slices.DeleteFunc(it.Offerings, func(o instancetypes.Offering) bool { return o.CapacityType != instancetypes.OnDemand })
	}
	return r, slices.DeleteFunc(slices.Sorted(maps.Keys(r.types)), func(name string) bool {
		return r.types[name].Exclusion != nil || len(r.types[name].Offerings) == 0
	})
}

func TestEveryRealTypeBootsAsPlanned(t *testing.T) {
	r, names := snapshotRig(t, amis.NodeClass{KubeletFor: func(h instancetypes.Hardware) instancetypes.Kubelet {
		return instancetypes.Kubelet{SystemReserved: resources("memory", fmt.Sprint(h.MemoryMiB/64, "Mi"))}
	}})
	rand.New(rand.NewPCG(1, 2)).Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
	for chunk := range slices.Chunk(names, amis.MaxLaunchTemplates) {
		specs := r.specs(t, r.request(chunk...))
		assert.ElementsMatch(t, chunk, slices.Concat(typeNames(specs)...))
		distinct := map[string]bool{}
		for _, spec := range specs {
			distinct[spec.Image.ID+spec.UserData] = true
			var config struct {
				Spec struct {
					Kubelet struct{ Config instancetypes.Kubelet }
				}
			}
			require.NoError(t, yaml.Unmarshal([]byte(lastPart(t, spec.UserData)), &config))
			booted := config.Spec.Kubelet.Config
			for _, alternative := range spec.Alternatives {
				it := alternative.InstanceType
				assert.Equal(t, it.Architecture(), spec.Image.Architecture)
				assert.Equal(t, []string{spec.Image.ID}, it.Revisions[instancetypes.AspectImage])
				assert.EqualValues(t, it.Allocatable.Pods().Value(), booted.MaxPods)
				assert.Equal(t, it.Allocatable.Cpu().MilliValue(), it.Capacity.Cpu().MilliValue()-booted.KubeReserved.Cpu().MilliValue())
				assert.Equal(t, it.Allocatable.Memory().Value(),
					it.Capacity.Memory().Value()-booted.KubeReserved.Memory().Value()-booted.SystemReserved.Memory().Value()-100<<20)
			}
		}
		assert.Len(t, distinct, len(specs), "two templates could have been one")
	}
}

func TestConcurrentCallsGiveTheSameTemplates(t *testing.T) {
	for _, family := range []amis.Family{amis.AL2, amis.AL2023, amis.Bottlerocket, amis.Windows2022} {
		r := newRig(t, amis.NodeClass{Family: family, Kubelet: everyKubeletSetting()})
		request := r.request("m5.large", "m5.2xlarge")
		request.Labels = map[string]string{"a": "1", "b": "2", "c": "3"}
		want := r.specs(t, request)
		var group sync.WaitGroup
		for range 8 {
			group.Go(func() {
				if got, err := r.try(request); assert.NoError(t, err) {
					assert.Equal(t, want, got)
				}
			})
		}
		group.Wait()
	}
}

// BenchmarkTemplateSpecs splits the 60 cheapest general types with at least 8 vCPUs.
func BenchmarkTemplateSpecs(b *testing.B) {
	r, names := snapshotRig(b, amis.NodeClass{})
	names = slices.DeleteFunc(names, func(name string) bool {
		it := r.types[name]
		return it.Accelerated || it.Burstable || it.Capacity.Cpu().Value() < 8
	})
	slices.SortStableFunc(names, func(x, y string) int { return int(r.types[x].Offerings[0].Price - r.types[y].Offerings[0].Price) })
	request, templates := r.request(names[:60]...), 0
	for b.Loop() {
		templates = len(r.specs(b, request))
	}
	b.ReportMetric(float64(templates), "templates")
}
