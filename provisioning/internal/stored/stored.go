// Package stored reads and writes what a Provisioner keeps on instances and Nodes.
// It outlives the process, so no format here can ever change.
package stored

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetpack/fleetpack/internal/kube"
	"github.com/fleetpack/fleetpack/internal/nodelabels"
	"github.com/fleetpack/fleetpack/packing"
)

// Initialized is the annotation of a Node that no longer counts as launching.
const Initialized = "fleetpack.io/initialized"

const (
	annotationRetirement = "fleetpack.io/retirement"

	notePool    = "pool-revision"
	noteRequest = "request"
	noteDevices = "devices"
	noteLabels  = "labels"
	noteGang    = "gang"

	maxNoteBytes = 256
)

// Intent is what a launch was for, as far as its pool does not say.
type Intent struct {
	PoolRevision string
	// Request is the key of an ensured node.
	Request string
	// Devices are the extended resources that the node must advertise.
	Devices []corev1.ResourceName
	// Labels holds the values that the plan chose for open labels.
	Labels map[string]string
	// Gang is true for a node that is of no use without others.
	Gang bool
}

// Notes returns the intent as an instance keeps it.
func (i Intent) Notes() map[string]string {
	var devices, labels []string
	for _, name := range i.Devices {
		devices = append(devices, string(name))
	}
	for _, key := range slices.Sorted(maps.Keys(i.Labels)) {
		labels = append(labels, key+"="+i.Labels[key])
	}
	notes := map[string]string{}
	writeNote(notes, notePool, i.PoolRevision)
	writeNote(notes, noteRequest, i.Request)
	writeNote(notes, noteDevices, strings.Join(devices, " "))
	writeNote(notes, noteLabels, strings.Join(labels, " "))
	if i.Gang {
		notes[noteGang] = "true"
	}
	return notes
}

// IntentFrom is the inverse of [Intent.Notes].
func IntentFrom(notes map[string]string) Intent {
	i := Intent{PoolRevision: readNote(notes, notePool), Request: readNote(notes, noteRequest), Labels: map[string]string{}, Gang: notes[noteGang] != ""}
	for name := range strings.FieldsSeq(readNote(notes, noteDevices)) {
		i.Devices = append(i.Devices, corev1.ResourceName(name))
	}
	for label := range strings.FieldsSeq(readNote(notes, noteLabels)) {
		if key, value, ok := strings.Cut(label, "="); ok {
			i.Labels[key] = value
		}
	}
	return i
}

// RevisionOf hashes what a pool gives its nodes. A node cannot show that a label
// or a taint has been taken out of its pool, but this can.
func RevisionOf(pool *packing.Pool) string {
	var lines []string
	for key, value := range pool.Labels {
		lines = append(lines, fmt.Sprintf("label %q %q", key, value))
	}
	for key, value := range pool.Annotations {
		lines = append(lines, fmt.Sprintf("annotation %q %q", key, value))
	}
	for _, taint := range pool.Taints {
		lines = append(lines, fmt.Sprintf("taint %q %q %q", taint.Key, taint.Value, taint.Effect))
	}
	for _, taint := range pool.StartupTaints {
		lines = append(lines, fmt.Sprintf("startup-taint %q %q %q", taint.Key, taint.Value, taint.Effect))
	}
	slices.Sort(lines)
	sum := sha256.Sum256([]byte(strings.Join(lines, "\n")))
	return hex.EncodeToString(sum[:8])
}

// writeNote continues a long text under KEY-2, KEY-3 and so on. No part ends
// beside a space, which a cloud may trim from a tag.
func writeNote(notes map[string]string, key, text string) {
	for part := 1; text != ""; part++ {
		end := min(len(text), maxNoteBytes)
		for end > 1 && end < len(text) && (text[end-1] == ' ' || text[end] == ' ') {
			end--
		}
		notes[partKey(key, part)], text = text[:end], text[end:]
	}
}

func readNote(notes map[string]string, key string) string {
	var text strings.Builder
	for part := 1; notes[partKey(key, part)] != ""; part++ {
		text.WriteString(notes[partKey(key, part)])
	}
	return text.String()
}

func partKey(key string, part int) string {
	if part == 1 {
		return key
	}
	return key + "-" + strconv.Itoa(part)
}

// Departure is how far a node has come on its way out. It is set and removed
// together with the leaving taint, and its zero value is a node that stays.
type Departure struct {
	Reason        packing.DisruptionReason `json:"reason,omitzero"`
	Since         time.Time                `json:"since,omitzero"`
	DrainingSince time.Time                `json:"drainingSince,omitzero"`
	GraceSeconds  int64                    `json:"gracePeriodSeconds,omitzero"`
	// ClosedFor stands alone, on a node that only takes no new pods. A release that does not
	// know it finds no reason, and opens the node.
	ClosedFor packing.DisruptionReason `json:"closedFor,omitzero"`
}

func (d Departure) String() string {
	d.Since, d.DrainingSince = d.Since.UTC().Truncate(time.Second), d.DrainingSince.UTC().Truncate(time.Second)
	text, _ := json.Marshal(d) // It fails only after the year 9999.
	return string(text)
}

// DepartureOf returns what the Node says, or the zero value if that cannot be read.
func DepartureOf(node *corev1.Node) (d Departure) {
	if !kube.HasTaint(node, nodelabels.LeavingTaint) || json.Unmarshal([]byte(node.Annotations[annotationRetirement]), &d) != nil {
		return Departure{}
	}
	return d
}

// ShownBy reports whether the Node has the departure as it stands.
func (d Departure) ShownBy(node *corev1.Node) bool {
	text, written := node.Annotations[annotationRetirement]
	tainted := kube.HasTaint(node, nodelabels.LeavingTaint)
	if d == (Departure{}) {
		return !tainted && !written
	}
	return tainted && text == d.String()
}

// WriteTo changes the Node, which must be the caller's own copy, to show the departure.
func (d Departure) WriteTo(node *corev1.Node) {
	if !d.DrainingSince.IsZero() {
		metav1.SetMetaDataLabel(&node.ObjectMeta, corev1.LabelNodeExcludeBalancers, "true")
	} else if !DepartureOf(node).DrainingSince.IsZero() {
		delete(node.Labels, corev1.LabelNodeExcludeBalancers)
	}
	if d == (Departure{}) {
		node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == nodelabels.LeavingTaint })
		delete(node.Annotations, annotationRetirement)
		return
	}
	if !kube.HasTaint(node, nodelabels.LeavingTaint) {
		node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: nodelabels.LeavingTaint, Effect: corev1.TaintEffectNoSchedule})
	}
	metav1.SetMetaDataAnnotation(&node.ObjectMeta, annotationRetirement, d.String())
}
