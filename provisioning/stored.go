package provisioning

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

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/internal/nodelabels"
	"github.com/fleetpack/fleetpack/packing"
)

// The keys of the NoSchedule taints that a [Provisioner] uses.
const (
	// TaintHolding keeps the scheduler off a new node until its pods are bound.
	// Daemons that make a node ready should tolerate it.
	TaintHolding = nodelabels.HoldingTaint
	// TaintLeaving marks a node that is being given back.
	TaintLeaving = nodelabels.LeavingTaint
)

// What is stored on Nodes and instances outlives the process, and can never change.
const (
	annotationInitialized = "fleetpack.io/initialized"
	annotationRetirement  = "fleetpack.io/retirement"

	notePool    = "pool-revision"
	noteRequest = "request"
	noteDevices = "devices"
	noteLabels  = "labels"

	maxNoteBytes = 256
)

// ControllerAffinity returns the node affinity for the pods of the operator itself:
// Linux, any architecture, and never a node that this owner provisioned, which
// the operator could drain from under itself.
func ControllerAffinity(owner cloudprovider.Owner) *corev1.NodeAffinity {
	return &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
		NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{
			{Key: corev1.LabelOSStable, Operator: corev1.NodeSelectorOpIn, Values: []string{string(corev1.Linux)}},
			{Key: cloudprovider.LabelOwner, Operator: corev1.NodeSelectorOpNotIn, Values: []string{owner.ID()}},
		}}},
	}}
}

// intent is what a launch was for, as far as its pool does not say.
type intent struct {
	poolRevision string
	// request is the key of an ensured node.
	request string
	// devices are the extended resources that the node must advertise.
	devices []corev1.ResourceName
	// labels holds the values that the plan chose for open labels.
	labels map[string]string
}

func (i intent) notes() map[string]string {
	var devices, labels []string
	for _, name := range i.devices {
		devices = append(devices, string(name))
	}
	for _, key := range slices.Sorted(maps.Keys(i.labels)) {
		labels = append(labels, key+"="+i.labels[key])
	}
	notes := map[string]string{}
	writeNote(notes, notePool, i.poolRevision)
	writeNote(notes, noteRequest, i.request)
	writeNote(notes, noteDevices, strings.Join(devices, " "))
	writeNote(notes, noteLabels, strings.Join(labels, " "))
	return notes
}

func intentFrom(notes map[string]string) intent {
	i := intent{poolRevision: readNote(notes, notePool), request: readNote(notes, noteRequest), labels: map[string]string{}}
	for name := range strings.FieldsSeq(readNote(notes, noteDevices)) {
		i.devices = append(i.devices, corev1.ResourceName(name))
	}
	for label := range strings.FieldsSeq(readNote(notes, noteLabels)) {
		if key, value, ok := strings.Cut(label, "="); ok {
			i.labels[key] = value
		}
	}
	return i
}

// revisionOf hashes what a pool gives its nodes. A node cannot show that a label
// or a taint has been taken out of its pool, but this can.
func revisionOf(pool *packing.Pool) string {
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

// retirementRecord is the value of annotationRetirement.
type retirementRecord struct {
	Reason        packing.DisruptionReason `json:"reason"`
	Since         time.Time                `json:"since"`
	DrainingSince time.Time                `json:"drainingSince,omitzero"`
	GraceSeconds  int64                    `json:"gracePeriodSeconds,omitzero"`
}

func (r retirementRecord) String() string {
	r.Since, r.DrainingSince = r.Since.UTC().Truncate(time.Second), r.DrainingSince.UTC().Truncate(time.Second)
	text, _ := json.Marshal(r) // It fails only after the year 9999.
	return string(text)
}

func retirementRecordOf(node *corev1.Node) (record retirementRecord, ok bool) {
	err := json.Unmarshal([]byte(node.Annotations[annotationRetirement]), &record)
	return record, err == nil && record.Reason != "" && hasTaint(node, TaintLeaving)
}
