// Package fakecluster is a Kubernetes cluster in memory, for testing an operator from
// pending pods to the bill. It links no Kubernetes client and no AWS SDK, starts no
// goroutine, and runs on a clock that the test moves.
//
// A [Cluster] boots the instances of a fake cloud as Nodes, schedules pods, runs
// DaemonSets, replaces evicted pods and keeps PodDisruptionBudgets. Give it an
// [Operator], such as a Provisioner, and call [Cluster.Settle] or [Cluster.Run]. Or keep
// a loop of your own, with [Cluster.Advance], [Cluster.Snapshot] and [Cluster.Apply].
//
// Its scheduler filters by resources, taints, cordons, node affinity, host ports, the
// zones of bound volumes, topology spread, pod affinity, anti-affinity and device claims.
// It takes daemons first and then the highest priority, and serves every scheduler name.
// It prefers nodes much as kube-scheduler's default profile does, and is deterministic.
// It starts a gang whole, and in one domain if the gang asks for that, or not at all.
//
// The cluster differs from Kubernetes in these ways:
//
//   - Nothing is preempted, and preferred pod affinity is ignored.
//   - No volume is provisioned, attached or counted against a node's limit.
//   - A device belongs to one node and one claim, and a claim is made from its template
//     only when the pod is scheduled.
//   - Pods never fail or finish by themselves, and no image is pulled.
//   - No agent lifts a pool's startup taints.
//   - A node is unreachable as soon as its instance ends, and only the operator deletes it.
//   - Objects are not validated, and have no resource versions or finalizers.
package fakecluster
