package manifests

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetpack/fleetpack/amis"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/dra"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning/manifests/internal/document"
)

// karpenterObject is the frame of a NodePool or an EC2NodeClass.
type karpenterObject[Spec any] struct {
	metav1.TypeMeta `json:",inline"`
	Metadata        metav1.ObjectMeta `json:"metadata"`
	Spec            Spec              `json:"spec"`
	Status          document.Node     `json:"status"`
}

// nodePoolSpec has the fields of both versions.
type nodePoolSpec struct {
	Template struct {
		Metadata struct {
			Labels      map[string]string `json:"labels"`
			Annotations map[string]string `json:"annotations"`
		} `json:"metadata"`
		Spec nodeClaimSpec `json:"spec"`
	} `json:"template"`
	Disruption disruptionSpec      `json:"disruption"`
	Limits     corev1.ResourceList `json:"limits"`
	Weight     int32               `json:"weight"`
	Replicas   *int                `json:"replicas"`
}

type nodeClaimSpec struct {
	NodeClassRef struct {
		APIVersion string `json:"apiVersion"`
		Group      string `json:"group"`
		Kind       string `json:"kind"`
		Name       string `json:"name"`
	} `json:"nodeClassRef"`
	Requirements           []requirement  `json:"requirements"`
	Taints                 []corev1.Taint `json:"taints"`
	StartupTaints          []corev1.Taint `json:"startupTaints"`
	ExpireAfter            string         `json:"expireAfter"`
	TerminationGracePeriod string         `json:"terminationGracePeriod"`
	Kubelet                document.Node  `json:"kubelet"`
	// Resources is always empty, but dumps of v1beta1 have it.
	Resources struct{} `json:"resources"`
}

type requirement struct {
	Key       string                 `json:"key"`
	Operator  instancetypes.Operator `json:"operator"`
	Values    []string               `json:"values"`
	MinValues int                    `json:"minValues"`
}

// nodePool is a pool that has not met its class yet.
type nodePool struct {
	Pool packing.Pool
	// Kubelet is set on a v1beta1 pool that has settings of its own.
	Kubelet *instancetypes.Kubelet
	// AutoMode is true for a pool of EKS Auto Mode.
	AutoMode bool
}

type apiVersion int

const (
	v1 apiVersion = iota
	v1beta1
)

// karpenterVersion also turns on strict decoding: every field of these kinds is
// known, and a selector that lost one would match too much.
func (d *decoder) karpenterVersion(text string) apiVersion {
	d.strict = true
	d.checkName()
	_, version, _ := strings.Cut(text, "/")
	if version == "v1beta1" {
		return v1beta1
	}
	if version != "v1" {
		d.errorf("apiVersion", "needs version v1 or v1beta1, not %q", text)
	}
	return v1
}

func (d *decoder) nodePool(version apiVersion) {
	var manifest karpenterObject[nodePoolSpec]
	if !d.decode(d.node, "", &manifest) {
		return
	}
	const field = "spec.template.spec."
	spec, claim := &manifest.Spec, &manifest.Spec.Template.Spec
	result := &nodePool{Pool: packing.Pool{
		Name:          d.name,
		NodeClass:     claim.NodeClassRef.Name,
		Weight:        int(spec.Weight),
		Requirements:  d.requirements(field+"requirements", claim.Requirements),
		Labels:        spec.Template.Metadata.Labels,
		Annotations:   spec.Template.Metadata.Annotations,
		Taints:        claim.Taints,
		StartupTaints: claim.StartupTaints,
		Limits:        spec.Limits,
		Replicas:      spec.Replicas,
		Disruption:    d.disruption(spec, version),
	}}
	d.value = result
	d.checkPool(&result.Pool)
	result.AutoMode = claim.NodeClassRef.Kind == kindAutoModeClass
	if kind := claim.NodeClassRef.Kind; cmp.Or(kind, kindNodeClass) != kindNodeClass && !result.AutoMode {
		d.warnf(field+"nodeClassRef.kind", "%s is not read, so the name is taken for that of an EC2NodeClass", kind)
	}
	const converted = "compatibility.karpenter.sh/v1beta1-kubelet-conversion"
	if _, ok := manifest.Metadata.Annotations[converted]; ok {
		d.warnf("metadata.annotations", "%s is not honoured: move its settings to the EC2NodeClass's spec.kubelet", converted)
	}
	switch {
	case claim.Kubelet.IsNull():
	case version == v1:
		d.errorf(field+"kubelet", "in v1 it belongs in the EC2NodeClass, as spec.kubelet")
	default:
		result.Kubelet = new(d.kubelet(field+"kubelet", claim.Kubelet))
	}
}

func (d *decoder) requirements(field string, specs []requirement) instancetypes.Requirements {
	var requirements instancetypes.Requirements
	for i, spec := range specs {
		r, field := instancetypes.Requirement(spec), fmt.Sprintf("%s[%d]", field, i)
		if err := r.Validate(); err != nil {
			d.errorf(field, "%v", err)
		}
		d.checkRequirementLabel(field, r)
		requirements = append(requirements, r)
	}
	return requirements
}

// maxStaticNodes is twenty times the nodes that Kubernetes supports.
const maxStaticNodes = 100_000

func (d *decoder) checkPool(pool *packing.Pool) {
	if pool.NodeClass == "" {
		d.errorf("spec.template.spec.nodeClassRef.name", "is missing")
	}
	if pool.Weight < 0 || pool.Weight > 100 {
		d.errorf("spec.weight", "%d is not from 0 to 100", pool.Weight)
	}
	if pool.Replicas != nil && (*pool.Replicas < 0 || *pool.Replicas > maxStaticNodes) {
		d.errorf("spec.replicas", "%d is not from 0 to the limit of %d", *pool.Replicas, maxStaticNodes)
	}
	d.checkResources("spec.limits", pool.Limits, packing.ResourceNodes, corev1.ResourcePods)
	if err := pool.Validate(); err != nil && len(d.errs) == 0 && d.name != "" {
		message := strings.TrimPrefix(err.Error(), fmt.Sprintf("pool %q: ", pool.Name))
		switch field, cause, _ := strings.Cut(message, ": "); field {
		case "name":
			d.errorf("metadata.name", "%s", cause)
		case "labels":
			d.errorf("spec.template.metadata.labels", "%s", cause)
		case "taints", "startupTaints":
			d.errorf("spec.template.spec."+field, "%s", cause)
		default:
			d.errorf("spec.template.spec", "%s", message)
		}
	}
}

func (d *decoder) oneOf(field, value string, allowed ...string) {
	if !slices.Contains(allowed, value) {
		d.errorf(field, "needs one of %s, not %q", strings.Join(allowed, ", "), value)
	}
}

// addPool joins a pool to its class.
func (l *loader) addPool(o *object) {
	const field = "spec.template.spec.nodeClassRef.name"
	p := o.value.(*nodePool)
	class, found := l.seen[identity{kind: kindNodeClass, name: p.Pool.NodeClass}]
	switch {
	case !found && p.Kubelet != nil:
		l.fail(o.problem(field, "the pool's kubelet settings need the EC2NodeClass %q, which is not in the input", p.Pool.NodeClass))
	case !found:
		l.warn(o.problem(field, "the %s %q is not in the input", lo.Ternary(p.AutoMode, kindAutoModeClass, kindNodeClass), p.Pool.NodeClass))
	case p.Kubelet != nil:
		// No valid Kubernetes name has an underscore.
		own := *class.value.(*amis.NodeClass)
		own.Name, own.Kubelet = own.Name+"_"+o.name, *p.Kubelet
		if _, taken := l.seen[identity{kind: kindNodeClass, name: own.Name}]; taken {
			l.fail(o.problem(field, "the pool's kubelet settings need the class name %q, which is taken", own.Name))
		} else if err := own.Validate(); err != nil {
			l.fail(o.problem("spec.template.spec.kubelet", "%v", err))
		}
		p.Pool.NodeClass = own.Name
		l.set.NodeClasses = append(l.set.NodeClasses, own)
	}
	l.applyTenancy(o, &p.Pool)
	l.set.Pools = append(l.set.Pools, p.Pool)
}

// checkDeviceLimits needs the device classes and the overlays.
func (l *loader) checkDeviceLimits(o *object) {
	for _, name := range slices.Sorted(maps.Keys(o.value.(*nodePool).Pool.Limits)) {
		added := slices.ContainsFunc(l.set.Overrides, func(override instancetypes.Override) bool { return lo.HasKey(override.Capacity, name) })
		if err := dra.CheckLimit(name, l.set.Cluster.DeviceClasses); err != nil && !added {
			l.warn(o.problem("spec.limits."+string(name), "%v", err))
		}
	}
}
