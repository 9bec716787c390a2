package userdata_test

import (
	"encoding/base64"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/fake/internal/userdata"
)

const mimeHeader = "MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=b\n\n"

func nodeConfigs(specs ...string) string {
	text := mimeHeader
	for _, spec := range specs {
		text += "--b\nContent-Type: application/node.eks.aws\nContent-Transfer-Encoding: base64\n\n" +
			base64.StdEncoding.EncodeToString([]byte("spec: "+spec)) + "\n"
	}
	return text + "--b--\n"
}

func formats() map[string]string {
	const flags = "--node-labels=a=b,c= --register-with-taints=t=v:NoSchedule --max-pods=12 --pods-per-core 3 " +
		"--kube-reserved=cpu=80m,memory=1Gi --system-reserved=cpu=1 --eviction-hard=memory.available<5%"
	return map[string]string{
		"script": "#!/bin/bash\nbootstrap.sh --max-pods=$N --local-disks 'raid0' --kubelet-extra-args '" + flags + "'",
		"NodeConfigs": nodeConfigs(
			`{kubelet: {flags: ["--node-labels=a=old,c=", "--max-pods=12"], config: {kubeReserved: {cpu: 10m, memory: 1Gi}, registerWithTaints: [{key: old}]}}}`,
			`{instance: {localStorage: {strategy: RAID0}}, kubelet: {flags: ["--node-labels=a=b"], config: {maxPods: 99, kubeReserved: {cpu: 80m},
			  systemReserved: {cpu: "1"}, evictionHard: {memory.available: 5%}, registerWithTaints: [{key: t, value: v, effect: NoSchedule}]}}}`),
		"TOML": `[settings.kubernetes]
max-pods = 12
node-labels = {a = "b", c = ""}
node-taints = {t = ["v:NoSchedule"]}
kube-reserved = {cpu = "80m", memory = "1Gi"}
system-reserved = {cpu = "1"}
eviction-hard = {"memory.available" = "5%"}
[settings.bootstrap-commands.disks]
commands = [["apiclient", "ephemeral-storage", "init"]]`,
	}
}

func TestEveryFormatSaysTheSame(t *testing.T) {
	for name, text := range formats() {
		node, err := userdata.Read(text)
		require.NoError(t, err, name)
		assert.Equal(t, map[string]string{"a": "b", "c": ""}, node.Labels, name)
		assert.Equal(t, []corev1.Taint{{Key: "t", Value: "v", Effect: "NoSchedule"}}, node.Taints, name)
		assert.Equal(t, 12, node.Kubelet.MaxPods, name)
		assert.Equal(t, "80m 1Gi 1", node.Kubelet.KubeReserved.Cpu().String()+" "+node.Kubelet.KubeReserved.Memory().String()+" "+node.Kubelet.SystemReserved.Cpu().String(), name)
		assert.Equal(t, map[string]string{"memory.available": "5%"}, node.Kubelet.EvictionHard, name)
		assert.True(t, node.RAID0, name)
		assert.Equal(t, name == "TOML", node.Bottlerocket, name)
	}
}

func TestTextThatCannotBoot(t *testing.T) {
	for text, want := range map[string]string{
		"--kube-reserved=cpu=1e-999999999":  "out of range",
		"--max-pods=many":                   "--max-pods",
		"--kube-reserved=cpu=lots":          `reserved cpu "lots"`,
		"--node-labels=kubernetes.io/role=": "kubernetes.io/role",
		"[settings.kubernetes]\nmax-pods":   "toml",
		mimeHeader + "no parts":             "EOF",
		"Content-Type: ;\n\n":               "mime",
		nodeConfigs("[]"):                   "NodeConfig",
	} {
		_, err := userdata.Read(text)
		require.ErrorContains(t, err, want)
	}
}

func FuzzRead(f *testing.F) {
	for _, text := range formats() {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		node, err := userdata.Read(text)
		assert.Equal(t, err != nil, node.Labels == nil)
	})
}
