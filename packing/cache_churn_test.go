package packing_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	policyv1 "k8s.io/api/policy/v1"
	resourcev1 "k8s.io/api/resource/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/eviction"
	"github.com/fleetpack/fleetpack/internal/nodelabels"
	"github.com/fleetpack/fleetpack/internal/randomcluster"
	"github.com/fleetpack/fleetpack/packing"
)

// churn changes a random cluster in every way that a cache could miss. It edits nothing
// in place, so an earlier state can come back.
type churn struct {
	packing.ScaleDownInput
	*rand.Rand
	// spare has the parts that the changes bring in.
	spare   packing.Input
	earlier []packing.ScaleDownInput
	// claiming is true for a cluster with device claims.
	claiming bool
}

func newChurn(t *testing.T, seed uint64) *churn {
	c := &churn{ScaleDownInput: randomEstate(t, seed).ScaleDownInput, Rand: rand.New(rand.NewPCG(seed, 7))}
	if c.claiming = seed%3 == 2; c.claiming {
		c.ScaleDownInput = estateOf(t, randomcluster.Claiming(seed, nil), seed).ScaleDownInput
	}
	if seed%2 == 0 {
		// With nothing to move and nothing worth saving, trials fail and are remembered.
		c.Options.MinSavingPercent = 60
	}
	return c
}

// step makes one change, and returns its name.
func (c *churn) step() string {
	// What was listed twice is listed once again.
	merge(&c.Input.Cluster.Pods, nil)
	merge(&c.Input.Cluster.Nodes, nil)
	c.earlier, c.spare = append(c.earlier, c.ScaleDownInput), randomcluster.New(c.Uint64N(50))
	changes := lo.Assign(c.podChanges(), c.nodeChanges(), c.objectChanges(), c.supplyChanges(), c.questionChanges())
	name := anyOf(c, slices.Sorted(maps.Keys(changes))...)
	if c.claiming && c.IntN(2) == 0 {
		c.spare = randomcluster.Claiming(c.Uint64N(50), nil)
		changes = c.deviceChanges()
		name = anyOf(c, slices.Sorted(maps.Keys(changes))...)
	}
	if c.IntN(6) == 0 {
		c.ScaleDownInput = anyOf(c, c.earlier...)
		return "an earlier state"
	}
	changes[name]()
	return name
}

func anyOf[T any](c *churn, choices ...T) (choice T) {
	if len(choices) > 0 {
		choice = choices[c.IntN(len(choices))]
	}
	return choice
}

// replace puts edited copies in the place of one or all of the members.
func replace[T any](c *churn, list *[]T, edit func(T) T) func() {
	return func() {
		one, all := c.IntN(max(len(*list), 1)), c.IntN(4) == 0
		*list = lo.Map(*list, func(member T, i int) T {
			if all || i == one {
				return edit(member)
			}
			return member
		})
	}
}

func revise[T interface{ DeepCopy() T }](c *churn, list *[]T, edit func(T)) func() {
	return replace(c, list, func(object T) T { object = object.DeepCopy(); edit(object); return object })
}

func thin[T any](c *churn, list *[]T) func() {
	return func() { *list = lo.Filter(*list, func(T, int) bool { return c.IntN(4) > 0 }) }
}

// merge adds the objects whose names are new.
func merge[T metav1.Object](list *[]T, more []T) {
	*list = lo.UniqBy(slices.Concat(*list, more), T.GetName)
}

func with(labels map[string]string, key, value string) map[string]string {
	return lo.Assign(labels, map[string]string{key: value})
}

func (c *churn) lately() metav1.Time {
	return metav1.NewTime(c.Input.Now.Add(-anyOf(c, time.Second, 10*time.Minute, time.Hour)))
}

func (c *churn) nodeName() string {
	return anyOf(c, append(lo.Map(c.Input.Cluster.Nodes, func(n *corev1.Node, _ int) string { return n.Name }), "")...)
}

func (c *churn) podChanges() map[string]func() {
	pods, other := &c.Input.Cluster.Pods, lo.FromPtr(anyOf(c, c.spare.Cluster.Pods...))
	pod := func(edit func(*corev1.Pod)) func() { return revise(c, pods, edit) }
	return map[string]func(){
		"pods go": thin(c, pods),
		"pods come": func() {
			merge(pods, lo.Filter(c.spare.Cluster.Pods, func(*corev1.Pod, int) bool { return c.IntN(3) == 0 }))
		},
		"a pod twice":     func() { *pods = slices.Concat(*pods, lo.Subset(*pods, c.IntN(len(*pods)+1), 1)) },
		"pod copied":      pod(func(p *corev1.Pod) { p.ResourceVersion += "1" }),
		"pod name":        pod(func(p *corev1.Pod) { p.Name = fmt.Sprint(len(c.earlier), p.Name) }),
		"pod namespace":   pod(func(p *corev1.Pod) { p.Namespace = anyOf(c, "", "default", "other", "limited") }),
		"pod UID":         pod(func(p *corev1.Pod) { p.UID += "x" }),
		"pod labels":      pod(func(p *corev1.Pod) { p.Labels = other.Labels }),
		"pod owner":       pod(func(p *corev1.Pod) { p.OwnerReferences = anyOf(c, other.OwnerReferences, nil) }),
		"pod created":     pod(func(p *corev1.Pod) { p.CreationTimestamp = anyOf(c, c.lately(), metav1.Time{}) }),
		"pod deleted":     pod(func(p *corev1.Pod) { p.DeletionTimestamp = new(c.lately()) }),
		"pod started":     pod(func(p *corev1.Pod) { p.Status.StartTime = new(c.lately()) }),
		"pod bound":       pod(func(p *corev1.Pod) { p.Spec.NodeName = c.nodeName() }),
		"pod nominated":   pod(func(p *corev1.Pod) { p.Status.NominatedNodeName = c.nodeName() }),
		"pod phase":       pod(func(p *corev1.Pod) { p.Status.Phase = anyOf(c, corev1.PodPending, corev1.PodRunning, corev1.PodFailed) }),
		"pod spec":        pod(func(p *corev1.Pod) { other.Spec.NodeName = p.Spec.NodeName; p.Spec = other.Spec }),
		"pod affinity":    pod(func(p *corev1.Pod) { p.Spec.Affinity = other.Spec.Affinity }),
		"pod annotations": pod(func(p *corev1.Pod) { p.Annotations = with(nil, eviction.DoNotDisrupt, anyOf(c, "true", "false", "5m")) }),
		"pod ready": pod(func(p *corev1.Pod) {
			p.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: anyOf(c, corev1.ConditionTrue, corev1.ConditionFalse)}}
		}),
		"pod resized": pod(func(p *corev1.Pod) {
			p.Status.ContainerStatuses = []corev1.ContainerStatus{{
				Name: lo.FirstOrEmpty(p.Spec.Containers).Name, Resources: &corev1.ResourceRequirements{Requests: resources("cpu", anyOf(c, "10m", "3"))},
			}}
		}),
	}
}

func (c *churn) nodeChanges() map[string]func() {
	nodes := &c.Input.Cluster.Nodes
	node := func(edit func(*corev1.Node)) func() { return revise(c, nodes, edit) }
	return map[string]func(){
		"nodes go":         thin(c, nodes),
		"nodes come":       func() { merge(nodes, c.spare.Cluster.Nodes) },
		"a node twice":     func() { *nodes = slices.Concat(*nodes, lo.Subset(*nodes, 0, 1)) },
		"node copied":      node(func(n *corev1.Node) { n.ResourceVersion += "1" }),
		"node ID":          node(func(n *corev1.Node) { n.Spec.ProviderID += "x" }),
		"node cordoned":    node(func(n *corev1.Node) { n.Spec.Unschedulable = !n.Spec.Unschedulable }),
		"node created":     node(func(n *corev1.Node) { n.CreationTimestamp = c.lately() }),
		"node deleted":     node(func(n *corev1.Node) { n.DeletionTimestamp = new(c.lately()) }),
		"node annotations": node(func(n *corev1.Node) { n.Annotations = with(nil, eviction.DoNotDisrupt, "true") }),
		"node capacity":    node(func(n *corev1.Node) { n.Status.Capacity = resources("cpu", "64") }),
		"node allocatable": node(func(n *corev1.Node) {
			n.Status.Allocatable = lo.Assign(n.Status.Allocatable, resources("cpu", anyOf(c, "1", "32")))
		}),
		"node labels": node(func(n *corev1.Node) {
			key := anyOf(c, zoneKey, instancetypes.LabelNodePool, corev1.LabelInstanceTypeStable, nodelabels.Owner)
			n.Labels = with(n.Labels, key, anyOf(c, *nodes...).Labels[key]+anyOf(c, "", "", "x"))
		}),
		"node taints": node(func(n *corev1.Node) {
			key := anyOf(c, "example.com/dedicated", nodelabels.HoldingTaint, nodelabels.LeavingTaint, corev1.TaintNodeNotReady)
			n.Spec.Taints = []corev1.Taint{{Key: key, Effect: anyOf(c, corev1.TaintEffectNoSchedule, corev1.TaintEffectPreferNoSchedule)}}[:c.IntN(2)]
		}),
		"node ready": node(func(n *corev1.Node) {
			status := anyOf(c, corev1.ConditionTrue, corev1.ConditionFalse, corev1.ConditionUnknown)
			n.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: status, LastTransitionTime: c.lately()}}
		}),
		"node launching": func() {
			types, pool := c.Input.InstanceTypes[c.Input.Pools[0].NodeClass], c.Input.Pools[0].Name
			if id := lo.FromPtr(anyOf(c, append(slices.Clip(*nodes), nil)...)).Spec.ProviderID; len(types) > 0 && len(types[0].Offerings) > 0 {
				c.Input.Launching = []packing.LaunchingNode{{
					ProviderID: lo.CoalesceOrEmpty(id, "new"), Pool: pool, InstanceType: &types[0], Offering: anyOf(c, types[0].Offerings...), Closed: c.IntN(4) == 0,
				}}
			}
		},
		"nodes launched": func() { c.Input.Launching = nil },
	}
}

func (c *churn) objectChanges() map[string]func() {
	own, spare := &c.Input.Cluster, &c.spare.Cluster
	return map[string]func(){
		"another order": func() { c.Input = randomcluster.Shuffled(c.Input, c.Uint64()) },
		"daemons go":    thin(c, &own.DaemonSets),
		"daemons come":  func() { merge(&own.DaemonSets, spare.DaemonSets) },
		"daemon status": revise(c, &own.DaemonSets, func(d *appsv1.DaemonSet) { d.Status.NumberReady++ }),
		"daemon size": revise(c, &own.DaemonSets, func(d *appsv1.DaemonSet) {
			d.Spec.Template.Spec.Containers[0].Resources = corev1.ResourceRequirements{Requests: resources("cpu", "700m")}
		}),
		"claims go":  thin(c, &own.PersistentVolumeClaims),
		"volumes go": thin(c, &own.PersistentVolumes),
		"storage comes": func() {
			merge(&own.PersistentVolumeClaims, spare.PersistentVolumeClaims)
			merge(&own.PersistentVolumes, spare.PersistentVolumes)
		},
		"storage class": revise(c, &own.StorageClasses, func(s *storagev1.StorageClass) { *s = storagev1.StorageClass{ObjectMeta: s.ObjectMeta} }),
		"volume limit": func() {
			own.CSINodes = []*storagev1.CSINode{{ObjectMeta: metav1.ObjectMeta{Name: c.nodeName()}, Spec: storagev1.CSINodeSpec{
				Drivers: []storagev1.CSINodeDriver{{Name: instancetypes.EBSDriver, Allocatable: &storagev1.VolumeNodeResources{Count: new(c.Int32N(2))}}},
			}}}
		},
		"namespace":      revise(c, &own.Namespaces, func(n *corev1.Namespace) { n.Labels["team"] = anyOf(c, "red", "blue") }),
		"limit range":    revise(c, &own.LimitRanges, func(l *corev1.LimitRange) { l.Namespace = anyOf(c, "default", "other") }),
		"runtime class":  revise(c, &own.RuntimeClasses, func(r *nodev1.RuntimeClass) { r.Overhead.PodFixed = resources("cpu", "1") }),
		"priority class": revise(c, &own.PriorityClasses, func(p *schedulingv1.PriorityClass) { p.Value = -p.Value }),
		"budgets go":     thin(c, &own.PodDisruptionBudgets),
		"budget comes": func() {
			pod := lo.FromPtr(anyOf(c, own.Pods...))
			merge(&own.PodDisruptionBudgets, []*policyv1.PodDisruptionBudget{{
				ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name},
				Spec:       policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{MatchLabels: pod.Labels}},
				Status:     policyv1.PodDisruptionBudgetStatus{DesiredHealthy: 1, CurrentHealthy: 1},
			}})
		},
		"budget status":   revise(c, &own.PodDisruptionBudgets, func(b *policyv1.PodDisruptionBudget) { b.Status.DisruptionsAllowed = c.Int32N(4) }),
		"budget selector": revise(c, &own.PodDisruptionBudgets, func(b *policyv1.PodDisruptionBudget) { b.Spec.Selector = anyOf(c, nil, &metav1.LabelSelector{}) }),
	}
}

func (c *churn) deviceChanges() map[string]func() {
	own, spare := &c.Input.Cluster, &c.spare.Cluster
	return map[string]func(){
		"device claims go": thin(c, &own.ResourceClaims),
		"slices go":        thin(c, &own.ResourceSlices),
		"device claims come": func() {
			merge(&own.Pods, spare.Pods)
			merge(&own.ResourceClaims, spare.ResourceClaims)
			merge(&own.ResourceClaimTemplates, spare.ResourceClaimTemplates)
		},
		"no device objects": func() {
			own.ResourceClaims, own.ResourceClaimTemplates, own.ResourceSlices, own.DeviceClasses = nil, nil, nil, nil
		},
		"device classes":   func() { own.DeviceClasses = spare.DeviceClasses },
		"claim templates":  func() { own.ResourceClaimTemplates = spare.ResourceClaimTemplates },
		"device templates": func() { c.Input.Options.DeviceTemplates = anyOf(c, c.spare.Options.DeviceTemplates, nil) },
		"device matcher": func() {
			c.Input.Options.DeviceMatcher = anyOf[packing.DeviceMatcher](c, nil, matcherFunc(func(string, *resourcev1.Device) bool { return true }))
		},
		"claim released": revise(c, &own.ResourceClaims, func(r *resourcev1.ResourceClaim) { r.Status = resourcev1.ResourceClaimStatus{} }),
		"slice shrinks":  revise(c, &own.ResourceSlices, func(s *resourcev1.ResourceSlice) { s.Spec.Devices = lo.Drop(s.Spec.Devices, 1) }),
		"slice moves":    revise(c, &own.ResourceSlices, func(s *resourcev1.ResourceSlice) { s.Spec.NodeName = new(c.nodeName()) }),
		"pod needs no claim": revise(c, &own.Pods, func(p *corev1.Pod) {
			p.Status.ResourceClaimStatuses = anyOf(c, nil, []corev1.PodResourceClaimStatus{{Name: "own"}})
		}),
	}
}

func (c *churn) supplyChanges() map[string]func() {
	in, other := &c.Input, anyOf(c, c.spare.Pools...)
	pool := func(edit func(*packing.Pool)) func() {
		return replace(c, &in.Pools, func(p packing.Pool) packing.Pool { edit(&p); return p })
	}
	return map[string]func(){
		"other pools":       func() { in.Pools = c.spare.Pools },
		"pool requirements": pool(func(p *packing.Pool) { p.Requirements = other.Requirements }),
		"pool labels":       pool(func(p *packing.Pool) { p.Labels = other.Labels }),
		"pool taints":       pool(func(p *packing.Pool) { p.Taints, p.StartupTaints = other.Taints, other.StartupTaints }),
		"pool limits":       pool(func(p *packing.Pool) { p.Limits = anyOf(c, nil, resources("cpu", "8"), resources("nodes", "2")) }),
		"pool weight":       pool(func(p *packing.Pool) { p.Weight = c.IntN(3) }),
		"pool premium":      pool(func(p *packing.Pool) { p.MaxPremiumPercent = anyOf(c, nil, new(0), new(-1)) }),
		"pool static":       pool(func(p *packing.Pool) { p.Replicas = anyOf(c, nil, new(1), new(3)) }),
		"pool expiry":       pool(func(p *packing.Pool) { p.Disruption.ExpireAfter = anyOf(c, 0, time.Minute) }),
		"pool budget":       pool(func(p *packing.Pool) { p.Disruption.Budgets = []packing.Budget{{Nodes: fmt.Sprint(c.IntN(4))}} }),
		"other catalog":     func() { in.InstanceTypes = c.spare.InstanceTypes },
		"shorter catalog": func() {
			in.InstanceTypes = lo.MapValues(in.InstanceTypes, func(types []instancetypes.InstanceType, _ string) []instancetypes.InstanceType {
				return anyOf(c, slices.Clone(types), lo.Drop(types, 1), types[:len(types)/2])
			})
		},
		"unavailable": func() {
			in.Unavailable = []packing.Unavailability{{
				Pool: anyOf(c, "", in.Pools[0].Name), Message: anyOf(c, "", "refused"),
				Requirements: instancetypes.Requirements{{Key: zoneKey, Operator: instancetypes.In, Values: []string{
					lo.FromPtr(anyOf(c, in.Cluster.Nodes...)).Labels[zoneKey],
				}}}[:c.IntN(2)],
			}}[:min(c.IntN(4), 1)]
		},
	}
}

func (c *churn) questionChanges() map[string]func() {
	in := &c.Input
	return map[string]func(){
		"time passes":   func() { in.Now = in.Now.Add(anyOf(c, time.Second, time.Minute, time.Hour)) },
		"options":       func() { in.Options = c.spare.Options; in.Options.Spread.MinNodes = c.IntN(3) },
		"tolerations":   func() { in.Options.TolerateExtendedResources = !in.Options.TolerateExtendedResources },
		"owner":         func() { in.OwnerID = c.spare.OwnerID },
		"headroom":      func() { in.Templates, in.NodeRequests = c.spare.Templates, c.spare.NodeRequests },
		"leaving":       func() { in.Leaving = []string{c.nodeName()} },
		"opened":        func() { in.Opened = []string{c.nodeName()} },
		"min saving":    func() { c.Options.MinSavingPercent = anyOf(c, -1, 30, 90) },
		"tight fits":    func() { c.Options.AvoidTightFits = !c.Options.AvoidTightFits },
		"eviction cost": func() { c.Options.EvictionCost = anyOf(c, 0, estateCent, instancetypes.Dollar) },
		"steps":         func() { c.Options.MergeInSteps = !c.Options.MergeInSteps },
		"growth":        func() { in.Growth = map[string]float64{in.Pools[0].Name: anyOf(c, 0, 0.1, 1)} },
		"steering":      func() { c.Options.NoSteering = !c.Options.NoSteering },
		"jobs":          func() { c.Options.ConsolidateJobs = !c.Options.ConsolidateJobs },
		"facts": func() {
			c.Facts = map[string]packing.NodeFacts{c.nodeName(): anyOf(c, []packing.NodeFacts{
				{PoolChanged: true}, {Gone: true}, {Interrupted: true}, {Closed: true}, {Settled: "no"}, {BusyUntil: in.Now.Add(time.Hour)}, {Moved: 3}, {LaunchedAt: in.Now}, {Request: &packing.NodeRequest{Name: "own"}},
			}...)}
		},
	}
}
