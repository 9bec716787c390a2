package manifests

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/fleetpack/fleetpack/packing"
)

// builtIn decodes one of Kubernetes' own kinds. It checks only for mistakes that
// would otherwise give a wrong plan in silence.
func (d *decoder) builtIn(value metav1.Object) {
	if !d.decode(d.node, "", value) {
		return
	}
	value.SetNamespace(d.namespace)
	value.SetManagedFields(nil)
	if d.name == "" {
		d.name, d.nameless = value.GetGenerateName(), true
	}
	d.value = value
	d.checkName()

	const podSpec = "spec.template.spec"
	spec := d.node.Get("spec")
	d.templateSize = spec.Get("template").Size() + spec.Get("volumeClaimTemplates").Size() + spec.Get("jobTemplate").Size()
	switch value := value.(type) {
	case *corev1.Pod:
		d.checkPod("spec", &value.Spec)
	case *corev1.PodTemplate:
		d.templateSize = d.node.Get("template").Size()
		d.checkPod("template.spec", &value.Template.Spec)
	case *appsv1.DaemonSet:
		d.checkPod(podSpec, &value.Spec.Template.Spec)
	case *appsv1.Deployment:
		d.checkPod(podSpec, &value.Spec.Template.Spec)
		d.checkCount("spec.replicas", value.Spec.Replicas)
	case *appsv1.ReplicaSet:
		d.checkPod(podSpec, &value.Spec.Template.Spec)
		d.checkCount("spec.replicas", value.Spec.Replicas)
	case *appsv1.StatefulSet:
		d.checkStatefulSet(&value.Spec)
	case *batchv1.Job:
		d.checkJob("spec", &value.Spec)
	case *batchv1.CronJob:
		d.checkJob("spec.jobTemplate.spec", &value.Spec.JobTemplate.Spec)
	case *corev1.LimitRange:
		for i, limit := range value.Spec.Limits {
			d.checkResources(fmt.Sprintf("spec.limits[%d].default", i), limit.Default, corev1.ResourceStorage)
			d.checkResources(fmt.Sprintf("spec.limits[%d].defaultRequest", i), limit.DefaultRequest, corev1.ResourceStorage)
		}
	}
}

// checkName keeps NAMESPACE/NAME unambiguous and fit to print. It is looser than
// an API server, so that placeholders such as ${NAME} pass.
func (d *decoder) checkName() {
	d.checkPartName("metadata.namespace", d.namespace)
	d.checkPartName("metadata.name", d.name)
}

// checkPartName checks a text that goes into the names of pods.
func (d *decoder) checkPartName(field, name string) {
	if len(name) > validation.DNS1123SubdomainMaxLength {
		d.errorf(field, "is longer than %d characters", validation.DNS1123SubdomainMaxLength)
	} else if strings.ContainsFunc(name, func(r rune) bool { return r == '/' || r <= ' ' || r > '~' }) {
		d.errorf(field, "%+q is not a valid name", name)
	}
}

func (d *decoder) checkCount(field string, count *int32) {
	if count != nil && *count < 0 {
		d.errorf(field, "%d is negative", *count)
	}
}

func (d *decoder) checkStatefulSet(spec *appsv1.StatefulSetSpec) {
	d.checkPod("spec.template.spec", &spec.Template.Spec)
	d.checkCount("spec.replicas", spec.Replicas)
	if spec.Ordinals != nil {
		d.checkCount("spec.ordinals.start", &spec.Ordinals.Start)
	}
	for i, claim := range spec.VolumeClaimTemplates {
		if claim.Name == "" {
			d.errorf(fmt.Sprintf("spec.volumeClaimTemplates[%d].metadata.name", i), "is missing")
		}
	}
}

func (d *decoder) checkJob(field string, spec *batchv1.JobSpec) {
	d.checkPod(field+".template.spec", &spec.Template.Spec)
	d.checkCount(field+".parallelism", spec.Parallelism)
	d.checkCount(field+".completions", spec.Completions)
}

func (d *decoder) checkPod(field string, spec *corev1.PodSpec) {
	if d.stored {
		return
	}
	if len(spec.Containers) == 0 {
		d.errorf(field+".containers", "needs at least one container")
	}
	check := func(field string, resources *corev1.ResourceRequirements) {
		d.checkResources(field+".resources.requests", resources.Requests)
		d.checkResources(field+".resources.limits", resources.Limits)
		for _, claim := range resources.Claims {
			if !slices.ContainsFunc(spec.ResourceClaims, func(listed corev1.PodResourceClaim) bool { return listed.Name == claim.Name }) {
				d.warnf(field+".resources.claims", "%q is not among the pod's resourceClaims, so the plan gives it no device", claim.Name)
			}
		}
	}
	for i := range spec.InitContainers {
		check(fmt.Sprintf("%s.initContainers[%d]", field, i), &spec.InitContainers[i].Resources)
	}
	for i := range spec.Containers {
		check(fmt.Sprintf("%s.containers[%d]", field, i), &spec.Containers[i].Resources)
	}
	if spec.Resources != nil {
		check(field, spec.Resources)
	}
}

// checkResources refuses a name with no domain that is not a standard one, or among also.
func (d *decoder) checkResources(field string, list corev1.ResourceList, also ...corev1.ResourceName) {
	known := append([]corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourceEphemeralStorage}, also...)
	for _, name := range slices.Sorted(maps.Keys(list)) {
		if slices.Contains(known, name) || strings.Contains(string(name), "/") || strings.HasPrefix(string(name), corev1.ResourceHugePagesPrefix) {
			continue
		}
		use := "cpu, memory, ephemeral-storage"
		if slices.Contains(also, packing.ResourceNodes) {
			use += ", nodes"
		}
		d.errorf(field+"."+string(name), "unknown resource: use %s, or a name with a domain such as nvidia.com/gpu", use)
	}
}
