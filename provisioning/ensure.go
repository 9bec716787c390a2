package provisioning

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/fleetpack/fleetpack/internal/eviction"
	"github.com/fleetpack/fleetpack/packing"
)

// staticPrefix starts the name of a static pool's request. No key of the caller's has a slash.
const staticPrefix = "pool/"

// requests returns the valid requests for nodes, static pools among them, and the others.
func (r *round) requests() (valid []packing.NodeRequest, invalid []packing.UnmetRequest) {
	uses := map[string]int{}
	for _, request := range r.snapshot.Ensure {
		uses[request.Name]++
	}
	for _, request := range r.snapshot.Ensure {
		var fault string
		switch faults := validation.IsValidLabelValue(request.Name); {
		case request.Name == "":
			fault = "Name is empty"
		case len(faults) > 0:
			fault = "Name: " + faults[0]
		case uses[request.Name] > 1:
			fault = "Name is used twice"
		case request.Count < 0:
			fault = "Count is negative"
		case r.static(request.Pool):
			fault = fmt.Sprintf("Pool %q is static: set its Replicas instead", request.Pool)
		default:
			valid = append(valid, request)
			continue
		}
		invalid = append(invalid, packing.UnmetRequest{Name: request.Name, Missing: max(request.Count, 0), Reason: packing.Reason{
			Code: ReasonInvalidRequest, Message: fmt.Sprintf("node request %q: %s", request.Name, fault),
		}})
	}
	for _, pool := range r.snapshot.Pools {
		if pool.Replicas != nil && *pool.Replicas >= 0 {
			valid = append(valid, packing.NodeRequest{Name: staticPrefix + pool.Name, Pool: pool.Name, Count: *pool.Replicas})
		}
	}
	return valid, invalid
}

func (r *round) static(pool string) bool {
	return r.pools[pool] != nil && r.pools[pool].Replicas != nil
}

// requestName returns the request that a node of the pool, launched under the key, counts towards.
func (r *round) requestName(pool, key string) string {
	if r.static(pool) {
		return staticPrefix + pool
	}
	return key
}

func (r *round) machinesByRequest() map[string][]*machine {
	byRequest := map[string][]*machine{}
	for _, m := range r.sortedMachines() {
		if name := r.requestName(m.pool, m.intent.request); name != "" && m.staying() {
			byRequest[name] = append(byRequest[name], m)
		}
	}
	return byRequest
}

// nodeRequests returns what the requests still lack.
func (r *round) nodeRequests() (lacking []packing.NodeRequest, unmet []packing.UnmetRequest) {
	requests, unmet := r.requests()
	have := r.machinesByRequest()
	for _, request := range requests {
		request.Count -= len(have[request.Name])
		switch {
		case request.Count <= 0:
		case r.settled():
			lacking = append(lacking, request)
		default:
			r.wakeAt(r.startedAt.Add(r.options.ListingLag))
			unmet = append(unmet, packing.UnmetRequest{Name: request.Name, Missing: request.Count, Reason: packing.Reason{
				Code: ReasonRestart, Temporary: true, Message: restartMessage,
			}})
		}
	}
	return lacking, unmet
}

// releaseSurplus retires the nodes that a request has beyond its count, the least used first.
func (r *round) releaseSurplus() {
	requests, _ := r.requests()
	have := r.machinesByRequest()
	for _, request := range requests {
		// Scale-down shrinks a static pool within its budgets.
		if r.static(request.Pool) && r.options.ScaleDown != nil {
			continue
		}
		// An instance that has lost its Node is no reason to release one that works.
		machines := slices.DeleteFunc(have[request.Name], func(m *machine) bool { return m.node == nil && !r.booting(m) })
		surplus := len(machines) - request.Count
		machines = slices.DeleteFunc(machines, func(m *machine) bool {
			return m.instance == nil || m.node != nil && (eviction.NodeAnnotation(m.node) != "" || r.callersVeto(m) != "")
		})
		slices.SortStableFunc(machines, func(a, b *machine) int { return cmp.Compare(r.load(a), r.load(b)) })
		for _, m := range machines[:min(max(surplus, 0), len(machines))] {
			r.retire([]*machine{m}, DisruptionReleased, fmt.Sprintf("request %s is for %s", request.Name, counted(request.Count, "node")), r.gracePeriodOf(m))
		}
	}
}

// load ranks a machine by what its loss would disturb.
func (r *round) load(m *machine) int {
	if m.node == nil || !nodeReady(m.node) {
		return -1
	}
	return len(r.podsToEvict(m))
}
