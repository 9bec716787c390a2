package amis_test

import (
	"encoding/base64"
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"net/mail"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/fleetpack/fleetpack/amis"
	"github.com/fleetpack/fleetpack/instancetypes"
)

// awkward has what each format would take for syntax.
const awkward = "it's \"q\" $(touch ran) `touch ran` $HOME \\ \n--//\nkey: [a] = #b\r\n'''\"\"\" é ’"

func testCluster() amis.Cluster {
	return amis.Cluster{Name: "ci", Version: "1.32", Endpoint: "https://api.example.com", CertificateAuthority: "Y2E=", ServiceCIDR: "10.100.0.0/16"}
}

func hardware(name, architecture string, vcpus int, memoryGiB int64, interfaces, addresses int) instancetypes.Hardware {
	h := instancetypes.Hardware{
		Name: name, Architectures: []string{architecture}, VCPUs: vcpus, MemoryMiB: memoryGiB << 10, Hypervisor: "nitro",
		Network: instancetypes.Network{Interfaces: interfaces, IPv4PerInterface: addresses, Cards: 1},
	}
	for _, os := range []instancetypes.OS{instancetypes.Linux, instancetypes.Windows} {
		for _, zone := range []string{"us-east-1a", "us-east-1b"} {
			h.Offerings = append(h.Offerings, instancetypes.Offering{Zone: zone, CapacityType: instancetypes.OnDemand, OS: os, Price: instancetypes.Dollar})
		}
	}
	return h
}

func testCatalog() *instancetypes.Catalog {
	gpu := func(h instancetypes.Hardware, maker string, count int) instancetypes.Hardware {
		h.GPUs = []instancetypes.Device{{Manufacturer: maker, Name: "gpu", Count: count, MemoryMiB: 16384}}
		return h
	}
	g4dn := gpu(hardware("g4dn.xlarge", "x86_64", 4, 16, 3, 10), "NVIDIA", 1)
	g4dn.Storage = instancetypes.Storage{InstanceStoreGB: 125, InstanceStoreDisks: 1, InstanceStoreNVMe: true}
	p4d := gpu(hardware("p4d.24xlarge", "x86_64", 96, 1152, 15, 50), "NVIDIA", 8)
	p4d.Network.Cards, p4d.Network.EFAInterfaces = 4, 4
	c5n := hardware("c5n.9xlarge", "x86_64", 36, 96, 8, 30)
	c5n.Network.EFAInterfaces = 1
	inf2 := hardware("inf2.xlarge", "x86_64", 4, 16, 4, 15)
	inf2.Accelerators = []instancetypes.Device{{Manufacturer: "AWS", Name: "Inferentia2", Count: 1, Cores: 2}}
	m4 := hardware("m4.large", "x86_64", 2, 8, 2, 10)
	m4.Hypervisor = "xen"
	return &instancetypes.Catalog{Region: "us-east-1", Hardware: []instancetypes.Hardware{
		g4dn, p4d, c5n, inf2, m4,
		hardware("m5.large", "x86_64", 2, 8, 3, 10),
		hardware("c5.large", "x86_64", 2, 4, 3, 10),
		hardware("m5.2xlarge", "x86_64", 8, 32, 4, 15),
		hardware("c6i.4xlarge", "x86_64", 16, 32, 8, 30),
		hardware("m99.large", "x86_64", 2, 8, 3, 10),
		hardware("m6g.large", "arm64", 2, 8, 3, 10),
		hardware("a1.large", "arm64", 2, 4, 3, 10),
		gpu(hardware("g5g.xlarge", "arm64", 4, 8, 4, 15), "NVIDIA", 1),
		gpu(hardware("g6f.large", "x86_64", 2, 8, 2, 10), "NVIDIA", 0),
		gpu(hardware("g4ad.xlarge", "x86_64", 4, 16, 2, 4), "AMD", 1),
	}}
}

// rig is a class with everything that TemplateSpecs needs.
type rig struct {
	class   amis.NodeClass
	cluster amis.Cluster
	images  []amis.Image
	types   map[string]*instancetypes.InstanceType
}

func newRig(t testing.TB, class amis.NodeClass) *rig {
	t.Helper()
	class.Name = "default"
	r := &rig{class: class, cluster: testCluster()}
	var err error
	r.images, err = amis.AssumedImages(&class, "")
	require.NoError(t, err)
	r.resolve(t, testCatalog())
	return r
}

func (r *rig) resolve(t testing.TB, catalog *instancetypes.Catalog) {
	t.Helper()
	types, err := r.class.InstanceTypes(catalog, r.cluster, r.images, instancetypes.Settings{})
	require.NoError(t, err)
	r.types = map[string]*instancetypes.InstanceType{}
	for i := range types {
		r.types[types[i].Name] = &types[i]
	}
}

func (r *rig) request(names ...string) amis.Request {
	request := amis.Request{NodeClass: r.class.Name}
	for _, name := range names {
		request.Alternatives = append(request.Alternatives, instancetypes.Alternative{InstanceType: r.types[name], Offerings: r.types[name].Offerings})
	}
	return request
}

func (r *rig) try(request amis.Request) ([]amis.TemplateSpec, error) {
	return r.class.TemplateSpecs(r.cluster, r.images, request)
}

func (r *rig) specs(t testing.TB, request amis.Request) []amis.TemplateSpec {
	t.Helper()
	specs, err := r.try(request)
	require.NoError(t, err)
	return specs
}

// userData is that of an m5.large with labels and taints of each kind.
func (r *rig) userData(t testing.TB) string {
	t.Helper()
	request := r.request("m5.large")
	request.Labels = map[string]string{"team": "web", "example.com/empty": "", "node-role.kubernetes.io/worker": ""}
	request.Taints = []corev1.Taint{
		{Key: "spot", Effect: corev1.TaintEffectNoExecute},
		{Key: "example.com/for", Value: "true", Effect: corev1.TaintEffectNoSchedule},
	}
	return r.specs(t, request)[0].UserData
}

func typeNames(specs []amis.TemplateSpec) [][]string {
	names := make([][]string, len(specs))
	for i, spec := range specs {
		for _, alternative := range spec.Alternatives {
			names[i] = append(names[i], alternative.InstanceType.Name)
		}
	}
	return names
}

func resources(pairs ...string) corev1.ResourceList {
	list := corev1.ResourceList{}
	for i := 0; i < len(pairs); i += 2 {
		list[corev1.ResourceName(pairs[i])] = resource.MustParse(pairs[i+1])
	}
	return list
}

type part struct{ mediaType, body string }

// readMIME uses the standard library's strict reader, as nodeadm does.
func readMIME(t testing.TB, document string) []part {
	t.Helper()
	message, err := mail.ReadMessage(strings.NewReader(document))
	require.NoError(t, err)
	mediaType, parameters, err := mime.ParseMediaType(message.Header.Get("Content-Type"))
	require.NoError(t, err)
	require.Equal(t, "multipart/mixed", mediaType)
	var parts []part
	reader := multipart.NewReader(message.Body, parameters["boundary"])
	for {
		next, err := reader.NextRawPart()
		if errors.Is(err, io.EOF) {
			return parts
		}
		require.NoError(t, err)
		body, err := io.ReadAll(next)
		require.NoError(t, err)
		if next.Header.Get("Content-Transfer-Encoding") == "base64" {
			if decoded, err := base64.StdEncoding.DecodeString(string(body)); err == nil {
				body = decoded
			}
		}
		if mediaType = next.Header.Get("Content-Type"); mediaType != "" {
			mediaType, _, err = mime.ParseMediaType(mediaType)
			require.NoError(t, err)
		}
		parts = append(parts, part{mediaType, string(body)})
	}
}

func lastPart(t testing.TB, document string) string {
	t.Helper()
	parts := readMIME(t, document)
	return parts[len(parts)-1].body
}
