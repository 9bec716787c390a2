package manifests

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetpack/fleetpack/internal/kube"
	"github.com/fleetpack/fleetpack/internal/podgroup"
	"github.com/fleetpack/fleetpack/packing"
)

const atomicScaleUp = "best-effort-atomic-scale-up.autoscaling.x-k8s.io"

// provisioningRequest is the spec of a ProvisioningRequest.
type provisioningRequest struct {
	Class   string `json:"provisioningClassName"`
	PodSets []struct {
		Template corev1.LocalObjectReference `json:"podTemplateRef"`
		Count    int32                       `json:"count"`
	} `json:"podSets"`
	Parameters map[string]string `json:"parameters"`
}

func (d *decoder) provisioningRequest() {
	if !d.options.Estimate {
		d.warnf("", "it counts only in an estimate: a Provisioner takes requests from the API server, which keeps their conditions")
		return
	}
	d.checkName()
	var manifest struct {
		envelope `json:",inline"`
		Spec     provisioningRequest `json:"spec"`
		Status   struct {
			Conditions []metav1.Condition `json:"conditions"`
			Details    map[string]string  `json:"provisioningClassDetails"`
		} `json:"status"`
	}
	if !d.decode(d.node, "", &manifest) {
		return
	}
	spec := &manifest.Spec
	for i, set := range spec.PodSets {
		if set.Count < 1 {
			d.errorf(fmt.Sprintf("spec.podSets[%d].count", i), "needs a number from 1 up")
		}
	}
	ended := slices.ContainsFunc(manifest.Status.Conditions, func(c metav1.Condition) bool {
		return c.Status == metav1.ConditionTrue && slices.Contains([]string{"Failed", "BookingExpired", "CapacityRevoked"}, c.Type)
	})
	switch {
	case len(spec.PodSets) == 0:
		d.errorf("spec.podSets", "needs at least one entry")
	case ended:
	case spec.Class != atomicScaleUp:
		d.warnf("spec.provisioningClassName", "only %s launches nodes, so the plan does not allow for this request", atomicScaleUp)
	default:
		d.value = spec
	}
}

// addRequests turns each ProvisioningRequest whose pods have yet to be made into templates that are one gang.
func (l *loader) addRequests(objects []*object, sources map[identity]*workload) {
	if len(objects) == 0 {
		return
	}
	consumed := map[identity]bool{}
	for _, pod := range l.set.Cluster.Pods {
		if name := kube.ConsumedRequest(pod); name != "" {
			consumed[identity{objects[0].kind, kube.Namespace(pod.Namespace), name}] = true
		}
	}
	for _, o := range objects {
		if !consumed[o.identity] {
			l.set.Templates = append(l.set.Templates, l.templatesOfRequest(o, sources)...)
		}
	}
}

func (l *loader) templatesOfRequest(o *object, sources map[identity]*workload) (templates []packing.PodTemplate) {
	total := 0
	for i, set := range o.value.(*provisioningRequest).PodSets {
		id := identity{kindPodTemplate, o.namespace, set.Template.Name}
		source := sources[id]
		if source == nil {
			l.warn(o.problem(fmt.Sprintf("spec.podSets[%d].podTemplateRef", i), "the %s is not in the input, so the plan does not allow for this request", id))
			return nil
		}
		if !l.makeRoom(o, int64(set.Count), source.templateSize, podBytes) {
			return nil
		}
		// No real pod has a colon in its name.
		templates = append(templates, packing.PodTemplate{Namespace: o.namespace, Name: o.name + ":" + strconv.Itoa(i), Template: *source.template.DeepCopy(), Count: int(set.Count)})
		total += int(set.Count)
	}
	for i := range templates {
		// Kueue's marks make a gang that needs no object and no declaration.
		t := &templates[i].Template
		t.Labels = lo.OmitByKeys(t.Labels, []string{"kueue.x-k8s.io/pod-group-name", "scheduling.x-k8s.io/pod-group"})
		t.Annotations = lo.PickByKeys(t.Annotations, []string{podgroup.AnnotationTopologyKey})
		t.Annotations["kueue.x-k8s.io/pod-group-name"], t.Annotations["kueue.x-k8s.io/pod-group-total-count"] = "ProvisioningRequest/"+o.name, strconv.Itoa(total)
		t.Spec.NodeName, t.Spec.SchedulingGates = "", nil
	}
	return templates
}
