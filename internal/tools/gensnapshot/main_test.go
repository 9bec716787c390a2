package main

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fleetpack/fleetpack/internal/snapshot"
)

// serveEC2 has two types on two pages, and offers one of them in us-east-1 alone.
func serveEC2(w http.ResponseWriter, r *http.Request) {
	var body string
	switch r.FormValue("Action") + r.FormValue("NextToken") {
	case "DescribeInstanceTypes":
		body = `<nextToken>2</nextToken><instanceTypeSet><item><instanceType>z9.large</instanceType></item></instanceTypeSet>`
	case "DescribeInstanceTypes2":
		body = `<instanceTypeSet><item><instanceType>m5.large</instanceType><vCpuInfo><defaultVCpus>2</defaultVCpus></vCpuInfo>
			<supportedUsageClasses><item>on-demand</item></supportedUsageClasses></item></instanceTypeSet>`
	case "DescribeRegions":
		body = `<regionInfo><item><regionName>us-east-1</regionName></item><item><regionName>eu-west-1</regionName></item></regionInfo>`
	case "DescribeAvailabilityZones":
		body = `<availabilityZoneInfo><item><zoneName>us-east-1a</zoneName><zoneId>use1-az6</zoneId></item></availabilityZoneInfo>`
	case "DescribeInstanceTypeOfferings":
		if strings.Contains(r.Header.Get("Authorization"), "/us-east-1/") {
			body = `<instanceTypeOfferingSet><item><instanceType>z9.large</instanceType><location>us-east-1a</location></item>
				<item><instanceType>n0.large</instanceType><location>us-east-1b</location></item></instanceTypeOfferingSet>`
		}
	}
	_, _ = io.WriteString(w, "<Response>"+body+"</Response>")
}

func decode[T any](t *testing.T, path string) T {
	t.Helper()
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	content, err := snapshot.Decode[T](data)
	require.NoError(t, err)
	return content
}

func TestRun(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(serveEC2))
	defer server.Close()
	dir := t.TempDir()
	require.NoError(t, run(t.Context(), []string{"-endpoint", server.URL, "-source", "a stub", "-o", dir}, io.Discard))

	catalog := decode[storedCatalog](t, filepath.Join(dir, snapshot.CatalogFile))
	assert.Equal(t, []storedType{
		{Hardware: storedHardware{Name: "m5.large", VCPUs: 2}, Price: 96_000, OnDemand: true},
		{Hardware: storedHardware{Name: "z9.large"}},
	}, catalog.Types)
	assert.Equal(t, map[string][]snapshot.Zone{"us-east-1": {{Name: "us-east-1a", ID: "use1-az6", Offered: []byte{0b10}}}}, catalog.Regions)
	assert.Contains(t, catalog.Sources[0], "a stub")

	limits := decode[snapshot.Limits](t, filepath.Join(dir, snapshot.LimitsFile))
	assert.Equal(t, snapshot.Limit{IPv4PerInterface: 10, BranchInterfaces: 9}, limits.VPC["m5.large"])
	assert.Equal(t, map[string]int{"m5.large": 750}, limits.NetworkMbps)
}

func TestRunWritesNothingAfterAFailure(t *testing.T) {
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	dir := t.TempDir()
	require.ErrorContains(t, run(t.Context(), []string{"-endpoint", server.URL, "-source", "a stub", "-o", dir}, io.Discard), "instance types")
	require.ErrorContains(t, run(t.Context(), []string{"-source", "a stub", "-o", dir}, io.Discard), "usage")
	assert.NoFileExists(t, filepath.Join(dir, snapshot.CatalogFile))
}
