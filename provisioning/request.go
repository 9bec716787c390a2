package provisioning

import (
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning/internal/catalog"
	"github.com/fleetpack/fleetpack/provisioning/internal/stored"
)

// maxNodesPerRequest keeps one request well within what a cloud launches in a burst.
const maxNodesPerRequest = 500

// launchKind is the same for nodes that may share a request, if their alternatives are too.
type launchKind struct {
	shape string
	gang  types.NamespacedName
}

func kindOf(node packing.Node, intent stored.Intent) launchKind {
	first := node.Alternatives[0]
	kind := launchKind{shape: fmt.Sprintf("%q %q %v %s %v", node.Pool, node.NodeClass, intent, first.InstanceType.Name, first.Offerings)}
	if len(node.Gangs) == 1 {
		kind.gang = node.Gangs[0]
	}
	return kind
}

// NewLaunchRequest returns the request that launches a node of a plan, for a caller that has
// [packing.Pack] and a [cloudprovider.CloudProvider], and no Provisioner. pool is the node's.
//
// The request is for one instance, under a new key: keep it, to send it again after an unknown
// outcome. Its node registers with the pool's taints and startup taints, and with the labels of
// the pool, the owner and the plan. The labels of the instance type and the offering that the
// cloud chooses, beyond those that a kubelet sets, are the caller's to add to the Node.
func NewLaunchRequest(owner cloudprovider.Owner, pool packing.Pool, node packing.Node) (cloudprovider.LaunchRequest, error) {
	if pool.Name != node.Pool {
		return cloudprovider.LaunchRequest{}, fmt.Errorf("provisioning: the node is planned in pool %q, and the pool given is %q", node.Pool, pool.Name)
	}
	labels := labelsOfPool(owner.ID(), pool.Name, pool.Labels)
	intent := stored.Intent{PoolRevision: stored.RevisionOf(&pool), Labels: beyond(labels, node.Labels), Devices: devicesIn(node.Requested)}
	request := launchRequest(owner, &pool, node, intent)
	// Nobody patches these in later, as a Provisioner does to share launch templates.
	maps.Copy(request.Labels, intent.Labels)
	request.Count = 1
	if err := request.Validate(); err != nil {
		return cloudprovider.LaunchRequest{}, fmt.Errorf("provisioning: %w", err)
	}
	return request, nil
}

// launchRequest has no Count yet.
func launchRequest(owner cloudprovider.Owner, pool *packing.Pool, node packing.Node, intent stored.Intent) cloudprovider.LaunchRequest {
	var taints []corev1.Taint
	for _, taint := range slices.Concat(pool.Taints, pool.StartupTaints) {
		taints = withTaint(taints, taint)
	}
	return cloudprovider.LaunchRequest{
		Owner: owner, Key: cloudprovider.LaunchKey(strings.ToLower(rand.Text())),
		Pool: node.Pool, NodeClass: node.NodeClass, Alternatives: node.Alternatives,
		Labels: labelsOfPool(owner.ID(), pool.Name, pool.Labels), Taints: taints, Devices: intent.Devices, Notes: intent.Notes(),
	}
}

// group makes one launch for each set of like nodes.
func group(v *view, nodes []packing.Node) []*launch {
	var launches []*launch
	candidates := map[launchKind][]*launch{}
	intents := lo.Map(nodes, func(node packing.Node, _ int) stored.Intent { return intentOf(v, node) })
	keys := lo.Map(nodes, func(node packing.Node, i int) launchKind { return kindOf(node, intents[i]) })
	alike := lo.CountValues(keys)
	for index, node := range nodes {
		intent, key := intents[index], keys[index]
		if alike[key] == 1 {
			key.gang = types.NamespacedName{} // One node is all or nothing in any request.
		}
		at := slices.IndexFunc(candidates[key], func(l *launch) bool {
			return len(l.waiting) < maxNodesPerRequest && sameAlternatives(l.request.Alternatives, node.Alternatives)
		})
		if at < 0 {
			at = len(candidates[key])
			l := &launch{request: requestFor(v, node, intent), claimed: map[string]bool{}}
			candidates[key], launches = append(candidates[key], l), append(launches, l)
		}
		l := candidates[key][at]
		l.waiting = append(l.waiting, purchase{planned: node, index: index})
		l.request.Count++
	}
	return launches
}

func sameAlternatives(a, b []instancetypes.Alternative) bool {
	return slices.EqualFunc(a, b, func(a, b instancetypes.Alternative) bool {
		return a.InstanceType.Name == b.InstanceType.Name && slices.Equal(a.Offerings, b.Offerings)
	})
}

// openLabels returns the node's labels that are not the same for all of its pool.
func openLabels(v *view, node packing.Node) map[string]string {
	return beyond(poolLabels(v, node.Pool), node.Labels)
}

// beyond returns the labels whose keys are not among the common ones.
func beyond(common, labels map[string]string) map[string]string {
	return lo.OmitByKeys(labels, lo.Keys(common))
}

func intentOf(v *view, node packing.Node) stored.Intent {
	intent := stored.Intent{PoolRevision: v.pools[node.Pool].revision, Labels: openLabels(v, node)}
	if !v.static(node.Pool) {
		intent.Request, intent.Gang = node.Request, node.Request == "" && len(node.Gangs) > 0
	}
	needs := []corev1.ResourceList{node.Requested}
	if request := v.request(node.Request); request != nil {
		needs = append(needs, request.Resources)
	}
	intent.Devices = devicesIn(needs...)
	return intent
}

// devicesIn returns, sorted, the extended resources that the lists ask for.
func devicesIn(lists ...corev1.ResourceList) []corev1.ResourceName {
	var devices []corev1.ResourceName
	for _, list := range lists {
		for name, amount := range list {
			if catalog.IsDevice(name) && amount.Sign() > 0 {
				devices = append(devices, name)
			}
		}
	}
	slices.Sort(devices)
	return slices.Compact(devices)
}

func requestFor(v *view, node packing.Node, intent stored.Intent) cloudprovider.LaunchRequest {
	request := launchRequest(v.options.Owner, &v.pools[node.Pool].Pool, node, intent)
	if v.options.HandOver {
		request.Taints = withTaint(request.Taints, noSchedule(TaintHolding))
	}
	if v.options.Packing.Spread.MinNodes >= 2 {
		request.PreferredZone = node.Alternatives[0].Offerings[0].Zone // The plan has balanced the zones.
	}
	return request
}
