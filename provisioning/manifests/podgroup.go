package manifests

import (
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/fleetpack/fleetpack/provisioning/manifests/internal/document"
)

// gangPolicy has no Gang for a group whose pods are scheduled one by one.
type gangPolicy struct {
	document.Partial
	Gang *struct {
		document.Partial
		MinCount *int32 `json:"minCount"`
	} `json:"gang,omitempty"`
}

// podGroupSpec has what a plan reads of a Workload, and of the PodGroups of Kubernetes, scheduler-plugins and Volcano.
type podGroupSpec struct {
	document.Partial
	MinMember     *int32           `json:"minMember,omitempty"`
	MinTaskMember map[string]int32 `json:"minTaskMember,omitempty"`
	Policy        *gangPolicy      `json:"schedulingPolicy,omitempty"`
	Constraints   *struct {
		document.Partial
		Topology []struct {
			Key string `json:"key"`
		} `json:"topology"`
	} `json:"schedulingConstraints,omitempty"`
	PodGroups []struct {
		document.Partial
		Name   string     `json:"name"`
		Policy gangPolicy `json:"policy"`
	} `json:"podGroups,omitempty"`
}

func (d *decoder) podGroup() {
	d.checkName()
	var manifest karpenterObject[podGroupSpec]
	if !d.decode(d.node, "", &manifest) {
		return
	}
	spec := &manifest.Spec
	d.checkCount("spec.minMember", spec.MinMember)
	d.checkGangPolicy("spec.schedulingPolicy", spec.Policy)
	for i := range spec.PodGroups {
		d.checkGangPolicy(fmt.Sprintf("spec.podGroups[%d].policy", i), &spec.PodGroups[i].Policy)
	}
	if len(spec.MinTaskMember) > 0 {
		d.warnf("spec.minTaskMember", "is not honoured: any minMember pods count as the gang")
	}
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&struct {
		metav1.TypeMeta `json:",inline"`
		Metadata        metav1.ObjectMeta `json:"metadata"`
		Spec            *podGroupSpec     `json:"spec"`
	}{
		metav1.TypeMeta{APIVersion: d.node.Get("apiVersion").Text(), Kind: d.kind},
		metav1.ObjectMeta{Namespace: d.namespace, Name: d.name, Annotations: manifest.Metadata.Annotations}, spec,
	})
	if object := (&unstructured.Unstructured{Object: fields}); err != nil {
		d.errorf("spec", "%v", err)
	} else if object.GetAPIVersion() == "" {
		d.errorf("apiVersion", "is missing, and tells whose %s this is", d.kind)
	} else {
		d.value = object
	}
}

func (d *decoder) checkGangPolicy(field string, policy *gangPolicy) {
	if policy == nil || policy.Gang == nil {
		return
	}
	if d.checkCount(field+".gang.minCount", policy.Gang.MinCount); policy.Gang.MinCount == nil {
		d.errorf(field+".gang.minCount", "is missing")
	}
}
