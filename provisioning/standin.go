package provisioning

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetpack/fleetpack/internal/admission"
	"github.com/fleetpack/fleetpack/internal/kube"
	"github.com/fleetpack/fleetpack/internal/podgroup"
)

const (
	// standInScheduler is that of no real pod, so hand-over never binds a stand-in.
	standInScheduler = "stand-in.fleetpack.io"
	// labelStandIn tells one request's stand-ins from another's.
	labelStandIn = "fleetpack.io/stand-in"
)

// standIns are the pods that a ProvisioningRequest asks room for. They are planned and
// assigned as pending pods are, and keep their pointers for as long as the request is the same.
type standIns struct {
	sets []PodSet
	// pods has those of each set.
	pods [][]*corev1.Pod
}

// newStandIns makes the pods as the API server would have at the given time. They then have
// their request's place among the gangs, and wait after a restart as pods of that age do.
func newStandIns(request *ProvisioningRequest, created time.Time, rules *admission.Rules) (standIns, error) {
	s := standIns{sets: slices.Clone(request.PodSets)}
	for i, set := range request.PodSets {
		// A priority or runtime class that the snapshot lacks may exist all the same.
		admitted, _ := rules.Admit(request.Namespace, &set.Template.Spec)
		if err := new(kube.Amounts).Measure(admitted, &corev1.PodStatus{}); err != nil {
			return standIns{}, fmt.Errorf("spec.podSets[%d]: PodTemplate %q: %w", i, set.TemplateName, err)
		}
		spec, labels := *admitted, lo.Assign(set.Template.Labels, map[string]string{labelStandIn: standInKey(request)})
		// A queue's gates are lifted once there is room.
		spec.NodeName, spec.SchedulingGates, spec.SchedulerName = "", nil, standInScheduler
		s.pods = append(s.pods, lo.Times(set.Count, func(n int) *corev1.Pod {
			return &corev1.Pod{Spec: spec, ObjectMeta: metav1.ObjectMeta{
				// No real pod has a colon in its name.
				Namespace: kube.Namespace(request.Namespace), Name: fmt.Sprintf("%s:%d-%d", request.Name, i, n),
				UID: request.UID, CreationTimestamp: metav1.NewTime(created), Labels: labels,
			}}
		}))
	}
	return s, nil
}

// standInKey is a label value, which a request's name may be too long for.
func standInKey(request *ProvisioningRequest) string {
	sum := sha256.Sum256([]byte(request.Name))
	return hex.EncodeToString(sum[:10])
}

func (s standIns) madeFor(sets []PodSet) bool {
	return slices.EqualFunc(s.sets, sets, func(a, b PodSet) bool {
		return a.Count == b.Count && (a.Template == b.Template || equality.Semantic.DeepEqual(a.Template, b.Template))
	})
}

func (s standIns) all() []*corev1.Pod { return slices.Concat(s.pods...) }

// topologyKey returns the first that a template asks for, or "".
func (s standIns) topologyKey() (key string) {
	for _, set := range s.sets {
		key = cmp.Or(key, set.Template.Annotations[podgroup.AnnotationTopologyKey])
	}
	return key
}

// without returns those that are left when each of the real pods has taken the place of
// one. A pod does not say which set it is of, so it is taken for one of the nearest size.
func (s standIns) without(arrived []*corev1.Pod) []*corev1.Pod {
	left := slices.Clone(s.pods)
	sizes := lo.Map(s.pods, func(set []*corev1.Pod, _ int) kube.Amounts { return sizeOf(&set[0].Spec) })
	for _, pod := range arrived {
		size, nearest := sizeOf(&pod.Spec), -1
		for i := range left {
			if len(left[i]) > 0 && (nearest < 0 || distance(&size, &sizes[i]) < distance(&size, &sizes[nearest])) {
				nearest = i
			}
		}
		if nearest >= 0 {
			left[nearest] = left[nearest][:len(left[nearest])-1]
		}
	}
	return slices.Concat(left...)
}

func sizeOf(spec *corev1.PodSpec) (size kube.Amounts) {
	_ = size.Measure(spec, &corev1.PodStatus{}) // The plan reports a size that is not valid.
	return size
}

// distance adds up, for each resource, the share by which two sizes differ.
func distance(a, b *kube.Amounts) (sum float64) {
	add := func(x, y int64) { sum += float64(max(x, y)-min(x, y)) / float64(max(x, y, 1)) }
	add(a.CPU, b.CPU)
	add(a.Memory, b.Memory)
	for _, other := range slices.Concat(a.Others, b.Others) {
		add(a.Of(other.Name), b.Of(other.Name))
	}
	return sum
}
