package metrics_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/yaml"

	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning"
	"github.com/fleetpack/fleetpack/provisioning/operator/metrics"
)

type family struct {
	kind   string
	labels []string
}

// catalog has each metric, by its name.
type catalog map[string]family

// everything returns a scraper that has a series of each metric, and of each label value that a query names.
func everything(t *testing.T) (*scraper, catalog) {
	t.Helper()
	s := newScraper(t)
	s.metrics.Interruptions(newCloud(t))
	s.metrics.ObserveEvent(provisioning.Event{Kind: provisioning.EventRetiring, Pool: "p", Time: start})
	one := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1")}
	status := provisioning.Status{
		Time: start, LowerBound: &provisioning.LowerBound{},
		Pools:   []provisioning.PoolStatus{{Name: "p", Used: one, Limits: one, Budgets: []provisioning.BudgetStatus{{}}}},
		Avoided: []provisioning.Avoidance{{Code: provisioning.ReasonPoolPaused}},
		Waiting: []provisioning.WaitingPod{{Since: start}}, Unmet: []provisioning.WaitingRequest{{}},
	}
	for _, reason := range []packing.DisruptionReason{packing.DisruptionExpired, packing.DisruptionDrifted, packing.DisruptionUnhealthy} {
		status.Machines = append(status.Machines, provisioning.MachineStatus{
			Phase: provisioning.PhaseOpen, Reason: reason, LeavingSince: start, Cost: provisioning.Cost{Estimated: true},
			Blockers: []provisioning.MachineBlocker{{Code: packing.BlockedBudget}, {Code: packing.BlockedDeferred}},
		})
	}
	s.metrics.ObserveRound(metrics.Round{Status: status, Result: provisioning.Result{Unschedulable: []packing.LeftOut{{}}}})

	families, err := s.registry.Gather()
	require.NoError(t, err)
	all := catalog{}
	for _, f := range families {
		var labels []string
		for _, pair := range f.GetMetric()[0].GetLabel() {
			labels = append(labels, pair.GetName())
		}
		all[f.GetName()] = family{strings.ToLower(f.GetType().String()), labels}
	}
	described := make(chan *prometheus.Desc, 1000)
	s.metrics.Describe(described)
	require.Len(t, all, len(described), "give the new metric a series above")
	return s, all
}

// find also knows the series of a histogram, which are all that a query can name of it.
func (c catalog) find(name string) (family, bool) {
	for suffix, extra := range map[string][]string{"_bucket": {"le"}, "_count": nil, "_sum": nil} {
		if f := c[strings.TrimSuffix(name, suffix)]; f.kind == "histogram" && strings.HasSuffix(name, suffix) {
			return family{"counter", slices.Concat(f.labels, extra)}, true
		}
	}
	f, found := c[name]
	return f, found && f.kind != "histogram"
}

var (
	grouping = regexp.MustCompile(`\bby \(([^)]*)\)`)
	// A term is a function with its bracket, or a name with its matchers and its range.
	term     = regexp.MustCompile(`\b([a-zA-Z_]\w*)(\(|(?:\{([^}]*)\})?(\[[^\]]*\])?)|\[[^\]]*\]|\d[\w.]*`)
	matcher  = regexp.MustCompile(`(\w+)(?:=~|!~|!=|=)"([^"]*)"`)
	template = regexp.MustCompile(`\{\{(\w+)\}\}|\$labels\.(\w+)`)
)

// check finds the metrics, labels and values that do not exist, and the labels
// of a legend or an annotation that the query does not keep.
func (c catalog) check(s *scraper, query, text string) error {
	var kept []string
	for _, group := range grouping.FindAllStringSubmatch(query, -1) {
		kept = append(kept, strings.Split(group[1], ", ")...)
	}
	var errs []error
	for _, t := range term.FindAllStringSubmatch(grouping.ReplaceAllString(query, ""), -1) {
		if t[1] != "" && t[2] != "(" && !slices.Contains([]string{"sum", "min", "max", "or", "offset"}, t[1]) {
			errs = append(errs, c.checkSelector(s, t[1], t[3], t[4] != "", kept))
		}
	}
	for _, use := range template.FindAllStringSubmatch(text, -1) {
		if !slices.Contains(kept, use[1]+use[2]) {
			errs = append(errs, fmt.Errorf("the query does not keep %s", use[0]))
		}
	}
	return errors.Join(errs...)
}

func (c catalog) checkSelector(s *scraper, name, matchers string, ranged bool, kept []string) error {
	f, found := c.find(name)
	if !found {
		return fmt.Errorf("there is no metric %s", name)
	}
	if ranged != (f.kind == "counter") {
		return fmt.Errorf("%s is a %s, and rates are for counters", name, f.kind)
	}
	used := slices.Clone(kept)
	for _, m := range matcher.FindAllStringSubmatch(matchers, -1) {
		used = append(used, m[1])
		for value := range strings.SplitSeq(m[2], "|") {
			selector := strings.Replace(strings.TrimPrefix(name, "fleetpack_"), "_bucket", "_count", 1) + " " + m[1] + "=" + value
			if !strings.HasPrefix(value, "$") && len(s.series(selector)) == 0 {
				return fmt.Errorf("there is no series %s", selector)
			}
		}
	}
	for _, label := range used {
		// Prometheus adds these two.
		if label != "job" && label != "cluster" && !slices.Contains(f.labels, label) {
			return fmt.Errorf("%s has no label %s", name, label)
		}
	}
	return nil
}

func read(t *testing.T, path string) []byte {
	t.Helper()
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return text
}

func TestTheCheckFindsMistakes(t *testing.T) {
	s, all := everything(t)
	for query, want := range map[string]string{
		`sum(fleetpack_node)`:                         "no metric fleetpack_node",
		`karpenter_nodes > 0`:                         "no metric karpenter_nodes",
		`rate(fleetpack_round_seconds[5m])`:           "no metric fleetpack_round_seconds",
		`rate(fleetpack_nodes[5m])`:                   "is a gauge",
		`sum by (zone) (fleetpack_nodes)`:             "no label zone",
		`fleetpack_pending_pods{pool=~"$pool"}`:       "no label pool",
		`fleetpack_nodes{phase="Running"}`:            "no series nodes phase=Running",
		`sum by (phase) (fleetpack_nodes) # {{pool}}`: "does not keep {{pool}}",
		`sum(fleetpack_nodes) # {{ $labels.pool }}`:   "does not keep $labels.pool",
	} {
		query, text, _ := strings.Cut(query, " # ")
		require.ErrorContains(t, all.check(s, query, text), want, query)
	}
}

func TestTheAlertsUseWhatExists(t *testing.T) {
	s, all := everything(t)
	var file struct {
		Groups []struct {
			Name  string
			Rules []struct {
				Alert, Expr, For    string
				Labels, Annotations map[string]string
			}
		}
	}
	require.NoError(t, yaml.UnmarshalStrict(read(t, "alerts.yaml"), &file))
	require.NotEmpty(t, file.Groups)
	for _, group := range file.Groups {
		require.NotEmpty(t, group.Rules)
		for _, rule := range group.Rules {
			require.NoError(t, all.check(s, rule.Expr, rule.Annotations["summary"]+rule.Annotations["description"]), rule.Alert)
			assert.Contains(t, manual(t, "monitoring.md"), "`"+rule.Alert+"`")
		}
	}
}

func TestTheDashboardUsesWhatExists(t *testing.T) {
	s, all := everything(t)
	var dashboard struct {
		Templating struct {
			List []struct{ Type, Query string }
		}
		Panels []struct {
			Type, Title string
			Targets     []struct{ Expr, LegendFormat string }
		}
	}
	require.NoError(t, json.Unmarshal(read(t, "dashboard.json"), &dashboard))
	require.NotEmpty(t, dashboard.Panels)
	for _, panel := range dashboard.Panels {
		assert.Equal(t, panel.Type == "row", len(panel.Targets) == 0, panel.Title)
		for _, target := range panel.Targets {
			require.NoError(t, all.check(s, target.Expr, target.LegendFormat), panel.Title)
		}
	}
	for _, variable := range dashboard.Templating.List {
		if variable.Type == "query" {
			parts := regexp.MustCompile(`^label_values\((\w+)(?:\{(.*)\})?, (\w+)\)$`).FindStringSubmatch(variable.Query)
			require.NotNil(t, parts, variable.Query)
			require.NoError(t, all.checkSelector(s, parts[1], parts[2], all[parts[1]].kind == "counter", parts[3:]))
		}
	}
}

func manual(t *testing.T, page string) string {
	t.Helper()
	if _, err := os.Stat("../../../docs"); os.IsNotExist(err) {
		t.Skip("a downloaded module has no docs")
	}
	return string(read(t, "../../../docs/"+page))
}

// The page is the promise: a metric that changes its name, type or labels fails here.
func TestTheManualListsEachMetric(t *testing.T) {
	_, all := everything(t)
	listed := catalog{}
	for _, row := range regexp.MustCompile("(?m)^\\| `(fleetpack_\\w+)` \\| (\\w+) \\|([^|]*)\\|").FindAllStringSubmatch(manual(t, "monitoring.md"), -1) {
		labels := regexp.MustCompile(`\w+`).FindAllString(row[3], -1)
		slices.Sort(labels)
		listed[row[1]] = family{row[2], labels}
	}
	assert.Equal(t, all, listed)
	for _, name := range regexp.MustCompile(`fleetpack_\w+`).FindAllString(manual(t, "monitoring.md")+manual(t, "migrating.md"), -1) {
		_, found := all.find(name)
		assert.True(t, found || all[name].kind != "", name)
	}
}

func TestTheFirstReleasesMetricsStay(t *testing.T) {
	_, all := everything(t)
	assert.Equal(t, family{"counter", []string{"kind", "pool", "reason"}}, all["fleetpack_events_total"])
	assert.Equal(t, family{"gauge", []string{"reason"}}, all["fleetpack_unschedulable_pods"])
	assert.Equal(t, family{"histogram", nil}, all["fleetpack_round_seconds"])
}
