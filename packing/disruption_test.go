package packing_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fleetpack/fleetpack/packing"
)

func TestDisruptionValidate(t *testing.T) {
	budget := func(b packing.Budget) packing.Disruption {
		return packing.Disruption{Budgets: []packing.Budget{{Nodes: "1"}, b}}
	}
	schedule := func(spec string) packing.Disruption {
		return budget(packing.Budget{Nodes: "0", Schedule: spec, Duration: time.Hour})
	}
	for _, valid := range []packing.Disruption{{}, schedule("@daily"), schedule(" 0 9 * * mon-fri "), schedule("0 0 29 2 *"), budget(packing.Budget{Nodes: "100%"})} {
		require.NoError(t, valid.Validate())
	}
	for want, invalid := range map[string]packing.Disruption{
		`policy "Sometimes"`:           {Consolidation: "Sometimes"},
		"consolidateAfter":             {ConsolidateAfter: -1},
		"expireAfter":                  {ExpireAfter: -1},
		"terminationGracePeriod":       {TerminationGracePeriod: -1},
		`budgets[1]: nodes is ""`:      budget(packing.Budget{}),
		`nodes is "-1"`:                budget(packing.Budget{Nodes: "-1"}),
		`nodes is "101%"`:              budget(packing.Budget{Nodes: "101%"}),
		`nodes is "2.5%"`:              budget(packing.Budget{Nodes: "2.5%"}),
		`reason "Gone"`:                budget(packing.Budget{Nodes: "1", Reasons: []packing.DisruptionReason{packing.DisruptionGone}}),
		"duration needs a schedule":    budget(packing.Budget{Nodes: "1", Duration: time.Hour}),
		"needs a positive duration":    budget(packing.Budget{Nodes: "1", Schedule: "@daily"}),
		`schedule "0 9 * *": expected`: schedule("0 9 * *"),
		`schedule " "`:                 schedule(" "),
		"give the time in UTC":         schedule("CRON_TZ=Asia/Tokyo"),
		"@every":                       schedule("@every 1h"),
		"no date matches":              schedule("0 0 30 2 *"),
	} {
		assert.ErrorContains(t, invalid.Validate(), want)
	}
}

func TestDisruptionBudgets(t *testing.T) {
	only := func(reason packing.DisruptionReason) []packing.DisruptionReason {
		return []packing.DisruptionReason{reason}
	}
	for name, test := range map[string]struct {
		budgets []packing.Budget
		want    int
	}{
		"a tenth, rounded up": {nil, 2},
		"a count":             {[]packing.Budget{{Nodes: "5"}}, 5},
		"the strictest":       {[]packing.Budget{{Nodes: "50%"}, {Nodes: "3"}}, 3},
		"this reason":         {[]packing.Budget{{Nodes: "0", Reasons: only(packing.DisruptionEmpty)}}, 0},
		"another reason":      {[]packing.Budget{{Nodes: "0", Reasons: only(packing.DisruptionDrifted)}}, 11},
		"inside a window":     {[]packing.Budget{{Nodes: "0", Schedule: "0 9 * * mon-fri", Duration: 8 * time.Hour}}, 0},
		"at its start":        {[]packing.Budget{{Nodes: "0", Schedule: "0 12 * * *", Duration: time.Hour}}, 0},
		"at its end":          {[]packing.Budget{{Nodes: "0", Schedule: "0 11 * * *", Duration: time.Hour}}, 11},
		"on another day":      {[]packing.Budget{{Nodes: "0", Schedule: "0 9 * * sun", Duration: 8 * time.Hour}}, 11},
		"over midnight":       {[]packing.Budget{{Nodes: "1", Schedule: "0 22 * * sun", Duration: 15 * time.Hour}}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			e := newEstate()
			e.Input.Now = e.Input.Now.In(time.FixedZone("far east", 11*60*60))
			e.budgets(test.budgets...)
			for i := range 11 {
				e.node(fmt.Sprint("n", i), "small")
			}
			assert.Len(t, e.proposed(t), test.want)
		})
	}
}
