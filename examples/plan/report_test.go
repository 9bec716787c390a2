package main

import (
	"fmt"
	"html"
	"io"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/samber/lo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func sampleDump() string { return string(lo.Must(os.ReadFile("samples/cluster.yaml"))) }

// node is one of the managed node group g, with a pod.
func node(kind, labels, podMeta string) string {
	return object("v1", "Node", "n, labels: {eks.amazonaws.com/nodegroup: g, node.kubernetes.io/instance-type: "+kind+", "+labels+"}",
		"status: {allocatable: {cpu: 8, memory: 28Gi, pods: 58}}") +
		object("v1", "Pod", "a, "+podMeta, "spec: {nodeName: n, containers: [{name: main, resources: {requests: {cpu: 1}}}]}")
}

func TestTheSampleDumpInEachFormat(t *testing.T) {
	out := planned(t, sampleDump())
	assert.Empty(t, out.Warnings)
	r := out.Report
	assert.Less(t, r.Fresh.Cost, r.Today.Cost)
	for _, format := range []string{"table", "html"} {
		status, stdout, stderr := command(sampleDump(), "-f", "-", "-o", format)
		require.Zero(t, status, stderr)
		for _, want := range []string{
			r.Today.Cost.Monthly(), r.AtRest.Cost.Monthly(), r.Fresh.Cost.Monthly(), r.LowerBound.Cost.Monthly(), r.Spend.Idle.Monthly(),
			"search/index", "kube-system/logs", "amd64 only", "2 node groups with no NodePool",
		} {
			assert.Contains(t, stdout, want, format)
		}
	}
	assert.Nil(t, planned(t, sampleDump(), "--no-report").Report)
}

func TestDiscountsAndASavingsPlan(t *testing.T) {
	catalog := smallCatalog(t)
	for flags, want := range map[string][2]float64{
		"":                                     {0.384, 0.096},
		"--discount 25":                        {0.288, 0.072},
		"--discount 50% --discount M5=50":      {0.096, 0.024},
		"--discount spot=50 --discount c6g=50": {0.384, 0.096},
		"--discount on-demand=50":              {0.192, 0.048},
		"--savings-plan $0.15 --savings-plan-discount 25":              {0.334, 0.15},
		"--savings-plan 0.15 --savings-plan-discount 25 --discount 25": {0.238, 0.15},
	} {
		r := planned(t, node("m5.2xlarge", "kubernetes.io/arch: amd64", ""), append(strings.Fields(flags), "--catalog", catalog)...).Report
		assert.Equal(t, want, [2]float64{r.Today.Cost.Dollars(), r.Fresh.Cost.Dollars()}, flags)
	}
	assert.InDelta(t, 0.017, planned(t, class("")+pool("p", "c", "")+pod, "--catalog", catalog, "--discount", "50").Cost, 1e-9)
	assert.Contains(t, planned(t, pod, "--savings-plan", "1", "--savings-plan-discount", "20").Warnings[0], "there is none")
}

func TestBadFlagsOfTheReport(t *testing.T) {
	for flags, want := range map[string]string{
		"--discount 100":      "from 0 to 99",
		"--discount NaN":      "from 0 to 99",
		"--discount 7,5":      "as in 12.5",
		"--discount 0.28":     "write 28 for 28%, or 0.28%",
		"--discount m55=5":    `"m55", which is not spot`,
		"--discount =5":       "before the =",
		"--savings-plan -3":   "dollars an hour",
		"--savings-plan 3":    "go together",
		"--other-nodes some":  "auto, keep or replace",
		"-o html":             "kubectl get nodes",
		"-o html --no-report": "leaves nothing",
	} {
		status, stdout, stderr := command("", strings.Fields(flags)...)
		assert.Equal(t, exitBadInput, status, flags)
		assert.Empty(t, stdout)
		assert.Contains(t, strings.TrimSuffix(stderr, usage), want)
	}
}

func TestTheNodesGiveTheRegion(t *testing.T) {
	dump := node("m5.2xlarge", "topology.kubernetes.io/region: eu-west-1, topology.kubernetes.io/zone: eu-west-1a", "")
	out := planned(t, dump)
	assert.Equal(t, "eu-west-1", out.Report.Region)
	assert.True(t, out.Report.Today.Estimated)
	assert.Less(t, out.Report.Fresh.Cost, out.Report.Today.Cost)

	fresh := out.Report.Fresh.Cost
	out = planned(t, dump, "--region", "us-east-1")
	assert.Contains(t, out.Warnings[0], "has nodes in eu-west-1")
	assert.Equal(t, fresh, out.Report.Fresh.Cost)
	assert.NotContains(t, fmt.Sprint(out.Report.Constraints), "eu-west-1a")
}

func TestAPartialDumpIsNamedBesideTheBill(t *testing.T) {
	const caveat = "in us-east-1, from a dump that may be partial"
	_, stdout, _ := command(node("m5.large", "", ""), "-f", "-")
	assert.Contains(t, stdout, caveat)
	_, stdout, _ = command(node("m5.large", "", "namespace: kube-system"), "-f", "-")
	assert.NotContains(t, stdout, caveat)
}

func TestNamesFromTheClusterStayText(t *testing.T) {
	const name = `"</title></svg><script>alert(1)</script>{{.}}%s\t\e[2J\u202e\nforged"`
	owner := "ownerReferences: [{apiVersion: v1, kind: " + name + ", name: " + name + ", uid: u, controller: true}]"
	for _, dump := range []string{
		node("m5.large", "", owner),
		strings.Replace(node("m5.large", "", ""), "nodegroup: g", "nodegroup: "+name, 1),
		node(name, "", ""),
		node("m5.large", "topology.kubernetes.io/zone: "+name, ""),
		node("m5.large", "topology.kubernetes.io/region: "+name, ""),
	} {
		for _, format := range []string{"table", "json", "html"} {
			status, stdout, stderr := command(dump, "-f", "-", "-o", format, "--catalog", smallCatalog(t))
			require.Zero(t, status, stderr)
			shown := stdout + stderr
			assert.False(t, strings.ContainsFunc(shown, func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) }), "%q", shown)
			assert.NotContains(t, shown, "\nforged")
			if format == "html" {
				assert.NotContains(t, stdout, "<script")
				shown = html.UnescapeString(stdout)
			}
			assert.Contains(t, shown, "<script>alert(1)</script>{{.}}%s")
		}
	}
}

func TestThePageHasChartsAndLoadsNothing(t *testing.T) {
	_, page, _ := command(sampleDump(), "-f", "-", "-o", "html", "--savings-plan", "1", "--savings-plan-discount", "28")
	assert.True(t, strings.HasPrefix(page, "<!DOCTYPE html>"))
	assert.NotRegexp(t, `src=|href="[^#]|url\(|@import|<script|<link|ZgotmplZ|NaN`, page)
	assert.Regexp(t, `aria-label="Savings Plan: \$730\. On demand: `, page)
	for _, width := range regexp.MustCompile(`<rect [^>]*width="([^"]*)"`).FindAllStringSubmatch(page, -1) {
		assert.Regexp(t, `^(100|\d\d?(\.\d+)?)%$`, width[1])
	}
}

// tickingReader ticks while the command waits for its input.
type tickingReader chan time.Time

func (ticks tickingReader) Read([]byte) (int, error) {
	ticks <- time.Now()
	return 0, io.EOF
}

func TestProgressGoesToStandardError(t *testing.T) {
	var stdout, stderr strings.Builder
	ticks := make(tickingReader)
	require.Zero(t, run([]string{"-f", "-"}, io.MultiReader(ticks, strings.NewReader(pod)), &stdout, &stderr, func(int64) {}, ticks))
	assert.Regexp(t, `^progress: \w+: [a-z ]+\n$`, stderr.String())
	assert.NotContains(t, stdout.String(), "progress")
}
