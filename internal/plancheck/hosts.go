package plancheck

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/nodelabels"
	"github.com/fleetpack/fleetpack/packing"
)

// longestBoot is the age beyond which no node is taken to be booting.
const longestBoot = time.Hour

const providerPrefix = "plancheck:///"

// Host is a node that has finished booting, with its pods.
type Host struct {
	Node *corev1.Node
	// VolumeLimits is the number of volumes that pods may attach, by CSI driver.
	VolumeLimits map[string]int
	// Pods have been admitted and bound.
	Pods   []*corev1.Pod
	Slices []*resourcev1.ResourceSlice

	pool string
}

// String names the host, its type and its zone.
func (h *Host) String() string {
	return fmt.Sprintf("%s (%s in %s)", h.Node.Name, h.Node.Labels[corev1.LabelInstanceTypeStable], h.Node.Labels[corev1.LabelTopologyZone])
}

// NodeLabels returns all the labels of a new node, aliases included.
func NodeLabels(name string, planned map[string]string, t *instancetypes.InstanceType, offering instancetypes.Offering) map[string]string {
	labels := make(map[string]string, 2*len(t.Labels)+len(planned)+8)
	maps.Copy(labels, planned)
	maps.Copy(labels, t.Labels)
	for key, value := range map[string]string{
		corev1.LabelHostname:             name,
		corev1.LabelTopologyZone:         offering.Zone,
		instancetypes.LabelZoneID:        offering.ZoneID,
		instancetypes.LabelCapacityType:  string(offering.CapacityType),
		instancetypes.LabelReservationID: offering.ReservationID,
	} {
		if value != "" {
			labels[key] = value
		}
	}
	if offering.CapacityType == instancetypes.Reserved {
		labels[instancetypes.LabelReservationType] = "default"
		labels[instancetypes.LabelReservationInterruptible] = fmt.Sprint(offering.ReservationKind == instancetypes.InterruptibleReservation)
	}
	if offering.ReservationKind == instancetypes.CapacityBlock {
		labels[instancetypes.LabelReservationType] = "capacity-block"
	}
	if offering.Partition > 0 {
		labels[instancetypes.LabelPartition] = fmt.Sprint(offering.Partition)
	}
	addAliases(labels)
	fill(&labels, nodelabels.AutoModeAliases(labels))
	return labels
}

func addAliases(labels map[string]string) {
	for alias, stable := range map[string]string{
		"beta.kubernetes.io/arch":           corev1.LabelArchStable,
		"beta.kubernetes.io/os":             corev1.LabelOSStable,
		"topology.ebs.csi.aws.com/zone":     corev1.LabelTopologyZone,
		corev1.LabelInstanceType:            corev1.LabelInstanceTypeStable,
		corev1.LabelFailureDomainBetaZone:   corev1.LabelTopologyZone,
		corev1.LabelFailureDomainBetaRegion: corev1.LabelTopologyRegion,
	} {
		if value, ok := labels[stable]; ok {
			labels[alias] = cmp.Or(labels[alias], value)
		}
	}
}

// newHost returns a planned node as one of its alternatives, with only its daemons.
func (s *snapshot) newHost(name string, node *packing.Node, t *instancetypes.InstanceType, offering instancetypes.Offering) *Host {
	host := &Host{pool: node.Pool, VolumeLimits: s.volumeLimits(node.Pool, t), Node: &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: NodeLabels(name, node.Labels, t, offering)},
		Spec:       corev1.NodeSpec{ProviderID: providerPrefix + name},
		Status:     corev1.NodeStatus{Capacity: t.Capacity, Allocatable: t.Allocatable},
	}}
	if pool := s.pool(node.Pool); pool != nil {
		host.Node.Spec.Taints = pool.Taints
	}
	s.expectDevices(host, t)
	s.addDaemons(host)
	return host
}

// addDaemons binds the daemon pods that a host should have and lacks.
func (s *snapshot) addDaemons(host *Host) {
	for _, daemon := range s.daemons {
		present := slices.ContainsFunc(host.Pods, func(pod *corev1.Pod) bool {
			return pod.Namespace == daemon.Namespace && daemonSetOf(pod) == daemon.Name
		})
		if !present && (selects(daemon, host.Node) || s.comesLate(daemon, host)) && tolerates(daemon, host.Node) {
			pod := *daemon
			pod.Name += "-" + host.Node.Name
			host.bind(&pod)
		}
	}
}

func (h *Host) bind(admitted *corev1.Pod) {
	pod := *admitted
	pod.Spec.NodeName = h.Node.Name
	h.Pods = append(h.Pods, &pod)
}

// existingHosts returns the running and launching nodes, as they will be once
// those that boot are ready and those that leave are gone.
func (s *snapshot) existingHosts() []*Host {
	var hosts []*Host
	registered := map[string]bool{}
	for _, node := range s.Cluster.Nodes {
		registered[node.Spec.ProviderID] = true
		if !s.isLeaving(node) {
			hosts = append(hosts, s.registeredHost(node))
		}
	}
	for _, launching := range s.Launching {
		if !registered[launching.ProviderID] {
			host := s.launchingHost(s.freeName("launching", hosts), launching)
			host.Node.Spec.ProviderID = launching.ProviderID
			hosts = append(hosts, host)
		}
	}
	return hosts
}

func (s *snapshot) freeName(prefix string, hosts []*Host) string {
	for i := len(hosts); ; i++ {
		name := fmt.Sprintf("%s-%d", prefix, i)
		taken := func(h *Host) bool { return h.Node.Name == name || h.Node.Spec.ProviderID == providerPrefix+name }
		if s.node(name) == nil && !slices.ContainsFunc(hosts, taken) {
			return name
		}
	}
}

func (s *snapshot) launchingHost(name string, launching packing.LaunchingNode) *Host {
	return s.newHost(name, &packing.Node{Pool: launching.Pool, Labels: launching.Labels}, launching.InstanceType, launching.Offering)
}

func (s *snapshot) registeredHost(node *corev1.Node) *Host {
	host := &Host{Node: node.DeepCopy(), VolumeLimits: s.reportedLimits(node), Slices: s.slicesOn(node.Name)}
	if pool := s.poolOf(node); pool != nil {
		host.pool = pool.Name
	}
	s.finishBooting(host)
	addAliases(host.Node.Labels)
	for _, pod := range s.Cluster.Pods {
		nominated := pod.Status.NominatedNodeName == node.Name && s.isNominated(pod) && len(s.skipReasons(pod)) == 1
		if pod.Spec.NodeName == node.Name && !isFinished(pod) || nominated {
			host.bind(s.admitted(pod))
		}
	}
	s.addDaemons(host)
	return host
}

// finishBooting gives a new node what is still expected of it, and lifts the taints that will go.
func (s *snapshot) finishBooting(host *Host) {
	node := host.Node
	if i := slices.IndexFunc(s.Launching, func(l packing.LaunchingNode) bool { return l.ProviderID == node.Spec.ProviderID }); i >= 0 {
		host.pool = s.Launching[i].Pool
		fill(&node.Labels, s.launchingHost(node.Name, s.Launching[i]).Node.Labels)
		host.expect(s.Launching[i].InstanceType)
		s.expectDevices(host, s.Launching[i].InstanceType)
	} else if s.now().Sub(node.CreationTimestamp.Time) > longestBoot {
		return
	}
	passing := []string{corev1.TaintNodeNotReady, "node.cloudprovider.kubernetes.io/uninitialized", nodelabels.HoldingTaint}
	if pool := s.pool(host.pool); pool != nil {
		for _, taint := range pool.StartupTaints {
			passing = append(passing, taint.Key)
		}
		if t := s.instanceType(pool.NodeClass, node.Labels[corev1.LabelInstanceTypeStable]); t != nil {
			if !isReady(node) {
				host.expect(t)
			}
			s.expectDevices(host, t)
		}
	}
	node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return slices.Contains(passing, taint.Key) })
	node.Status.Conditions = nil
}

func (h *Host) expect(t *instancetypes.InstanceType) {
	status := &h.Node.Status
	for name, amount := range status.Allocatable {
		if amount.IsZero() {
			delete(status.Allocatable, name)
			delete(status.Capacity, name)
		}
	}
	fill(&status.Allocatable, t.Allocatable)
	fill(&status.Capacity, t.Capacity)
	fill(&h.VolumeLimits, t.VolumeLimits)
}

func isReady(node *corev1.Node) bool {
	return !slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status != corev1.ConditionTrue
	})
}

func (s *snapshot) now() time.Time {
	now := s.Now
	for _, node := range s.Cluster.Nodes {
		if s.Now.IsZero() && node.CreationTimestamp.After(now) {
			now = node.CreationTimestamp.Time
		}
	}
	return now
}

// hostOf returns the host that a plan means, or nil.
func hostOf(hosts []*Host, node packing.ExistingNode) *Host {
	for _, host := range hosts {
		if host.Node.Name == node.Name || node.Name == "" && host.Node.Spec.ProviderID == node.ProviderID {
			return host
		}
	}
	return nil
}
