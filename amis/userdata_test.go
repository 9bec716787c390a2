package amis_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/pelletier/go-toml/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fleetpack/fleetpack/amis"
	"github.com/fleetpack/fleetpack/instancetypes"
)

func readTOML(t testing.TB, text string) map[string]any {
	t.Helper()
	document := map[string]any{}
	require.NoError(t, toml.Unmarshal([]byte(text), &document), text)
	return document
}

const ownTOML = `
[settings.kernel.sysctl]
"vm.min_free_kbytes" = "540672"
[[settings.container-registry.mirrors]]
registry = "*"
[settings.bootstrap-commands.000-instance-store]
commands = [["true"]]
`

func TestBottlerocketMergesByKey(t *testing.T) {
	r := newRig(t, amis.NodeClass{Family: amis.Bottlerocket, Kubelet: everyKubeletSetting(), InstanceStore: amis.InstanceStoreRAID0, UserData: ownTOML + `
[settings.kubernetes]
cluster-name = "other"
kube-api-qps = 30
node-labels = {mine = "yes", team = "old"}
node-taints = {spot = ["a:NoSchedule", "old:NoExecute"], early = "true:NoSchedule"}
system-reserved = {cpu = "10m"}
`})
	r.cluster.Name = awkward
	assert.Equal(t, readTOML(t, ownTOML+fmt.Sprintf(`
[settings.bootstrap-commands.000-instance-store-0]
mode = "always"
essential = true
commands = [["apiclient", "ephemeral-storage", "init"], ["apiclient", "ephemeral-storage", "bind", "--dirs", "/var/lib/containerd", "/var/lib/kubelet", "/var/log/pods"]]
[settings.kubernetes]
cluster-name = %q
api-server = "https://api.example.com"
cluster-certificate = "Y2E="
cluster-dns-ip = ["10.0.0.2", "10.0.0.3"]
kube-api-qps = 30
max-pods = 20
cpu-cfs-quota-enforced = false
eviction-max-pod-grace-period = 60
image-gc-high-threshold-percent = "70"
image-gc-low-threshold-percent = "0"
node-labels = {mine = "yes", team = "web", "example.com/empty" = ""}
node-taints = {spot = [":NoExecute", "a:NoSchedule"], early = ["true:NoSchedule"], "example.com/for" = ["true:NoSchedule"]}
kube-reserved = {cpu = "100m", memory = "475Mi", ephemeral-storage = "1Gi"}
system-reserved = {cpu = "10m", memory = "200Mi"}
eviction-hard = {"memory.available" = "5%%", "nodefs.available" = "10%%", "nodefs.inodesFree" = "5%%"}
eviction-soft = {"memory.available" = "500Mi"}
eviction-soft-grace-period = {"memory.available" = "1m30s"}
`, awkward)), readTOML(t, r.userData(t)))
	assert.EqualValues(t, 1890, r.types["m5.large"].Allocatable.Cpu().MilliValue(), "the user's reservation is in the plan")
}

func TestBottlerocketDefaultsGiveWay(t *testing.T) {
	assert.Contains(t, newRig(t, amis.NodeClass{Family: amis.Bottlerocket}).userData(t), "cluster-dns-ip = '10.100.0.10'")

	r := newRig(t, amis.NodeClass{
		Images: []amis.ImageSelector{{Alias: "bottlerocket@v1.46.0"}}, InstanceStore: amis.InstanceStoreRAID0,
		UserData: "settings.kubernetes = {max-pods = 77, cluster-dns-ip = '10.0.0.53'}",
	})
	userData := r.userData(t)
	assert.Contains(t, userData, "cluster-dns-ip = '10.0.0.53'")
	assert.Contains(t, userData, "max-pods = 77")
	assert.Contains(t, userData, "'bind']")
	assert.EqualValues(t, 77, r.types["m5.large"].Allocatable.Pods().Value())
}

func TestWindowsUserData(t *testing.T) {
	const bootstrap = `& "$env:ProgramFiles\Amazon\EKS\Start-EKSBootstrap.ps1" -EKSClusterName 'ci' -APIServerEndpoint 'https://api.example.com'` +
		` -Base64ClusterCA 'Y2E=' -ServiceCIDR '10.100.0.0/16' -DNSClusterIP '10.100.0.10' -KubeletExtraArgs '--node-labels=example.com/empty=,team=web` +
		` --register-with-taints=example.com/for=true:NoSchedule,spot:NoExecute --max-pods=110 --kube-reserved=cpu=70m,ephemeral-storage=1Gi,memory=1465Mi` +
		` --eviction-hard=memory.available<500Mi,nodefs.available<10%' 3>&1 4>&1 5>&1 6>&1` + "\n</powershell>\n"
	for text, want := range map[string]string{
		"":                 "<powershell>\n" + bootstrap,
		"<# a #> echo 1 `": "<powershell>\n<# a #> echo 1 `\n\n" + bootstrap,
		" <PowerShell>echo 1</powershell>\n<persist>true</persist><powershell>echo 2</powershell><script>dir</script>": "<powershell>\necho 1\n\necho 2\n\n" +
			bootstrap + "<persist>true</persist>\n<script>dir</script>\n",
	} {
		assert.Equal(t, want, newRig(t, amis.NodeClass{Family: amis.Windows2022, UserData: text}).userData(t))
	}

	r := newRig(t, amis.NodeClass{Family: amis.Windows2022})
	r.cluster.Name = "it's $(x)’</powershell>\n"
	assert.Contains(t, r.userData(t), `-EKSClusterName ('it''s $(x)'+[char]8217+''+[char]60+'/powershell>'+[char]10+'') -API`)
}

func TestCustomUserDataIsUntouched(t *testing.T) {
	text := "\x1f\x8b\x00" + awkward
	r := newRig(t, amis.NodeClass{Family: amis.Custom, Images: []amis.ImageSelector{{ID: "ami-1"}}, UserData: text})
	r.cluster = amis.Cluster{}
	specs := r.specs(t, r.request("m5.large", "m5.2xlarge", "g4dn.xlarge"))
	require.Len(t, specs, 1, "constant text lets all sizes share a template")
	assert.Equal(t, text, specs[0].UserData)
	assert.Empty(t, specs[0].Disks)
}

func TestUserDataFor(t *testing.T) {
	r := newRig(t, amis.NodeClass{
		Family: amis.Custom, Images: []amis.ImageSelector{{Alias: "al2023@latest"}}, Kubelet: everyKubeletSetting(),
		UserDataFor: func(b amis.Bootstrap) (string, error) {
			text := fmt.Sprintln(b.Cluster.Name, b.Architecture, b.Labels, b.Taints[0].Key, b.Kubelet.MaxPods, b.Kubelet.EvictionHard["memory.available"], *b.Kubelet.CPUCFSQuota)
			b.Kubelet.EvictionHard["memory.available"], *b.Kubelet.CPUCFSQuota = "1Gi", true
			return text, nil
		},
	})
	for range 2 {
		assert.Equal(t, "ci amd64 map[example.com/empty: team:web] example.com/for 20 5% false\n", r.userData(t))
	}

	returning := func(text string, err error) *rig {
		return newRig(t, amis.NodeClass{UserDataFor: func(amis.Bootstrap) (string, error) { return text, err }})
	}
	assert.Equal(t, part{shellType, script}, readMIME(t, returning(script, nil).userData(t))[0])

	for want, r := range map[string]*rig{
		"broken": returning("", errors.New("broken")),
		"amounts to --system-reserved=cpu=1, which the plan did not assume": returning(nodeConfigHead+"spec: {kubelet: {config: {systemReserved: {cpu: '1'}}}}", nil),
		"puts pods on local disks":  returning(nodeConfigHead+"spec: {instance: {localStorage: {strategy: RAID0}}}", nil),
		"is for Bottlerocket":       returning("[settings]", nil),
		"user data is over EC2's l": returning(script+strings.Repeat("#", 16384), nil),
	} {
		_, err := r.try(r.request("m5.large"))
		require.ErrorContains(t, err, `node class "default": m5.large: UserDataFor: `+want)
	}
}

func TestUserDataLimit(t *testing.T) {
	custom := amis.NodeClass{Name: "a", Family: amis.Custom, Images: []amis.ImageSelector{{ID: "ami-1"}}, UserData: strings.Repeat("x", 16384)}
	require.NoError(t, custom.Validate())
	custom.UserData += "x"
	require.ErrorIs(t, custom.Validate(), amis.ErrUserDataTooLarge)
	custom.UserData = strings.Repeat("x", 1<<20)
	require.ErrorIs(t, custom.Validate(), amis.ErrUserDataTooLarge)

	for family, text := range map[amis.Family]string{amis.AL2: "%s", amis.AL2023: "%s", amis.Bottlerocket: "settings.motd = '%s'", amis.Windows2019: "%s"} {
		r := newRig(t, amis.NodeClass{Family: family, UserData: fmt.Sprintf(text, strings.Repeat("x", 15500))})
		r.cluster.CertificateAuthority = strings.Repeat("Y2Fj", 375)
		_, err := r.try(r.request("m5.large"))
		require.ErrorIs(t, err, amis.ErrUserDataTooLarge, "%s fits only without the cluster's certificate", family)
	}
}

func badUserData(t testing.TB) map[amis.Family]map[string]string {
	deep := shell
	for i := range 10 {
		deep = fmt.Sprintf("Content-Type: multipart/mixed; boundary=b%d\n\n--b%d\n%s", i, i, deep)
	}
	kubelet := func(text string) string { return nodeConfigHead + "spec: {kubelet: {" + text + "}}" }
	const section = "[settings.kubernetes]\n"
	return map[amis.Family]map[string]string{
		amis.AL2: {nodeConfigHead: "a NodeConfig needs AL2023", "\x1f\x8b": "is not UTF-8 text"},
		amis.AL2023: {
			"MIME-Version: 1.0\n\n" + script:          "no Content-Type",
			"Content-Type: multipart/mixed\n\n":       "has no boundary",
			"Content-Type: a/b; c\n\n":                `Content-Type "a/b; c"`,
			"X: \x01\n" + shell:                       "control character",
			mixed + "--C\n" + shell:                   `no line is the MIME boundary "--B"`,
			mixed + "--C\n" + shell + "--B--":         "a part comes before the first MIME boundary",
			mixed + "--B\n" + shell + "--B--\nreboot": "text follows the closing MIME boundary",
			deep:                                           "nested more than 8 deep",
			"runcmd: [ls]":                                 "starts with #cloud-config",
			nodeConfigHead + "spec: [":                     "part 1: NodeConfig: error converting YAML",
			nodeConfigHead + "--- a":                       "document separator",
			kubelet("maxPodsExpression: 2*ips"):            "cannot follow maxPodsExpression",
			kubelet("config: {maxPods: -1}"):               "maxPods",
			kubelet("config: {kubeReserved: {cpu: lots}}"): `kubeReserved: "cpu": "lots" is not a quantity`,
			kubelet("config: {systemReserved: {cpu: '1e99999'}}"):                               "is not a quantity",
			kubelet("flags: [--pods-per-core=many]"):                                            "kubelet flag --pods-per-core",
			kubelet("flags: [--kube-reserved=cpu]"):                                             "kubelet flag --kube-reserved",
			kubelet("flags: [--eviction-hard=memory.available]"):                                "neither a quantity nor a percentage",
			kubelet("flags: [--register-with-taints=a]"):                                        `taint "a": unknown effect`,
			"Content-Type: " + nodeConfigType + "\n\n" + gzipped(t, strings.Repeat("#", 1<<18)): "unpacks to more than",
		},
		amis.Bottlerocket: {
			script:                               "Bottlerocket takes: line 2",
			strings.Repeat("a.", 1000) + "a = 1": "nested more than 32 deep",
			"settings = 1":                       "settings: must be a table",
			section + "max-pods = '1'":           "max-pods: must be a whole number",
			section + "eviction-hard.memory.available = '1Gi'": "a key with a dot needs quotes",
			section + "kube-reserved.cpu = 'lots'":             `kube-reserved: "cpu"`,
			section + "node-taints.a = [1]":                    `node-taints: "a" must be a list`,
			section + "node-taints.a = ['b']":                  "unknown effect",
		},
		amis.Windows2022: {
			script:                              "must be PowerShell",
			"version: 1.0\ntasks: []":           "must be PowerShell",
			"<powershell>echo 1":                "<powershell> is never closed",
			"<powershell>a</powershell> reboot": `"reboot" is outside <powershell>`,
			"echo '</powershell>'":              "where EC2Launch would cut it",
		},
	}
}

func TestUserDataThatCannotBeMergedIsAnError(t *testing.T) {
	for family, cases := range badUserData(t) {
		for text, want := range cases {
			err := (&amis.NodeClass{Name: "web", Family: family, UserData: text}).Validate()
			require.ErrorContains(t, err, `node class "web": UserData: `, text)
			require.ErrorContains(t, err, want, text)
		}
	}
}

func TestDeferredLabels(t *testing.T) {
	labels := map[string]string{"team": "web", "node-role.kubernetes.io/worker": ""}
	managed := amis.NodeClass{}
	assert.True(t, managed.RegistersLabelsAndTaints())
	assert.Equal(t, map[string]string{"node-role.kubernetes.io/worker": ""}, managed.DeferredLabels(labels))
	for _, class := range []amis.NodeClass{
		{Family: amis.Custom},
		{LaunchTemplates: []amis.CustomTemplate{{Name: "mine", Architectures: []instancetypes.Architecture{instancetypes.AMD64}}}},
	} {
		assert.False(t, class.RegistersLabelsAndTaints())
		assert.Equal(t, labels, class.DeferredLabels(labels))
	}
}
