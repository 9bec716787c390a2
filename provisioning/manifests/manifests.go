// Package manifests reads Kubernetes and Karpenter YAML or JSON into the values
// that [packing.Pack] and the providers take.
//
// [Load] takes files, folders and streams as people have them: Helm's output, a
// kubectl dump, several documents, Lists, UTF-16. It reads NodePools and
// EC2NodeClasses in v1 and v1beta1, NodeOverlays, CapacityBuffers, EKS Auto Mode's
// NodeClasses, every kind that [packing.Cluster] holds, and workloads, which become
// the pods that their controllers would create.
//
// Nothing that could change a plan is dropped in silence. What is wrong or
// ambiguous is an error, and what is valid but not honoured is a warning. Both
// are [Problem] values, which name the file, the line, the object and the field.
//
// One load takes up to 1 GiB of text and makes up to 1,000,000 pods. A document,
// or an item of a List, may have 32 MiB and nest 200 levels deep.
package manifests

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/amis"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/printable"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning/manifests/internal/document"
)

// Set is what some manifests describe. The caller owns it, and no two of its
// pods share a map or a slice. The order of the sources, and of the objects in
// them, affects only the order of Warnings.
type Set struct {
	// Cluster holds the objects as they were written, and the pods and volume
	// claims that workloads still lack. Those have no creation time, so a plan adds
	// what admission would.
	Cluster packing.Cluster
	Pools   []packing.Pool
	// NodeClasses also holds a copy named CLASS_POOL for each pool that has v1beta1
	// kubelet settings or requires dedicated tenancy, and that pool uses the copy.
	NodeClasses []amis.NodeClass
	// Overrides holds the NodeOverlays, for [instancetypes.WithOverrides].
	Overrides []instancetypes.Override
	// Templates holds the headroom of each CapacityBuffer, named NAME-headroom. In an
	// estimate it also has the pod sets of each ProvisioningRequest that launches nodes, as a gang.
	Templates []packing.PodTemplate
	// Warnings lists what was not honoured. Show them to the user.
	Warnings []Problem
}

// Problem is an error or a warning about the input. Fields that do not apply are zero.
type Problem struct {
	File string
	// Line counts from 1.
	Line int
	// Object is as in "Deployment default/web".
	Object string
	// Field is as in "spec.template.spec.containers[0].resources".
	Field   string
	Message string
}

// Error returns the problem as "FILE:LINE: OBJECT: FIELD: MESSAGE", with control characters escaped.
func (p Problem) Error() string {
	return printable.Line(strings.Join(lo.Compact([]string{p.place(), p.Object, p.Field, p.Message}), ": "))
}

func (p Problem) place() string {
	if p.Line == 0 {
		return p.File
	}
	return p.File + ":" + strconv.Itoa(p.Line)
}

// Load reads the sources as one cluster, so a pool may be in one and its class in
// another. It is safe for concurrent use.
//
// The error joins the first 20 faults. Each is a [Problem], or the error of a
// file that could not be read as text.
func Load(sources ...Source) (*Set, error) { return Options{}.Load(sources...) }

// Options change a load. The zero value is that of [Load].
type Options struct {
	// Estimate says that the set is only for working out a plan, and not for running
	// nodes. The replicas of a workload then share maps and slices, so they must not be
	// changed. A pool that a NodeOverlay singles out gets a copy of its class, named
	// CLASS_POOL, and the pools of EKS Auto Mode get its compute-type label.
	Estimate bool
	// MaxMemory, unless zero, refuses input whose objects and pods would take more
	// than about that many bytes.
	MaxMemory int64
	// PlacementGroups honours an EC2NodeClass's placementGroupSelector, which needs IAM
	// rights of its own. Without it the field gives a warning, and nodes launch outside the group.
	PlacementGroups bool
}

// Load is as the package's [Load].
func (o Options) Load(sources ...Source) (*Set, error) {
	if o.MaxMemory < 0 {
		return nil, fmt.Errorf("option MaxMemory is negative (%d)", o.MaxMemory)
	}
	l := loader{options: o, parser: document.NewParser(o.MaxMemory), seen: map[identity]*object{}, warned: map[Problem]int{}}
	for _, source := range sources {
		if source.read == nil {
			l.fail(errors.New("a Source must come from Path, FS or Reader"))
		} else if err := source.read(&l); err != nil {
			l.fail(err)
		}
		if !l.parser.Reserve(0) {
			break
		}
	}
	if len(l.errs) == 0 {
		l.assemble()
	}
	if l.moreErrors > 0 {
		l.errs = append(l.errs, fmt.Errorf("and %d more", l.moreErrors))
	}
	if len(l.errs) > 0 {
		return nil, errors.Join(l.errs...)
	}
	for i, repeats := range l.repeats {
		if repeats > 0 {
			l.set.Warnings[i].Message += fmt.Sprintf(" (and %d more like it)", repeats)
		}
	}
	if l.moreWarnings > 0 {
		l.set.Warnings = append(l.set.Warnings, Problem{Message: fmt.Sprintf("and %d more", l.moreWarnings)})
	}
	return new(l.set), nil
}

const (
	maxErrors   = 20
	maxWarnings = 10_000
)

type loader struct {
	options Options
	parser  *document.Parser
	bytes   int64
	objects []*object
	seen    map[identity]*object

	// These count towards the limits on what workloads become.
	parts                int
	pods, templateValues int64

	set  Set
	errs []error
	// These count what there was no room to list.
	moreErrors, moreWarnings int
	// warned finds a warning that a new one repeats, and repeats counts those.
	warned  map[Problem]int
	repeats []int
}

func (l *loader) fail(err error) {
	if len(l.errs) == maxErrors {
		l.moreErrors++
		return
	}
	l.errs = append(l.errs, err)
}

// warn folds like warnings into one, since a dump has the same field on every pod.
func (l *loader) warn(p Problem) {
	kind, _, _ := strings.Cut(p.Object, " ")
	like := Problem{Object: kind, Field: p.Field, Message: p.Message}
	if i, ok := l.warned[like]; ok {
		l.repeats[i]++
		return
	}
	if len(l.set.Warnings) == maxWarnings {
		l.moreWarnings++
		return
	}
	l.warned[like] = len(l.set.Warnings)
	l.set.Warnings, l.repeats = append(l.set.Warnings, p), append(l.repeats, 0)
}

// assemble works on the objects in a fixed order, whatever files they came from.
func (l *loader) assemble() {
	slices.SortStableFunc(l.objects, func(a, b *object) int { return a.compare(b.identity) })
	l.nameTheNameless()
	var workloads []*workload
	var pools, overlays, buffers, requests []*object
	// sources holds what a Rollout or a buffer can take a template from.
	sources := map[identity]*workload{}
	for _, o := range l.objects {
		switch value := o.value.(type) {
		case *nodePool:
			pools = append(pools, o)
		case *amis.NodeClass:
			l.set.NodeClasses = append(l.set.NodeClasses, *value)
		case *autoModeClass:
			l.addAutoModeClass(o)
		case *nodeOverlay:
			overlays = append(overlays, o)
		case *capacityBuffer:
			buffers = append(buffers, o)
		case *provisioningRequest:
			requests = append(requests, o)
		case *controller:
			workloads = append(workloads, l.workloadsOf(o)...)
		case *corev1.PodTemplate:
			sources[o.identity] = &workload{object: o, template: &value.Template}
		default:
			if w := newWorkload(o); w != nil {
				workloads = append(workloads, w)
			} else {
				addToCluster(&l.set.Cluster, value)
			}
		}
	}
	for _, o := range pools {
		l.addPool(o)
	}
	if l.options.Estimate {
		l.labelAutoModePools(pools)
	}
	l.addOverlays(overlays)
	for _, o := range pools {
		l.checkDeviceLimits(o)
	}
	for _, w := range workloads {
		sources[w.identity] = w
	}
	l.followRefs(workloads, sources)
	l.addBuffers(buffers, sources)
	l.expand(workloads)
	l.addRequests(requests, sources)
}
