package savings

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/admission"
	"github.com/fleetpack/fleetpack/internal/kube"
)

type workload struct{ namespace, kind, name string }

func (w workload) String() string { return w.namespace + "/" + w.name }

const staticPod = "StaticPod"

// cronRun is the end of the name of a CronJob's Job: its time, in minutes since 1970.
var cronRun = regexp.MustCompile(`-\d{8}$`)

// workloadOf goes by names, since a dump seldom has the ReplicaSets and Jobs in between.
func workloadOf(pod *corev1.Pod) workload {
	namespace, owner := kube.Namespace(pod.Namespace), metav1.GetControllerOfNoCopy(pod)
	switch set := kube.DaemonSetOf(pod); {
	case set != "":
		return workload{namespace, lo.Ternary(lo.HasKey(pod.Annotations, corev1.MirrorPodAnnotationKey), staticPod, "DaemonSet"), set}
	case kube.PartOfNode(pod):
		return workload{namespace, staticPod, strings.TrimSuffix(pod.Name, "-"+pod.Spec.NodeName)}
	case owner == nil:
		return workload{namespace, "Pod", pod.Name}
	case owner.Kind == "Job" && cronRun.MatchString(owner.Name):
		return workload{namespace, "CronJob", cronRun.ReplaceAllString(owner.Name, "")}
	case owner.Kind == "ReplicaSet":
		for _, by := range [][2]string{{"Deployment", "pod-template-hash"}, {"Rollout", "rollouts-pod-template-hash"}} {
			if name, found := strings.CutSuffix(owner.Name, "-"+pod.Labels[by[1]]); found {
				return workload{namespace, by[0], name}
			}
		}
	}
	return workload{namespace, owner.Kind, owner.Name}
}

type ledger map[workload]*Share

func (l ledger) add(w workload, cost Money) {
	if l[w] == nil {
		l[w] = &Share{Namespace: w.namespace, Kind: w.kind, Name: w.name}
	}
	l[w].Pods++
	l[w].Cost += cost
}

func (l ledger) shares() []Share {
	shares := lo.MapToSlice(l, func(_ workload, s *Share) Share { return *s })
	slices.SortFunc(shares, func(a, b Share) int {
		return cmp.Or(cmp.Compare(b.Cost, a.Cost), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Kind, b.Kind))
	})
	return shares
}

// spendOf divides what each node costs, after the Savings Plan, among its pods by their requests.
func spendOf(c *cluster, commitment Commitment) Spend {
	covered := c.fleet.coverable()
	spend := Spend{UnusedCommitment: commitment.unused(covered.cost())}
	shares := apportion(commitment.charge(covered.cost())-spend.UnusedCommitment, lo.Map(covered, func(m *machine, _ int) float64 { return float64(m.price) }))
	paid := map[*machine]Money{}
	for i, m := range covered {
		paid[m] = shares[i]
	}

	scales, namespaces, workloads, daemons := newScales(c), ledger{}, ledger{}, ledger{}
	for _, m := range c.fleet.where(func(m *machine) bool { return m.held != NoteUnpriced }) {
		pods := slices.Concat(m.pods, m.daemons)
		parts := apportion(lo.ValueOr(paid, m, m.price), scales.weigh(m, pods))
		spend.Idle += parts[len(pods)]
		for i, pod := range pods {
			if w := workloadOf(pod); i < len(m.pods) {
				spend.Workloads += parts[i]
				workloads.add(w, parts[i])
				namespaces.add(workload{namespace: w.namespace}, parts[i])
			} else {
				spend.Daemons += parts[i]
				daemons.add(w, parts[i])
			}
		}
	}
	spend.ByNamespace, spend.ByWorkload, spend.ByDaemon = namespaces.shares(), workloads.shares(), daemons.shares()
	return spend
}

// scales says what part of a node's price a pod accounts for.
type scales struct {
	rules *admission.Rules
	// ordinary is the median on-demand price of a unit of size, on types with no accelerator.
	ordinary float64
	// devices has, by claim, those that it gives each of its pods.
	devices map[types.NamespacedName]float64
}

func newScales(c *cluster) scales {
	var rates []float64
	for _, class := range c.input.InstanceTypes {
		for i := range class {
			if rate := rateOf(&class[i]); !class[i].Accelerated && rate > 0 {
				rates = append(rates, rate)
			}
		}
	}
	slices.Sort(rates)
	objects := c.input.Cluster
	return scales{
		rules: admission.NewRules(objects.LimitRanges, objects.RuntimeClasses, objects.PriorityClasses), ordinary: lo.NthOr(rates, len(rates)/2, 0),
		devices: lo.SliceToMap(objects.ResourceClaims, func(claim *resourcev1.ResourceClaim) (types.NamespacedName, float64) {
			return kube.Name(claim), float64(len(lo.FromPtr(claim.Status.Allocation).Devices.Results)) / float64(max(len(claim.Status.ReservedFor), 1))
		}),
	}
}

// claimed counts a pod's devices, and one for a claim whose allocation is not in the dump.
func (s scales) claimed(pod *corev1.Pod) float64 {
	return lo.SumBy(pod.Spec.ResourceClaims, func(claim corev1.PodResourceClaim) float64 {
		status, _ := lo.Find(pod.Status.ResourceClaimStatuses, func(status corev1.PodResourceClaimStatus) bool { return status.Name == claim.Name })
		name := lo.FromPtr(cmp.Or(claim.ResourceClaimName, status.ResourceClaimName))
		return cmp.Or(s.devices[types.NamespacedName{Namespace: kube.Namespace(pod.Namespace), Name: name}], 1)
	})
}

// size counts a vCPU as nine GiB, which is near what EC2's c, m and r families charge.
func size(capacity corev1.ResourceList) (cpu, memory float64) {
	return 9 * capacity.Cpu().AsApproximateFloat64(), capacity.Memory().AsApproximateFloat64() / (1 << 30)
}

func rateOf(t *instancetypes.InstanceType) float64 {
	o, _ := lo.Find(t.Offerings, func(o instancetypes.Offering) bool { return o.CapacityType == instancetypes.OnDemand })
	cpu, memory := size(t.Capacity)
	return float64(o.Price) / max(cpu+memory, 1)
}

func (s scales) requests(pod *corev1.Pod) (amounts kube.Amounts) {
	spec := &pod.Spec
	if pod.CreationTimestamp.IsZero() {
		spec, _ = s.rules.Admit(pod.Namespace, spec) // A pod that runs was not refused.
	}
	_ = amounts.Measure(spec, &pod.Status) // It takes room, valid or not.
	return amounts
}

// weigh returns a weight for each pod, and a last one for what no pod has asked for.
func (s scales) weigh(m *machine, pods []*corev1.Pod) []float64 {
	weights := make([]float64, len(pods)+1)
	requests := lo.Map(pods, func(pod *corev1.Pod, _ int) kube.Amounts { return s.requests(pod) })
	room := kube.AmountsOf(lo.Assign(m.kind.Allocatable, m.node.Status.Allocatable))
	part := func(i int, name corev1.ResourceName) float64 {
		return float64(requests[i].Of(name)) / float64(max(room.Of(name), 1))
	}
	divide := func(worth float64, partOf func(pod int) float64) {
		parts := lo.Times(len(pods), partOf)
		used := lo.Sum(parts)
		for i, part := range parts {
			weights[i] += worth * part / max(used, 1)
		}
		weights[len(pods)] += worth * max(1-used, 0)
	}
	cpu, memory := size(m.kind.Capacity)
	divide(cpu, func(i int) float64 { return part(i, corev1.ResourceCPU) })
	divide(memory, func(i int) float64 { return part(i, corev1.ResourceMemory) })
	if m.kind.Accelerated && s.ordinary > 0 {
		whole := []corev1.ResourceName{instancetypes.ResourceNVIDIAGPU, instancetypes.ResourceAMDGPU, instancetypes.ResourceGaudi, instancetypes.ResourceNeuron}
		devices := lo.SumBy(whole, func(name corev1.ResourceName) int64 { return kube.Amount(name, m.kind.Capacity[name]) })
		// Accelerators are worth what the type costs beyond an ordinary one of its size.
		divide((cpu+memory)*max(rateOf(m.kind)/s.ordinary-1, 0), func(i int) float64 {
			requested := lo.SumBy(whole, func(name corev1.ResourceName) float64 { return part(i, name) })
			return requested + part(i, instancetypes.ResourceNeuronCore) + s.claimed(pods[i])/float64(max(devices, 1))
		})
	}
	return weights
}
