package provisioning

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetpack/fleetpack/internal/kube"
	"github.com/fleetpack/fleetpack/packing"
)

// ProvisioningRequest is an object of that kind in autoscaling.x-k8s.io/v1: it asks for room
// for pods that do not exist yet, as Kueue does before it admits a job. All that a
// [Provisioner] must remember of one is in its Conditions.
//
//nolint:revive // The name is the kind's.
type ProvisioningRequest struct {
	Namespace, Name string
	UID             types.UID
	// ResourceVersion goes into [RequestUpdate.Patch].
	ResourceVersion string
	// CreatedAt orders requests, and starts their time to live. Zero means when it was first seen.
	CreatedAt time.Time

	// Class says what to do. A request of any class but the two below is left to others.
	Class   ProvisioningClass
	PodSets []PodSet
	// Parameters may have "ValidUntilSeconds", the time from CreatedAt after which a request that
	// has no room fails, and "noRetry", which if "true" fails a check of capacity at its first miss.
	Parameters map[string]string
	Conditions []metav1.Condition
}

// ProvisioningClass is a request's spec.provisioningClassName.
//
//nolint:revive // A bare Class would be taken for a node class.
type ProvisioningClass string

// The standard classes.
const (
	// ClassCheckCapacity books room on the running nodes, and launches nothing.
	ClassCheckCapacity ProvisioningClass = "check-capacity.autoscaling.x-k8s.io"
	// ClassAtomicScaleUp uses the room that there is, and launches all of the rest or none.
	ClassAtomicScaleUp ProvisioningClass = "best-effort-atomic-scale-up.autoscaling.x-k8s.io"
)

// PodSet is Count like pods.
type PodSet struct {
	// TemplateName names a PodTemplate in the request's namespace. Template is its
	// content, or nil while there is no such object. Replace it instead of editing it.
	TemplateName string
	Template     *corev1.PodTemplateSpec
	Count        int
}

// The types of condition that a [Provisioner] sets on a [ProvisioningRequest].
const (
	// ConditionAccepted is true for a request that is valid, and is being served.
	ConditionAccepted = "Accepted"
	// ConditionProvisioned is true once all the pods have room on ready nodes. That starts the booking.
	ConditionProvisioned = "Provisioned"
	// ConditionFailed is true for a request that is given up.
	ConditionFailed = "Failed"
	// ConditionBookingExpired is true once the pods have come, or 10 minutes have passed.
	ConditionBookingExpired = "BookingExpired"
)

// ReasonProvisioningRequest is a pod that consumes a [ProvisioningRequest] which is not provisioned yet.
const ReasonProvisioningRequest packing.ReasonCode = "ProvisioningRequest"

// RequestUpdate changes the conditions of a [ProvisioningRequest].
type RequestUpdate struct {
	// Request is that of the snapshot, and Conditions is the whole of its new list.
	Request    ProvisioningRequest
	Conditions []metav1.Condition
}

// Patch returns the update as a JSON merge patch for the status subresource. It
// names the resource version, so it conflicts if the snapshot was out of date.
func (u RequestUpdate) Patch() []byte {
	var patch struct {
		Metadata struct {
			ResourceVersion string `json:"resourceVersion,omitempty"`
		} `json:"metadata"`
		Status requestStatus `json:"status"`
	}
	patch.Metadata.ResourceVersion, patch.Status.Conditions = u.Request.ResourceVersion, u.Conditions
	text, _ := json.Marshal(patch) // Strings and Kubernetes' times always have a form.
	return text
}

type requestStatus struct {
	Conditions []metav1.Condition `json:"conditions"`
}

// ReadProvisioningRequest converts an object as the API server has it. template returns the
// PodTemplate of that name, or nil if there is none. The error is for an object of another
// kind, or with a field of the wrong type. Any other fault is reported in a condition.
func ReadProvisioningRequest(object *unstructured.Unstructured, template func(types.NamespacedName) *corev1.PodTemplate) (ProvisioningRequest, error) {
	if object == nil || template == nil {
		return ProvisioningRequest{}, errors.New("provisioning: ReadProvisioningRequest needs an object and a function")
	}
	name := kube.Name(object)
	if kind := object.GroupVersionKind(); kind.Group != "autoscaling.x-k8s.io" || kind.Kind != "ProvisioningRequest" {
		return ProvisioningRequest{}, fmt.Errorf("provisioning: %s is a %q of %q, not a ProvisioningRequest of autoscaling.x-k8s.io", name, kind.Kind, object.GetAPIVersion())
	}
	var read struct {
		Spec struct {
			Class   ProvisioningClass `json:"provisioningClassName"`
			PodSets []struct {
				Template corev1.LocalObjectReference `json:"podTemplateRef"`
				Count    int                         `json:"count"`
			} `json:"podSets"`
			Parameters map[string]string `json:"parameters"`
		} `json:"spec"`
		Status requestStatus `json:"status"`
	}
	// Unlike the unstructured converter's, JSON's errors name the field.
	text, err := json.Marshal(object.Object)
	if err == nil {
		err = json.Unmarshal(text, &read)
	}
	if err != nil {
		return ProvisioningRequest{}, fmt.Errorf("provisioning: ProvisioningRequest %s: %w", name, err)
	}
	request := ProvisioningRequest{
		Namespace: name.Namespace, Name: name.Name, UID: object.GetUID(), ResourceVersion: object.GetResourceVersion(),
		CreatedAt: object.GetCreationTimestamp().Time, Class: read.Spec.Class, Parameters: read.Spec.Parameters, Conditions: read.Status.Conditions,
	}
	for _, given := range read.Spec.PodSets {
		set := PodSet{TemplateName: given.Template.Name, Count: given.Count}
		if found := template(types.NamespacedName{Namespace: name.Namespace, Name: set.TemplateName}); found != nil {
			set.Template = &found.Template
		}
		request.PodSets = append(request.PodSets, set)
	}
	return request, nil
}
