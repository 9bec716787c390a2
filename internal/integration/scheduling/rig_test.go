package scheduling_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/fleetpack/fleetpack/internal/integration/harness"
)

// Pinning a pod with a selector or with taints would change what its spreads
// count. So the rig is a scheduler extender: it is told which nodes passed all
// of the scheduler's own filters, and narrows them to the planned one. Pods and
// nodes stay as the plan saw them.
//
// Preemption would hide a refusal, and the rig provisions volumes itself.
const schedulerConfig = `percentageOfNodesToScore: 100
extenders: [{urlPrefix: %q, filterVerb: filter, nodeCacheCapable: true, httpTimeout: 2m}]
profiles:
- schedulerName: default-scheduler
  plugins:
    postFilter: {disabled: [{name: DefaultPreemption}]}
    preBind: {disabled: [{name: VolumeBinding}]}
`

// rig asks a real scheduler about one pod at a time.
type rig struct {
	t         *testing.T
	client    kubernetes.Interface
	questions chan question
	updates   chan *corev1.Pod
	// claims has the ResourceClaims that are stored, and is nil for a world with no devices.
	claims map[types.NamespacedName]bool
}

// question is a call to the extender. Its answer is the nodes that remain.
type question struct {
	Pod       *corev1.Pod
	NodeNames []string
	answer    chan []string
}

// verdict is what the scheduler made of a pod.
type verdict struct {
	pod *corev1.Pod
	// feasible lists, sorted, the nodes that passed the scheduler's filters.
	feasible []string
	// refusal is the scheduler's message if it did not bind the pod.
	refusal string
}

// newRig gives the flags to both the API server and the scheduler.
func newRig(t *testing.T, flags ...string) *rig {
	t.Helper()
	r := &rig{t: t, questions: make(chan question), updates: make(chan *corev1.Pod)}
	extender := httptest.NewServer(http.HandlerFunc(r.filter))
	t.Cleanup(extender.Close)
	plane := harness.StartControlPlane(t, harness.Options{SchedulerConfig: fmt.Sprintf(schedulerConfig, extender.URL), APIServerFlags: flags, SchedulerFlags: flags})
	config := rest.CopyConfig(plane.Config)
	config.ContentType = runtime.ContentTypeProtobuf
	r.client = kubernetes.NewForConfigOrDie(config)

	factory := informers.NewSharedInformerFactory(r.client, 0)
	_, err := factory.Core().V1().Pods().Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{UpdateFunc: func(_, pod any) {
		select {
		case r.updates <- pod.(*corev1.Pod):
		case <-t.Context().Done():
		}
	}})
	require.NoError(t, err)
	factory.Start(t.Context().Done())
	t.Cleanup(factory.Shutdown)
	factory.WaitForCacheSync(t.Context().Done())
	r.createFixtures()
	return r
}

func (r *rig) filter(w http.ResponseWriter, request *http.Request) {
	q := question{answer: make(chan []string, 1)}
	if err := json.NewDecoder(request.Body).Decode(&q); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	select {
	case r.questions <- q:
		_ = json.NewEncoder(w).Encode(struct{ NodeNames []string }{<-q.answer}) // The scheduler reports a lost reply.
	case <-r.t.Context().Done():
	}
}

// offer submits a pod, and lets the scheduler bind it to the node if it finds
// exactly the expected nodes feasible. A pod that is not bound is deleted.
func (r *rig) offer(pod *corev1.Pod, node string, expected []string) verdict {
	pods := r.client.CoreV1().Pods(pod.Namespace)
	v, timeout := verdict{pod: create(r, pods.Create, pod)}, time.After(2*time.Minute)
	for asked := false; ; {
		select {
		case q := <-r.questions:
			remaining := []string{}
			if q.Pod.UID == v.pod.UID && !asked {
				asked, v.feasible = true, slices.Sorted(slices.Values(q.NodeNames))
				if slices.Equal(v.feasible, expected) && slices.Contains(v.feasible, node) {
					remaining = []string{node}
				}
			}
			q.answer <- remaining
		case update := <-r.updates:
			if update.UID != v.pod.UID {
				continue
			}
			if v.pod = update; update.Spec.NodeName != "" {
				return v
			}
			if v.refusal = refusalOf(update); v.refusal != "" {
				require.NoError(r.t, pods.Delete(r.t.Context(), pod.Name, *metav1.NewDeleteOptions(0)))
				return v
			}
		case <-timeout:
			r.t.Fatalf("the scheduler has said nothing of pod %s", pod.Name)
		}
	}
}

func refusalOf(pod *corev1.Pod) string {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionFalse {
			return condition.Message
		}
	}
	return ""
}
