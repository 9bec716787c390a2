package provisioning_test

import (
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/fake/fakecluster"
)

// annotationLife is how long a job's pod runs.
const annotationLife = "example.com/life"

// simScript tells the fake cluster what happens to it: when each machine boots and
// dies, how many replicas each workload wants, and when a job ends.
type simScript struct {
	cluster   fakecluster.Cluster
	cloud     *fake.Cloud
	elapsed   time.Duration
	hosts     []*simHost
	workloads []*simWorkload
}

type simHost struct {
	fake.Machine
	// The node registers, gets ready and dies at these times, or never if they are zero.
	registersAt, readyAt, diesAt time.Duration
	dead, ready                  bool
	// used is true once it has had a pod.
	used bool
}

// doomed reports whether the host's pods are lost whatever the operator does.
func (h *simHost) doomed() bool { return h.diesAt > 0 || h.dead || !h.ready }

type simWorkload struct {
	fake.Workload
	replicas int
	// life is set for a job, whose pods must not be evicted and end by themselves.
	life     func() time.Duration
	budgeted bool
}

func (s *simScript) begin(options fake.Options) {
	s.elapsed, options.Now = time.Second, s.now
	s.cloud = lo.Must(fake.NewCloud(options))
	s.cluster.Start, s.cluster.PodStartup, s.cluster.PodShutdown = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC), 10*time.Second, 15*time.Second
	s.cluster.Cloud, s.cluster.Kubelet = s.cloud, s.report
}

func (s *simScript) now() time.Time { return s.cluster.Start.Add(s.elapsed) }

func (s *simScript) due(at time.Duration) bool { return at > 0 && s.elapsed >= at }

// host returns the host of a node's name, or nil.
func (s *simScript) host(name string) *simHost {
	h, _ := lo.Find(s.hosts, func(h *simHost) bool { return h.Instance.HostName == name })
	return h
}

func (s *simScript) node(h *simHost) *corev1.Node {
	node, _ := lo.Find(s.cluster.Nodes, func(node *corev1.Node) bool { return node.Name == h.Instance.HostName })
	return node
}

// pod returns the cluster's own version of a pod, or nil.
func (s *simScript) pod(like *corev1.Pod) *corev1.Pod {
	pod, _ := lo.Find(s.cluster.Pods, func(pod *corev1.Pod) bool { return pod.UID == like.UID })
	return pod
}

func (s *simScript) workloadOf(pod *corev1.Pod) *simWorkload {
	w, _ := lo.Find(s.workloads, func(w *simWorkload) bool { return w.Name == pod.Labels["app"] })
	return w
}

func (s *simScript) report(machine fake.Machine) *corev1.Node {
	switch h := s.host(machine.Instance.HostName); {
	case h == nil:
	case s.due(h.registersAt):
		h.registersAt = 0
		return machine.Node(fake.Booting, s.now())
	case s.due(h.readyAt):
		h.readyAt, h.ready = 0, true
		return machine.Node(fake.Ready, s.now())
	}
	return nil
}

// work lets the cluster catch up with the clock.
func (s *simScript) work() {
	for _, h := range s.hosts {
		if !h.dead && s.due(h.diesAt) {
			h.dead = true
			lo.Must0(s.cloud.Reclaim(h.Instance.ID))
		}
	}
	s.hosts = slices.DeleteFunc(s.hosts, func(h *simHost) bool { return h.dead && s.node(h) == nil })
	s.cluster.Pods = lo.Reject(s.cluster.Pods, func(pod *corev1.Pod, _ int) bool {
		return isJob(pod) && running(pod) && s.now().Sub(pod.Status.StartTime.Time) >= lo.Must(time.ParseDuration(pod.Annotations[annotationLife]))
	})
	s.cluster.Advance(s.now().Sub(s.cluster.Now()))
	scaled := false
	for _, w := range s.workloads {
		active := lo.CountBy(s.cluster.Pods, func(pod *corev1.Pod) bool { return pod.DeletionTimestamp == nil && pod.Labels["app"] == w.Name })
		if active < w.replicas || active > w.replicas && w.life == nil {
			s.cluster.Scale(w.Workload, w.replicas, w.edit)
			scaled = true
		}
	}
	if scaled {
		s.cluster.Advance(0)
	}
}

func (w *simWorkload) edit(pod *corev1.Pod) {
	if w.life != nil {
		makeJob(pod, w.life())
	}
}

func makeJob(pod *corev1.Pod, life time.Duration) {
	pod.Annotations = map[string]string{"karpenter.sh/do-not-disrupt": "true", annotationLife: life.String()}
}

func isJob(pod *corev1.Pod) bool { return pod.Annotations[annotationLife] != "" }

func running(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}
