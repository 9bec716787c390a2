package amis_test

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/fleetpack/fleetpack/amis"
	"github.com/fleetpack/fleetpack/instancetypes"
)

const (
	shellType      = "text/x-shellscript"
	nodeConfigType = "application/node.eks.aws"
	nodeConfigHead = "apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\n"
)

func everyKubeletSetting() instancetypes.Kubelet {
	return instancetypes.Kubelet{
		MaxPods: 40, PodsPerCore: 10,
		KubeReserved:              resources("cpu", "100m"),
		SystemReserved:            resources("memory", "200Mi"),
		EvictionHard:              map[string]string{"memory.available": "5%"},
		EvictionSoft:              map[string]string{"memory.available": "500Mi"},
		EvictionSoftGracePeriod:   map[string]time.Duration{"memory.available": 90 * time.Second},
		EvictionMaxPodGracePeriod: new(60), ImageGCHighThresholdPercent: new(70), ImageGCLowThresholdPercent: new(0),
		CPUCFSQuota: new(false), ClusterDNS: []string{"10.0.0.2", "10.0.0.3"},
	}
}

// runBootstrap runs our script under bash, and returns the arguments that reached
// a stand-in for the image's bootstrap script.
func runBootstrap(t *testing.T, userData string) []string {
	t.Helper()
	bash, err := exec.LookPath("bash")
	if err != nil {
		t.Skip("needs bash")
	}
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "bootstrap.sh"), []byte(`printf '%s\0' "$@"`), 0o600))
	cmd := exec.CommandContext(t.Context(), bash, "-c", strings.Replace(lastPart(t, userData), "/etc/eks/bootstrap.sh", "bash bootstrap.sh", 1))
	cmd.Dir = dir
	out, err := cmd.Output()
	require.NoError(t, err)
	assert.NoFileExists(t, filepath.Join(dir, "ran"))
	return strings.Split(strings.TrimSuffix(string(out), "\x00"), "\x00")
}

func TestAL2ArgumentsSurviveBash(t *testing.T) {
	r := newRig(t, amis.NodeClass{Family: amis.AL2, Kubelet: everyKubeletSetting(), InstanceStore: amis.InstanceStoreRAID0})
	r.cluster.Name, r.cluster.Endpoint, r.cluster.ServiceCIDR = awkward, "https://"+awkward, "fd00:1::/108"
	assert.Equal(t, []string{
		awkward, "--apiserver-endpoint", "https://" + awkward, "--b64-cluster-ca", "Y2E=", "--dns-cluster-ip", "10.0.0.2",
		"--ip-family", "ipv6", "--service-ipv6-cidr", "fd00:1::/108", "--use-max-pods", "false", "--local-disks", "raid0",
		"--kubelet-extra-args", "--node-labels=example.com/empty=,team=web --register-with-taints=example.com/for=true:NoSchedule,spot:NoExecute" +
			" --max-pods=20 --pods-per-core=10 --kube-reserved=cpu=100m,ephemeral-storage=1Gi,memory=574Mi --system-reserved=memory=200Mi" +
			" --eviction-hard=memory.available<5%,nodefs.available<10%,nodefs.inodesFree<5% --eviction-soft=memory.available<500Mi" +
			" --eviction-soft-grace-period=memory.available=1m30s --eviction-max-pod-grace-period=60" +
			" --image-gc-high-threshold=70 --image-gc-low-threshold=0 --cpu-cfs-quota=false --cluster-dns=10.0.0.2,10.0.0.3",
	}, runBootstrap(t, r.userData(t)))
}

func TestDNSAddressFollowsTheServiceRange(t *testing.T) {
	for services, address := range map[string]string{"172.20.0.0/16": "172.20.0.10", "10.0.5.7/24": "10.0.5.10", "fd00:1::/108": "fd00:1::a"} {
		r := newRig(t, amis.NodeClass{Family: amis.AL2})
		r.cluster.ServiceCIDR = services
		assert.Equal(t, []string{"--dns-cluster-ip", address}, runBootstrap(t, r.userData(t))[5:7])
	}
}

func TestAL2023NodeConfig(t *testing.T) {
	r := newRig(t, amis.NodeClass{Kubelet: everyKubeletSetting(), InstanceStore: amis.InstanceStoreRAID0})
	r.cluster.Name = awkward
	assert.YAMLEq(t, nodeConfigHead+fmt.Sprintf(`
spec:
  cluster: {name: %q, apiServerEndpoint: "https://api.example.com", certificateAuthority: Y2E=, cidr: 10.100.0.0/16}
  instance: {localStorage: {strategy: RAID0}}
  kubelet:
    flags: ["--node-labels=example.com/empty=,team=web"]
    config:
      maxPods: 20
      podsPerCore: 10
      kubeReserved: {cpu: 100m, memory: 574Mi, ephemeral-storage: 1Gi}
      systemReserved: {memory: 200Mi}
      evictionHard: {memory.available: 5%%, nodefs.available: 10%%, nodefs.inodesFree: 5%%}
      evictionSoft: {memory.available: 500Mi}
      evictionSoftGracePeriod: {memory.available: 1m30s}
      evictionMaxPodGracePeriod: 60
      imageGCHighThresholdPercent: 70
      imageGCLowThresholdPercent: 0
      cpuCFSQuota: false
      clusterDNS: [10.0.0.2, 10.0.0.3]
      registerWithTaints:
      - {key: example.com/for, value: "true", effect: NoSchedule}
      - {key: spot, effect: NoExecute}
`, awkward), lastPart(t, r.userData(t)))
}

func gzipped(t testing.TB, text string) string {
	var buffer bytes.Buffer
	writer := gzip.NewWriter(&buffer)
	_, err := writer.Write([]byte(text))
	require.NoError(t, err)
	require.NoError(t, writer.Close())
	return base64.StdEncoding.EncodeToString(buffer.Bytes())
}

const (
	mixed  = "Content-Type: multipart/mixed; boundary=B\n\n"
	script = "#!/bin/bash\necho hi\n"
	shell  = "Content-Type: text/x-shellscript\n\n" + script
)

func mergeCases(t testing.TB) map[string]struct {
	text string
	want []part
} {
	one, second := []part{{shellType, script}}, nodeConfigHead+"spec: {featureGates: {A: true}}\n"
	crlf := strings.NewReplacer("\n", "\r\n").Replace
	zipped := gzipped(t, second)
	return map[string]struct {
		text string
		want []part
	}{
		"nothing":             {" \n", []part{}},
		"script":              {"\ufeff\n" + script, one},
		"no interpreter":      {"echo hi\n", one},
		"awkward script":      {"#!/bin/sh\n" + awkward, []part{{shellType, "#!/bin/sh\n" + awkward}}},
		"our boundary":        {"#!/bin/sh\n--//\n--//--\n", []part{{shellType, "#!/bin/sh\n--//\n--//--\n"}}},
		"cloud-config":        {"#cloud-config\nruncmd: [ls]", []part{{"text/cloud-config", "#cloud-config\nruncmd: [ls]"}}},
		"version first":       {"MIME-Version: 1.0\n" + mixed + "--B\n" + shell + "\n--B--\n", one},
		"type first, folded":  {"content-type: multipart/mixed;\n boundary=\"B\"\nMIME-Version: 1.0\n\nA preamble.\n--B \n" + shell + "\n--B--", one},
		"unquoted slashes":    {"Content-Type: multipart/mixed; boundary=//\n\n--//\n" + shell + "\n--//--", one},
		"ends on a boundary":  {mixed + "--B\n" + shell + "\n--B\n", one},
		"never closed":        {mixed + "--B\n" + shell, one},
		"no empty line":       {mixed + "--B\nContent-Type: text/x-shellscript\n" + script, one},
		"single part":         {shell, one},
		"CRLF":                {crlf(mixed + "--B\n" + shell + "\n--B--\n"), []part{{shellType, crlf(script)}}},
		"longer boundary":     {mixed + "--B\n" + shell + "--Bee\n--B--", []part{{shellType, script + "--Bee"}}},
		"no part headers":     {mixed + "--B\n\n" + script + "\n--B--", []part{{"", script}}},
		"encoded part":        {mixed + "--B\nContent-Transfer-Encoding: base64\nContent-Type: text/x-shellscript\n\n" + base64.StdEncoding.EncodeToString([]byte(script)), one},
		"NodeConfig":          {"# mine\n" + second, []part{{nodeConfigType, "# mine\n" + second}}},
		"NodeConfig as JSON":  {`{"apiVersion":"node.eks.aws/v1alpha1","kind":"NodeConfig"}`, []part{{nodeConfigType, `{"apiVersion":"node.eks.aws/v1alpha1","kind":"NodeConfig"}`}}},
		"zipped NodeConfig":   {"Content-Type: " + nodeConfigType + "\n\n" + zipped, []part{{nodeConfigType, zipped}}},
		"several NodeConfigs": {nodeConfigHead + "---\n# empty\n---\n" + second, []part{{nodeConfigType, nodeConfigHead}, {nodeConfigType, second}}},
		"nested": {
			mixed + "--B\nContent-Type: multipart/mixed; boundary=C\n\n--C\nContent-Type: " + nodeConfigType + "\n\n" + nodeConfigHead + "---\n" + second + "--C--\n--B\n" + shell + "\n--B--",
			[]part{{nodeConfigType, nodeConfigHead}, {nodeConfigType, second}, {shellType, script}},
		},
	}
}

func TestTheUsersPartsComeFirstAndWhole(t *testing.T) {
	for name, c := range mergeCases(t) {
		t.Run(name, func(t *testing.T) {
			parts := readMIME(t, newRig(t, amis.NodeClass{UserData: c.text}).userData(t))
			assert.Equal(t, c.want, parts[:len(parts)-1])
			assert.Equal(t, nodeConfigType, parts[len(parts)-1].mediaType)
			if !strings.Contains(c.text, "node.eks.aws") {
				parts = readMIME(t, newRig(t, amis.NodeClass{Family: amis.AL2, UserData: c.text}).userData(t))
				assert.Equal(t, c.want, parts[:len(parts)-1])
				assert.Equal(t, shellType, parts[len(parts)-1].mediaType)
			}
		})
	}
}

func TestPartsKeepTheirHeaders(t *testing.T) {
	const headers = "Content-Type: text/cloud-config\nMerge-Type: list(append)\nContent-Disposition: attachment; filename=\"a.txt\"\n\n"
	assert.Contains(t, newRig(t, amis.NodeClass{UserData: mixed + "--B\n" + headers + "a: b"}).userData(t), headers)
}

func TestNodeConfigSettingsReachThePlan(t *testing.T) {
	r := newRig(t, amis.NodeClass{
		Kubelet: instancetypes.Kubelet{SystemReserved: resources("cpu", "30m")},
		UserData: nodeConfigHead + `spec:
  instance: {localStorage: {strategy: RAID0}}
  kubelet:
    config:
      maxPods: 50
      clusterDNS: [10.0.0.53]
      systemReserved: {cpu: 1, memory: 1Gi}
      registerWithTaints: [{key: cni, effect: NoExecute}, {key: spot, value: old, effect: NoExecute}]
    flags: ["--max-pods 12 --v=2", --system-reserved="cpu=2", "--register-with-taints=a=b:NoSchedule,c:NoSchedule"]
`,
	})
	allocatable := r.types["m5.large"].Allocatable
	assert.EqualValues(t, 12, allocatable.Pods().Value(), "a flag beats the file")
	assert.EqualValues(t, 1900, allocatable.Cpu().MilliValue(), "the class beats both")
	assert.EqualValues(t, (6903-1024)<<20, allocatable.Memory().Value())
	assert.EqualValues(t, 125_000_000_000, r.types["g4dn.xlarge"].Capacity.StorageEphemeral().Value())

	var ours struct {
		Spec struct {
			Kubelet struct {
				Flags  []string
				Config struct {
					ClusterDNS         []string
					RegisterWithTaints []struct{ Key string }
				}
			}
		}
	}
	require.NoError(t, yaml.Unmarshal([]byte(lastPart(t, r.userData(t))), &ours))
	assert.Equal(t, []string{
		"--node-labels=example.com/empty=,team=web",
		"--register-with-taints=a=b:NoSchedule,c:NoSchedule,cni:NoExecute,example.com/for=true:NoSchedule,spot:NoExecute",
		"--max-pods=12", "--system-reserved=cpu=30m,memory=1Gi",
	}, ours.Spec.Kubelet.Flags)
	assert.Len(t, ours.Spec.Kubelet.Config.RegisterWithTaints, 5)
	assert.Empty(t, ours.Spec.Kubelet.Config.ClusterDNS, "the user's address stays")
}
