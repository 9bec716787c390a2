package fakecluster

import (
	"slices"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning"
)

// Cluster is a cluster in memory. The zero value is empty and has no cloud. A test may
// read and set any field between calls. Only [Cluster.Now] is safe for concurrent use.
type Cluster struct {
	// Cluster holds the objects: Pods, Nodes, DaemonSets, PodDisruptionBudgets and the
	// rest. Add and remove them freely. To change one, replace it with a changed copy.
	// A pod that has a controller is replaced when it is evicted or loses its node, but
	// not when the test removes it.
	packing.Cluster
	// These go into each snapshot. The scheduler knows the Gangs too, and the
	// ProvisioningRequests get the conditions that actions give them.
	Pools                []packing.Pool
	Gangs                []packing.Gang
	ProvisioningRequests []provisioning.ProvisioningRequest

	// Cloud has the instances that become Nodes. Give it [Cluster.Now] as its clock.
	Cloud Cloud
	// Operator is the code under test. To restart it, set a new one.
	Operator Operator
	// Notices is asked for the Operator's interruptions. Nil means the Cloud, if that
	// is a source, so set it only to the AWS provider.
	Notices cloudprovider.InterruptionSource
	// OnSnapshot, if set, can add to each snapshot, such as Ensure or Templates.
	OnSnapshot func(*provisioning.Snapshot)

	// Kubelet, if set, is asked at each step what a running machine reports, and returns
	// nil for no news. The first Node is registered, and a later one gives its readiness
	// and resources. By default a machine registers 30 seconds after its launch, and is
	// ready 15 seconds later.
	Kubelet func(fake.Machine) *corev1.Node
	// PodStartup is how long a bound pod takes to get ready. PodShutdown is how long a
	// deleted one takes to go, if its grace period allows. Zero means at once.
	PodStartup, PodShutdown time.Duration
	// DriverStartup is how long a ready node takes to publish its ResourceSlices. Nodes do
	// that, and run no device plugin for NVIDIA or Neuron, if the cluster has DeviceClasses.
	DriverStartup time.Duration
	// DeviceMatcher is the scheduler's, as in [packing.Options].
	DeviceMatcher packing.DeviceMatcher
	// Start is where the clock begins. Zero means the start of 2030, in UTC.
	Start time.Time

	elapsed atomic.Int64
	// kubelets holds, by provider ID, those that have registered.
	kubelets  map[string]*kubelet
	names     names
	spent     float64
	evictions int
	lost      int
}

// Cloud is the truth about instances, whatever an operator is told.
// [*fake.Cloud] and *fakeaws.Account implement it.
type Cloud interface {
	// Hosts returns the instances that have not been terminated.
	Hosts() []fake.Host
	// PendingNotices counts the interruption notices that are there to be received.
	PendingNotices() int
}

// Now returns the time on the cluster's clock.
func (c *Cluster) Now() time.Time {
	start := c.Start
	if start.IsZero() {
		start = time.Date(2030, time.January, 1, 0, 0, 0, 0, time.UTC)
	}
	return start.Add(time.Duration(c.elapsed.Load()))
}

// Advance moves the clock in one step, and then lets the kubelets, the controllers and
// the scheduler do what is due. It does not call the Operator.
func (c *Cluster) Advance(d time.Duration) {
	if d > 0 {
		c.spent += c.Bill().Dollars() * d.Hours()
	}
	c.elapsed.Add(int64(d))
	c.edit(func() {
		c.runKubelets()
		c.admitPods()
		c.endPods()
	})
	c.edit(c.runDaemonSets)
	c.releaseClaims()
	c.schedule()
	c.startPods()
	c.updateBudgets()
}

// edit runs a change that may remove a pod by leaving nil in its place. The slices that
// the test holds stay as they were.
func (c *Cluster) edit(change func()) {
	c.Pods, c.Nodes = slices.Clone(c.Pods), slices.Clone(c.Nodes)
	change()
	c.Pods = slices.DeleteFunc(c.Pods, func(pod *corev1.Pod) bool { return pod == nil })
}

// Snapshot returns the cluster as an operator would read it now, with no interruptions.
// Later calls on the cluster leave its pods, nodes and budgets as they are.
func (c *Cluster) Snapshot() provisioning.Snapshot {
	snapshot := provisioning.Snapshot{Cluster: c.Cluster, Pools: c.Pools, Gangs: c.Gangs, ProvisioningRequests: c.ProvisioningRequests, EmptyConfirmed: true, Now: c.Now()}
	snapshot.Cluster.Pods, snapshot.Cluster.Nodes = slices.Clone(c.Pods), slices.Clone(c.Nodes)
	if c.OnSnapshot != nil {
		c.OnSnapshot(&snapshot)
	}
	return snapshot
}

// Pending returns the pods that have no node.
func (c *Cluster) Pending() []*corev1.Pod {
	return slices.DeleteFunc(slices.Clone(c.Pods), func(pod *corev1.Pod) bool { return !waits(pod) })
}

// Bill returns what the running instances cost an hour, whether or not they have joined.
func (c *Cluster) Bill() (bill instancetypes.Price) {
	for _, host := range c.hosts() {
		if host.Instance.State == cloudprovider.StateRunning {
			bill += host.Price
		}
	}
	return bill
}

// Spent returns the dollars that the instances have cost so far.
func (c *Cluster) Spent() float64 { return c.spent }

// Evictions counts the pods that actions have evicted or deleted so far.
func (c *Cluster) Evictions() int { return c.evictions }

// Lost counts the pods, other than daemons, that were not evicted first when their instance
// ended or an action deleted their Node. They had no grace period, and no budget was asked.
// Unless the test has stopped or reclaimed an instance, they are the operator's doing.
func (c *Cluster) Lost() int { return c.lost }

func (c *Cluster) hosts() []fake.Host {
	if c.Cloud == nil {
		return nil
	}
	return c.Cloud.Hosts()
}
