package provisioning

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetpack/fleetpack/internal/kube"
	"github.com/fleetpack/fleetpack/provisioning/internal/clock"
)

const (
	// bookingPeriod and requestLife are cluster-autoscaler's, which users of the API count on.
	bookingPeriod = 10 * time.Minute
	requestLife   = 7 * 24 * time.Hour
	// templatePatience allows for Kueue, which may make a request's templates after the request.
	templatePatience = 5 * time.Minute
	// maxPodSets and maxPodSetCount are the API's limits.
	maxPodSets     = 32
	maxPodSetCount = 16384
	// maxMessageBytes keeps a reason that lists many pools readable where Kueue copies it to.
	maxMessageBytes = 1024

	parameterValidUntil = "ValidUntilSeconds"
	parameterNoRetry    = "noRetry"
	// conditionRevoked is never set here, and ends a request all the same.
	conditionRevoked = "CapacityRevoked"
)

// booking is one ProvisioningRequest of a class that we serve, and that has not ended.
type booking struct {
	ProvisioningRequest
	standIns standIns
	// bookedAt is zero until a snapshot shows the request provisioned.
	createdAt, bookedAt clock.Instant
	// found is true from when a check of capacity has worked, and retry spaces those that miss.
	found bool
	retry clock.Backoff

	// The rest holds for one round. verdict is the news for the request, if there is any.
	verdict verdict
	// lacking has the stand-ins whose pods have yet to come, and consumers the real ones that are pending.
	lacking, consumers []*corev1.Pod
}

// verdict is a condition to set.
type verdict struct {
	condition       string
	holds           bool
	reason, message string
}

func notYet(reason, message string) verdict {
	return verdict{ConditionProvisioned, false, reason, message}
}

func failure(reason, message string) verdict { return verdict{ConditionFailed, true, reason, message} }

func (v verdict) final() bool {
	return v.condition == ConditionFailed || v.condition == ConditionBookingExpired
}

func (r *ProvisioningRequest) key() types.NamespacedName {
	return types.NamespacedName{Namespace: kube.Namespace(r.Namespace), Name: r.Name}
}

// live reports whether the request is ours, and has not ended.
func (r *ProvisioningRequest) live() bool {
	ended := slices.ContainsFunc([]string{ConditionFailed, ConditionBookingExpired, conditionRevoked}, func(condition string) bool {
		return meta.IsStatusConditionTrue(r.Conditions, condition)
	})
	return !ended && (r.Class == ClassCheckCapacity || r.Class == ClassAtomicScaleUp)
}

func (r *ProvisioningRequest) size() int {
	return lo.SumBy(r.PodSets, func(set PodSet) int { return set.Count })
}

// terms returns how long the request may wait and whether a miss ends that, or what is wrong with it.
func (r *ProvisioningRequest) terms() (life time.Duration, noRetry bool, err error) {
	if len(r.PodSets) == 0 || len(r.PodSets) > maxPodSets {
		return 0, false, fmt.Errorf("spec.podSets has %d entries, and must have from 1 to %d", len(r.PodSets), maxPodSets)
	}
	for i, set := range r.PodSets {
		if set.Count < 1 || set.Count > maxPodSetCount {
			return 0, false, fmt.Errorf("spec.podSets[%d].count is %d, and must be from 1 to %d", i, set.Count, maxPodSetCount)
		}
	}
	if r.size() > maxStandIns {
		return 0, false, fmt.Errorf("spec.podSets has %d pods in all, and may have %d", r.size(), maxStandIns)
	}
	life = requestLife
	if text, given := r.Parameters[parameterValidUntil]; given {
		seconds, err := strconv.ParseUint(strings.TrimSpace(text), 10, 31)
		if err != nil || seconds == 0 {
			return 0, false, fmt.Errorf("spec.parameters.%s is %q, and must be a number of seconds above 0", parameterValidUntil, text)
		}
		life = time.Duration(seconds) * time.Second
	}
	if text, given := r.Parameters[parameterNoRetry]; given {
		if noRetry, err = strconv.ParseBool(strings.TrimSpace(text)); err != nil {
			return 0, false, fmt.Errorf("spec.parameters.%s is %q, and must be true or false", parameterNoRetry, text)
		}
	}
	return life, noRetry, nil
}

// holdsRoom reports whether the request has been promised room, and so may not buy any.
func (b *booking) holdsRoom() bool { return b.bookedAt != 0 || b.found }

// open reports whether the round has yet to say anything of the request.
func (b *booking) open() bool { return b.verdict == verdict{} }

// buying reports whether nodes may be launched for the request.
func (b *booking) buying() bool { return b.open() && b.Class == ClassAtomicScaleUp && !b.holdsRoom() }

// review takes in the request as it now is, and gives the verdicts that need no plan.
func (b *booking) review(v *view, out *report, request ProvisioningRequest) {
	b.ProvisioningRequest, b.verdict, b.lacking, b.consumers = request, verdict{}, nil, nil
	b.createdAt = cmp.Or(b.createdAt, v.At(request.CreatedAt))
	if c := meta.FindStatusCondition(request.Conditions, ConditionProvisioned); c != nil && c.Status == metav1.ConditionTrue {
		b.bookedAt = cmp.Or(b.bookedAt, v.At(c.LastTransitionTime.Time))
	}
	life, _, err := request.terms()
	missing := slices.IndexFunc(request.PodSets, func(set PodSet) bool { return set.Template == nil })
	switch {
	case err != nil:
		b.verdict = failure("InvalidRequest", err.Error())
	case b.bookedAt != 0:
		if out.wakeAt(b.bookedAt.Add(bookingPeriod)); v.Elapsed(b.bookedAt, bookingPeriod) {
			b.verdict = verdict{ConditionBookingExpired, true, "CapacityReservationTimeExpired", "the room was kept for 10 minutes"}
		}
	case v.Elapsed(b.createdAt, life):
		b.verdict = failure("Expired", fmt.Sprintf("the pods had no room within %s", life))
	case missing >= 0:
		message := fmt.Sprintf("spec.podSets[%d]: there is no PodTemplate %q", missing, request.PodSets[missing].TemplateName)
		if b.verdict = notYet("TemplateNotFound", message); v.Elapsed(b.createdAt, templatePatience) {
			b.verdict = failure("TemplateNotFound", message)
		}
	}
	if b.bookedAt == 0 {
		out.wakeAt(b.createdAt.Add(life))
	}
}

// follow counts the real pods that have come. One that is pending takes the place of a
// stand-in only once there is a booking: until then it waits, so that the launch stays whole.
func (b *booking) follow(v *view) {
	if b.verdict.final() {
		return
	}
	var arrived []*corev1.Pod
	for _, pod := range v.pods.Consumers(b.key()) {
		switch {
		case pod.DeletionTimestamp != nil || pod.Status.Phase == corev1.PodFailed: // Another will come.
		case pod.Spec.NodeName != "":
			arrived = append(arrived, pod)
		case len(pod.Spec.SchedulingGates) == 0 && v.mayServe(pod): // Its room must be kept before the scheduler has marked it, too.
			b.consumers = append(b.consumers, pod)
		}
	}
	if b.bookedAt != 0 {
		if b.open() && len(arrived) >= b.size() {
			b.verdict = verdict{ConditionBookingExpired, true, "CapacityIsConsumed", "all the pods are scheduled"}
		}
		arrived = append(arrived, b.consumers...)
	}
	if b.open() {
		b.lacking = b.standIns.without(arrived)
	}
}

// update returns the request's new conditions, if they differ from the snapshot's.
func (b *booking) update(now time.Time) (_ RequestUpdate, changed bool) {
	conditions := slices.Clone(b.Conditions)
	set := func(v verdict) {
		changed = meta.SetStatusCondition(&conditions, metav1.Condition{
			Type: v.condition, Status: lo.Ternary(v.holds, metav1.ConditionTrue, metav1.ConditionFalse), Reason: v.reason,
			Message: strings.ToValidUTF8(v.message[:min(len(v.message), maxMessageBytes)], ""), LastTransitionTime: metav1.NewTime(now.Truncate(time.Second)),
		}) || changed
	}
	if !b.verdict.final() && !meta.IsStatusConditionTrue(conditions, ConditionAccepted) {
		set(verdict{ConditionAccepted, true, "Accepted", "the request is being served"})
	}
	if !b.open() {
		set(b.verdict)
	}
	return RequestUpdate{b.ProvisioningRequest, conditions}, changed
}
