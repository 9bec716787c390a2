// Package windows_test has PowerShell itself read the user data of Windows nodes.
package windows_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/amis"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/integration/harness"
)

const awkward = "it's \"q\" $(New-Item ran) `n $env:HOME ; & | # \r\n‘’‚‛“” Ñ 🙂 </powershell><persist>true</persist>"

// standIn takes the place of the image's script, and prints what it was given.
const standIn = `[CmdletBinding()]
param([string]$EKSClusterName, [string]$APIServerEndpoint, [string]$Base64ClusterCA,
      [string]$ServiceCIDR, [string]$DNSClusterIP, [string]$KubeletExtraArgs)
$PSBoundParameters['Earlier'] = "$global:earlier"
$PSBoundParameters | ConvertTo-Json -EscapeHandling EscapeNonAscii
`

// driver parses the user data, and runs it if that finds no fault.
const driver = `$ErrorActionPreference = 'Stop'
$faults = $null
[void][System.Management.Automation.Language.Parser]::ParseFile("$PWD/userdata.ps1", [ref]$null, [ref]$faults)
if ($faults) { throw "syntax: $faults" }
& ./userdata.ps1
`

func TestPowerShellReadsBackEveryValue(t *testing.T) {
	for name, own := range map[string]string{
		"bare":      "$global:earlier = 'ran' # with no line break",
		"continued": "$global:earlier = Write-Output 'ran' `",
		"tagged":    "<powershell>\r\n$global:earlier = @'\r\nran\r\n'@\r\n</powershell>\r\n<persist>false</persist>",
	} {
		t.Run(name, func(t *testing.T) {
			out, err := run(t, userData(t, own))
			require.NoError(t, err, out)
			var got map[string]string
			require.NoError(t, json.Unmarshal([]byte(out), &got), out)
			assert.Equal(t, map[string]string{
				"Earlier":           "ran",
				"EKSClusterName":    awkward,
				"APIServerEndpoint": "https://api.example.com/'$(New-Item ran)",
				"Base64ClusterCA":   "Y2E=",
				"ServiceCIDR":       "10.200.0.0/16",
				"DNSClusterIP":      "10.200.0.10",
				"KubeletExtraArgs":  "--node-labels=team=web --register-with-taints=os=windows:NoSchedule --max-pods=110 --eviction-hard=memory.available<5%",
			}, got)
		})
	}
}

func TestPowerShellNoticesBrokenQuoting(t *testing.T) {
	out, err := run(t, userData(t, "Write-Output 'never closed"))
	require.Error(t, err)
	assert.Contains(t, out, "syntax:")
}

func userData(t *testing.T, own string) string {
	t.Helper()
	class := amis.NodeClass{Name: "windows", Family: amis.Windows2022, UserData: own}
	cluster := amis.Cluster{Name: awkward, Endpoint: "https://api.example.com/'$(New-Item ran)", CertificateAuthority: "Y2E=", ServiceCIDR: "10.200.0.0/16"}
	specs, err := class.TemplateSpecs(cluster, []amis.Image{{ID: "ami-1", Architecture: instancetypes.AMD64}}, amis.Request{
		Labels: map[string]string{"team": "web"},
		Taints: []corev1.Taint{{Key: "os", Value: "windows", Effect: corev1.TaintEffectNoSchedule}},
		Alternatives: []instancetypes.Alternative{{
			InstanceType: &instancetypes.InstanceType{
				Name:    "m5.large",
				Labels:  map[string]string{corev1.LabelArchStable: "amd64"},
				Kubelet: instancetypes.Kubelet{MaxPods: 110, EvictionHard: map[string]string{"memory.available": "5%"}},
			},
			Offerings: []instancetypes.Offering{{Zone: "us-east-1a", CapacityType: instancetypes.OnDemand}},
		}},
	})
	require.NoError(t, err)
	return specs[0].UserData
}

// run cuts out the script at the first closing tag, and runs it in an empty folder.
func run(t *testing.T, userData string) (string, error) {
	t.Helper()
	pwsh, dir := harness.Binary(t, "pwsh"), t.TempDir()
	script := regexp.MustCompile(`(?s)^<powershell>(.*?)</powershell>`).FindStringSubmatch(userData)
	require.NotNil(t, script)
	require.NoError(t, os.MkdirAll(filepath.Join(dir, "Amazon", "EKS"), 0o700))
	for name, text := range map[string]string{"Amazon/EKS/Start-EKSBootstrap.ps1": standIn, "userdata.ps1": script[1], "driver.ps1": driver} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	cmd := exec.CommandContext(t.Context(), pwsh, "-NoProfile", "-NonInteractive", "-File", "driver.ps1")
	cmd.Dir = dir
	cmd.Env = append(os.Environ(), "ProgramFiles="+dir, "HOME="+dir, "POWERSHELL_TELEMETRY_OPTOUT=1", "POWERSHELL_UPDATECHECK=Off")
	out, err := cmd.CombinedOutput()
	assert.NoFileExists(t, filepath.Join(dir, "ran"))
	return string(out), err
}
