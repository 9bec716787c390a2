package packing

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/fleetpack/fleetpack/instancetypes"
)

// maxRequestedNodes is twenty times the largest cluster that Kubernetes supports.
const maxRequestedNodes = 100_000

// request is a [NodeRequest], compiled.
type request struct {
	*NodeRequest
	demand demand
	size   vector
	reach  *siteSet
	taste  taste
}

func (m *model) readRequests() error {
	total := 0
	for i := range m.input.NodeRequests {
		r := &request{NodeRequest: &m.input.NodeRequests[i]}
		if r.Count < 0 || r.Count > maxRequestedNodes-total {
			return fmt.Errorf("node request %q: Count is %d, but must not be negative or bring the total over %d", r.Name, r.Count, maxRequestedNodes)
		}
		if r.Name == "" || slices.ContainsFunc(m.requests, func(other *request) bool { return other.Name == r.Name }) {
			return fmt.Errorf("node request %q: Name is empty or used twice", r.Name)
		}
		r.demand.addList(r.Resources)
		err := r.demand.check()
		for _, requirement := range r.Requirements {
			err = cmp.Or(err, requirement.Validate())
		}
		if err != nil {
			return fmt.Errorf("node request %q: %w", r.Name, err)
		}
		total += r.Count
		m.requests, m.demands = append(m.requests, r), append(m.demands, &r.demand)
	}
	slices.SortFunc(m.requests, func(a, b *request) int { return cmp.Compare(a.Name, b.Name) })
	return nil
}

func (r *request) conditions() []condition {
	var conditions []condition
	if r.Pool != "" {
		conditions = append(conditions, condition{code: ReasonNodeSelector, terms: anyOf{{labelIs(instancetypes.LabelNodePool, r.Pool)}}})
	}
	for _, requirement := range r.Requirements {
		conditions = append(conditions, condition{code: ReasonNodeSelector, terms: anyOf{{requirement}}})
	}
	return conditions
}

func (m *model) locateRequests() {
	for _, r := range m.requests {
		r.size = m.resources.addPod(m.resources.zero(), &r.demand)
		r.size[podsIndex] = amountOf("", r.Resources[m.resources[podsIndex]])
		r.reach, r.taste = m.and(m.meetingAll(r.conditions()), m.offered), taste{wanted: m.wantedBy(r.Requirements)}
		if r.Pool == "" {
			r.reach = m.and(r.reach, m.growing)
		}
	}
}

// meetRequests buys the requested nodes, each at the cheapest offer that is left.
func (a *attempt) meetRequests() {
	for _, r := range a.requests {
		for bought := 0; bought < r.Count; {
			menu, ok := a.menuFor(r.reach, a.affordable(a.left), r.taste, r.size)
			if !ok {
				break
			}
			for ; bought < r.Count; bought++ {
				h := a.buyHost(menu.first)
				if h == nil {
					break
				}
				h.request = r
			}
		}
	}
}
