package operator

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/events"

	"github.com/fleetpack/fleetpack/provisioning"
)

// maxNoteBytes is the most that the API server takes as an event's note.
const maxNoteBytes = 1024

// record puts a Kubernetes event on each pod and node that the event is about.
func record(recorder events.EventRecorder, event provisioning.Event) {
	severity := corev1.EventTypeNormal
	if event.Kind.Warning() {
		severity = corev1.EventTypeWarning
	}
	note := strings.ToValidUTF8(event.Message[:min(len(event.Message), maxNoteBytes)], "")
	for _, pod := range event.Pods {
		if pod.UID != "" { // A pod that stands for headroom is not in the cluster.
			recorder.Eventf(pod, nil, severity, string(event.Kind), "Provision", "%s", note)
		}
	}
	if event.Node != nil {
		recorder.Eventf(event.Node, nil, severity, string(event.Kind), "Provision", "%s", note)
	}
}

// andThen returns an OnEvent that calls both. The first may be nil.
func andThen(first, second func(provisioning.Event)) func(provisioning.Event) {
	if first == nil {
		return second
	}
	return func(event provisioning.Event) {
		first(event)
		second(event)
	}
}
