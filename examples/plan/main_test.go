package main

import (
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/samber/lo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
)

var update = flag.Bool("update", false, "rewrite the golden files")

func command(stdin string, args ...string) (status int, stdout, stderr string) {
	var out, errs strings.Builder
	status = run(args, strings.NewReader(stdin), &out, &errs, func(int64) {}, nil)
	return status, out.String(), errs.String()
}

// planned runs the command on its standard input, and reads its JSON.
func planned(t *testing.T, stdin string, args ...string) report {
	t.Helper()
	status, stdout, stderr := command(stdin, append(args, "-f", "-", "-o", "json")...)
	require.Zero(t, status, stderr)
	out := report{launch: new(launch)}
	require.NoError(t, json.Unmarshal([]byte(stdout), &out))
	return out
}

// smallCatalog saves three types at fixed prices, so that a new snapshot changes no test.
func smallCatalog(t *testing.T) string {
	t.Helper()
	prices := map[string]instancetypes.Price{"c6g.medium": 34_000, "m5.large": 96_000, "m5.2xlarge": 384_000}
	catalog, err := instancetypes.Snapshot("us-east-1")
	require.NoError(t, err)
	catalog.Hardware = slices.DeleteFunc(catalog.Hardware, func(h instancetypes.Hardware) bool { return prices[h.Name] == 0 })
	for i := range catalog.Hardware {
		h := &catalog.Hardware[i]
		h.Offerings = nil
		for _, zone := range []string{"us-east-1a", "us-east-1b", "us-east-1c"} {
			for _, system := range []instancetypes.OS{instancetypes.Linux, instancetypes.Windows} {
				h.Offerings = append(h.Offerings, instancetypes.Offering{Zone: zone, CapacityType: instancetypes.OnDemand, OS: system, Price: prices[h.Name]})
			}
		}
	}
	folder := t.TempDir()
	require.NoError(t, catalog.Save(folder))
	return folder
}

func class(spec string) string {
	return fmt.Sprintf("---\n{apiVersion: karpenter.k8s.aws/v1, kind: EC2NodeClass, metadata: {name: c}, spec: {%s}}\n", spec)
}

func pool(name, class, requirements string) string {
	return fmt.Sprintf("---\n{apiVersion: karpenter.sh/v1, kind: NodePool, metadata: {name: %s}, "+
		"spec: {template: {spec: {nodeClassRef: {name: %s}, requirements: [%s]}}}}\n", name, class, requirements)
}

const pod = "---\n{apiVersion: v1, kind: Pod, metadata: {name: a}, spec: {containers: [{name: main}]}}\n"

// The inputs have one right plan each, so tuning the packer does not change these files.
func TestGolden(t *testing.T) {
	catalog := smallCatalog(t)
	varying := regexp.MustCompile(`(planned in )[\d.µm]+s|(ami-)\w+|(Lower bound +).*|("(?:planSeconds|lowerBound)": )[\d.e-]+`)
	for golden, args := range map[string][]string{
		"two-arch.txt": {"-f", "testdata/two-arch.yaml", "--launch"},
		"cluster.txt":  {"-f", "testdata/cluster.yaml"},
		"cluster.json": {"-f", "testdata/cluster.yaml", "-o", "json"},
		"empty.json":   {"-f", "-", "-o", "json", "--launch"},
	} {
		t.Run(golden, func(t *testing.T) {
			status, stdout, stderr := command("", append(args, "--catalog", catalog)...)
			require.Zero(t, status, stderr)
			stdout, _, _ = strings.Cut(stdout, `  "Version"`) // The provider's tests hold the policy.
			got, name := varying.ReplaceAllString(stdout, "${1}${2}${3}${4}0"), filepath.Join("testdata", golden+".golden")
			if *update {
				require.NoError(t, os.WriteFile(name, []byte(got), 0o600))
			}
			want, err := os.ReadFile(name)
			require.NoError(t, err)
			assert.Equal(t, string(want), got)
		})
	}
}

func TestTheSampleIsPlannedAndLaunched(t *testing.T) {
	status, stdout, stderr := command("")
	require.Zero(t, status, stderr)
	assert.Empty(t, stderr)
	for _, want := range []string{"for 49 pods", "Lower bound", "shop/reindex-0", "too small", "Fleet 1:", "(arm64)", "(x86_64)", "Add --launch"} {
		assert.Contains(t, stdout, want)
	}
}

func TestEachTypeIsLaunchedWithTheImageOfItsArchitecture(t *testing.T) {
	out := planned(t, string(lo.Must(os.ReadFile("testdata/two-arch.yaml"))), "--launch", "--catalog", smallCatalog(t))
	templates := lo.KeyBy(out.LaunchTemplates, func(t *ec2.CreateLaunchTemplateInput) string { return *t.LaunchTemplateName })
	require.Len(t, out.Fleets, 2)
	mixed := lo.MaxBy(out.Fleets, func(a, b *ec2.CreateFleetInput) bool {
		return len(a.LaunchTemplateConfigs) > len(b.LaunchTemplateConfigs)
	})
	images := map[string]string{}
	for _, config := range mixed.LaunchTemplateConfigs {
		require.Len(t, config.Overrides, 1)
		images[string(config.Overrides[0].InstanceType)] = *templates[*config.LaunchTemplateSpecification.LaunchTemplateName].LaunchTemplateData.ImageId
	}
	require.ElementsMatch(t, []string{"c6g.medium", "m5.2xlarge"}, lo.Keys(images))
	assert.NotEqual(t, images["c6g.medium"], images["m5.2xlarge"])
}

func TestAnyClassLaunches(t *testing.T) {
	const (
		network = "subnetSelectorTerms: [{tags: {a: b}}], securityGroupSelectorTerms: [{id: sg-1}], "
		arm     = "{key: kubernetes.io/arch, operator: In, values: [arm64]}"
	)
	catalog := smallCatalog(t)
	for name, test := range map[string]struct{ class, requirements, inRequests, warning string }{
		"AL2":             {class: network + "role: r, amiSelectorTerms: [{alias: al2@latest}]", inRequests: "role/r"},
		"pinned":          {class: network + "role: r, amiSelectorTerms: [{alias: bottlerocket@v1.46.0}]", inRequests: "/dev/xvdb"},
		"Windows":         {class: network + "role: r, amiSelectorTerms: [{alias: windows2025@latest}]", inRequests: "/dev/sda1"},
		"profile":         {class: network + "instanceProfile: mine", inRequests: "ROLE-IN-mine"},
		"placeholder":     {class: network + "role: 'nodes-${CLUSTER_NAME}'", inRequests: "role/nodes-example", warning: "has a placeholder"},
		"bare":            {warning: "the launch uses stand-ins"},
		"reservations":    {class: network + "role: r, capacityReservationSelectorTerms: [{id: cr-1}]", warning: "cannot be looked up"},
		"image by ID":     {class: network + "role: r, amiFamily: Custom, amiSelectorTerms: [{id: ami-1}]", inRequests: `"ami-1"`, warning: "architecture of its image is a guess"},
		"arm64 ID":        {class: network + "role: r, amiFamily: AL2, amiSelectorTerms: [{id: ami-1}]", requirements: arm, inRequests: "c6g.medium"},
		"arm64 parameter": {class: network + "role: r, amiFamily: AL2, amiSelectorTerms: [{ssmParameter: /image}]", requirements: arm, inRequests: "c6g.medium"},
		"arm64 name":      {class: network + "role: r, amiFamily: AL2, amiSelectorTerms: [{name: mine, owner: amazon}]", requirements: arm, inRequests: "c6g.medium"},
		"subnet by ID": {
			class:        "role: r, subnetSelectorTerms: [{id: subnet-1}], securityGroupSelectorTerms: [{name: a}]",
			requirements: "{key: topology.kubernetes.io/zone, operator: NotIn, values: [us-east-1a]}",
			inRequests:   `"subnet-1"`, warning: "zones of its subnets are a guess",
		},
	} {
		t.Run(name, func(t *testing.T) {
			out := planned(t, class(test.class)+pool("p", "c", test.requirements)+pod, "--launch", "--catalog", catalog)
			require.Len(t, out.Nodes, 1)
			require.Len(t, out.Fleets, 1)
			assert.Contains(t, string(lo.Must(json.Marshal(out.launch))), test.inRequests)
			assert.Len(t, out.Warnings, lo.Ternary(test.warning == "", 0, 1))
			assert.Contains(t, strings.Join(out.Warnings, ""), test.warning)
		})
	}
}

func TestAStaticPoolLaunchesTheNodesThatItLacks(t *testing.T) {
	input := class("") + strings.Replace(pool("p", "c", ""), "spec: {", "spec: {replicas: 3, ", 1) +
		"---\n{apiVersion: v1, kind: Node, metadata: {name: old, labels: {karpenter.sh/nodepool: p}}}"
	out := planned(t, input, "--launch", "--catalog", smallCatalog(t))
	assert.Len(t, out.Nodes, 2)
	assert.EqualValues(t, 2, lo.SumBy(out.Fleets, func(fleet *ec2.CreateFleetInput) int32 { return *fleet.TargetCapacitySpecification.TotalTargetCapacity }))
}

func TestAFailedLaunchStillShowsThePlan(t *testing.T) {
	// The text fits EC2's 16 KB alone, but not with what joins the cluster.
	input := class("userData: \"#!/bin/sh\\n#"+strings.Repeat("x", 16_000)+"\"") + pool("p", "c", "") + pod
	status, stdout, stderr := command(input, "-f", "-", "--launch", "--catalog", smallCatalog(t))
	assert.Equal(t, exitFailure, status)
	assert.Contains(t, stdout, "1 new node for 1 pod")
	assert.Contains(t, stderr, "1 node of the pool p did not launch")
}

func TestAPoolThatAllowsNoTypeIsNamedThoughAnotherTakesThePods(t *testing.T) {
	out := planned(t, class("")+pool("good", "c", "")+pool("lost", "typo", "")+pod+
		pool("empty", "c", "{key: kubernetes.io/os, operator: In, values: [linux]}, {key: karpenter.k8s.aws/instance-family, operator: In, values: [m55]}"),
		"--catalog", smallCatalog(t))
	assert.Empty(t, out.Unschedulable)
	require.Len(t, out.Warnings, 3)
	assert.Regexp(t, `NodePool empty can launch no node: .*instance-family.*m55`, out.Warnings[1])
	assert.Regexp(t, `NodePool lost can launch no node: .*typo`, out.Warnings[2])
}

func TestPoolsArePricedWithoutClassesInAnyRegion(t *testing.T) {
	status, stdout, stderr := command(pool("p", "c", "")+pod, "-f", "-", "--region", "eu-west-1")
	require.Zero(t, status, stderr)
	assert.Contains(t, stderr, "taken to run AL2023")
	assert.Contains(t, stdout, "eu-west-1")
	assert.Contains(t, stdout, "Prices with ~ are estimates")
}

func TestFlags(t *testing.T) {
	o, err := parseFlags([]string{"--effort", "high", "--ignore-preferences", "--launch=false"})
	require.NoError(t, err)
	assert.Equal(t, packing.Options{Effort: packing.EffortHigh, IgnorePreferences: true, TolerateExtendedResources: true}, o.packing)
	assert.False(t, o.launch)

	status, stdout, _ := command("", "--help")
	assert.Zero(t, status)
	assert.Equal(t, usage, stdout)
}

func TestBadInput(t *testing.T) {
	for want, args := range map[string][]string{
		"use table or json":             {"-o", "yaml"},
		"--max-memory is 5,":            {"--max-memory", "5"},
		"not defined: -fast":            {"--fast"},
		"put -f before each file":       {"-f", "a.yaml", "b.yaml"},
		"missing.yaml":                  {"-f", "missing.yaml"},
		"standard input:1: Pod":         {"-f", "-"},
		`has no region "moon-1"`:        {"--region", "moon-1"},
		"catalog testdata: instance-ty": {"--catalog", "testdata"},
		"is for us-east-1":              {"--catalog", smallCatalog(t), "--region", "us-east-2"},
	} {
		status, stdout, stderr := command("kind: Pod", args...)
		assert.Equal(t, exitBadInput, status, want)
		assert.Empty(t, stdout)
		assert.Contains(t, stderr, want)
	}
}

func TestOutputThatCannotBeWrittenIsAFailure(t *testing.T) {
	reader, writer := io.Pipe()
	require.NoError(t, reader.Close())
	assert.Equal(t, exitFailure, run([]string{"-f", "-"}, strings.NewReader(""), writer, io.Discard, func(int64) {}, nil))
}
