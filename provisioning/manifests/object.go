package manifests

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetpack/fleetpack/internal/spelling"
	"github.com/fleetpack/fleetpack/provisioning/manifests/internal/document"
)

type identity struct{ kind, namespace, name string }

func (id identity) compare(other identity) int {
	return cmp.Or(cmp.Compare(id.kind, other.kind), cmp.Compare(id.namespace, other.namespace), cmp.Compare(id.name, other.name))
}

func (id identity) String() string {
	if id.namespace != "" {
		return id.kind + " " + id.namespace + "/" + id.name
	}
	return strings.TrimSpace(id.kind + " " + id.name)
}

// object is one decoded manifest, with what was found wrong with it.
type object struct {
	identity
	file string
	line int
	// nameless is true while name holds only a generateName.
	nameless bool
	// stored is true for an object that came from an API server.
	stored bool
	// templateSize counts the values in a workload's pod and claim templates.
	templateSize int
	// value is a Kubernetes object, or what [loader.assemble] takes. It is nil for other kinds.
	value          any
	errs, warnings []Problem
}

func (o *object) problem(field, format string, args ...any) Problem {
	return Problem{File: o.file, Line: o.line, Object: o.String(), Field: field, Message: fmt.Sprintf(format, args...)}
}

// objectBytes is about what an object costs beside its value.
const objectBytes = 512

// add keeps an object, unless it is the same as an earlier one.
func (l *loader) add(o *object) {
	// Decoding stops short at the limit of memory, so what it found means nothing.
	if !l.parser.Reserve(0) {
		return
	}
	for _, p := range o.errs {
		l.fail(p)
	}
	for _, p := range o.warnings {
		l.warn(p)
	}
	if o.value == nil || len(o.errs) > 0 {
		return
	}
	if !o.nameless {
		if first, ok := l.seen[o.identity]; ok {
			if !equality.Semantic.DeepEqual(first.value, o.value) {
				l.fail(o.problem("", "differs from the object of the same name at %s", first.problem("", "").place()))
			}
			return
		}
		l.seen[o.identity] = o
	}
	l.parser.Reserve(objectBytes)
	o.warnings = nil
	l.objects = append(l.objects, o)
}

// nameTheNameless stands in for the API server, with a count for its random suffix.
func (l *loader) nameTheNameless() {
	counts := map[identity]int{}
	for _, o := range l.objects {
		if !o.nameless {
			continue
		}
		prefix := o.identity
		for taken := true; taken; _, taken = l.seen[o.identity] {
			o.name = prefix.name + strconv.Itoa(counts[prefix])
			counts[prefix]++
		}
		l.seen[o.identity] = o
		o.value.(metav1.Object).SetName(o.name)
	}
}

// list is a Kubernetes list of any kind.
type list struct {
	envelope `json:",inline"`
	Items    []document.Node `json:"items"`
}

// read adds the objects of a document, or of an item of a list of the given kind.
func (l *loader) read(file string, n document.Node, listKind string) {
	if n.IsNull() {
		return
	}
	d := &decoder{options: &l.options, parser: l.parser, parts: &l.parts, node: n, object: &object{file: file, line: n.Line()}}
	d.kind = cmp.Or(n.Get("kind").Text(), strings.TrimSuffix(listKind, "List"))
	items := n.Items()
	switch {
	case n.IsSequence():
	case !n.IsMapping():
		d.errorf("", "needs a Kubernetes object, not %s", n)
	case d.kind == "List" || strings.HasSuffix(d.kind, "List") && n.Get("metadata", "name").IsNull():
		d.strict = true
		d.decode(n, "", new(list))
		items, listKind = n.Get("items").Items(), d.kind
	default:
		d.manifest(listKind)
	}
	l.add(d.object)
	for _, item := range items {
		l.read(file, item, listKind)
	}
}

// decoder fills in one object.
type decoder struct {
	*object
	options *Options
	parser  *document.Parser
	node    document.Node
	// parts counts the load's StatefulSets and Jobs that stand for other controllers' work.
	parts *int
	// strict makes every unknown field an error, unless the object is stored.
	strict bool
}

func (d *decoder) at(field, format string, args ...any) Problem {
	p := d.problem(field, format, args...)
	p.Line = d.node.LineOf(field)
	return p
}

// maxProblems bounds the work that one object can cause, since finding a line takes time.
const maxProblems = 200

func (d *decoder) errorf(field, format string, args ...any) {
	if len(d.errs) < maxProblems {
		d.errs = append(d.errs, d.at(field, format, args...))
	}
}

func (d *decoder) warnf(field, format string, args ...any) {
	if len(d.warnings) < maxProblems {
		d.warnings = append(d.warnings, d.at(field, format, args...))
	}
}

// decode reports whether n, which is at the given field, decoded without error.
func (d *decoder) decode(n document.Node, field string, target any) bool {
	before := len(d.errs)
	for _, fault := range d.parser.Decode(n, target) {
		p := d.problem(strings.Trim(field+"."+fault.Field, "."), "%s", fault.Message)
		p.Line = fault.Line
		switch {
		case fault.Kind == document.Blank:
			d.warnings = append(d.warnings, p)
		case fault.Kind == document.Invalid:
			d.errs = append(d.errs, p)
		case d.stored:
			// An API server accepted the field, so it is newer than these types.
			p.Message = "unknown field, so it is ignored"
			d.warnings = append(d.warnings, p)
		case fault.Kind == document.Mistaken || d.strict && !holdsAnchors(p.Field):
			d.errs = append(d.errs, p)
		default:
			p.Message += ", so it is ignored"
			d.warnings = append(d.warnings, p)
		}
	}
	return len(d.errs) == before
}

// holdsAnchors knows the usual names for a top key that only defines YAML anchors.
func holdsAnchors(field string) bool { return strings.HasPrefix(field, "x-") }

// envelope is what all objects have in common.
type envelope struct {
	APIVersion document.Node `json:"apiVersion"`
	Kind       document.Node `json:"kind"`
	Metadata   document.Node `json:"metadata"`
}

func (d *decoder) manifest(list string) {
	meta := d.node.Get("metadata")
	d.name, d.namespace = meta.Get("name").Text(), meta.Get("namespace").Text()
	d.stored = cmp.Or(meta.Get("uid").Text(), meta.Get("resourceVersion").Text(), meta.Get("creationTimestamp").Text()) != ""
	apiVersion := d.node.Get("apiVersion").Text()
	k, known := kindNamed(d.kind)
	// The items of a PodList, as the API serves it, have no apiVersion of their own.
	if !known || !k.servedBy(apiVersion) && (apiVersion != "" || list != d.kind+"List") {
		d.other(apiVersion)
		return
	}
	if !k.namespaced {
		d.namespace = ""
	} else if d.namespace == "" {
		d.namespace = metav1.NamespaceDefault
	}
	k.decode(d)
	if d.name == "" && len(d.errs) == 0 {
		d.errorf("metadata.name", "is missing")
	}
}

// other deals with a document of no kind that is read.
func (d *decoder) other(apiVersion string) {
	// A repeated key here may be the start of an object that does matter.
	for _, fault := range d.parser.Decode(d.node, new(envelope)) {
		if fault.Kind == document.Invalid {
			d.errorf(fault.Field, "%s", fault.Message)
			d.errs[len(d.errs)-1].Line = fault.Line
		}
	}
	group, _, _ := strings.Cut(apiVersion, "/")
	meant := spelling.Nearest(d.kind, kindNames())
	k, _ := kindNamed(meant)
	switch {
	case d.kind == "" && d.node.Get("metadata").IsNull() && d.node.Get("spec").IsNull() && d.node.Get("items").IsNull():
		d.warnf("", "not a Kubernetes object, so it is ignored")
	case d.kind == "":
		d.errorf("kind", "is missing")
	case d.kind == "Provisioner" && group == groupPools, d.kind == "AWSNodeTemplate" && group == groupClasses:
		d.errorf("", "Provisioner and AWSNodeTemplate are Karpenter's older API, which is not read: "+
			"convert them to a NodePool and an EC2NodeClass, as the karpenter-convert tool does")
	case apiVersion == "v1" && d.node.Get("items").IsSequence() && !isInert(d.kind, group):
		d.errorf("kind", "unknown kind: did you mean List?")
	case meant == d.kind && isOldDeviceAPI(apiVersion):
		d.warnf("apiVersion", "%s is not read, so the plan does not allow for this object: write it as %s", apiVersion, k.apiVersion)
	case meant == d.kind && (!strings.Contains(group, ".") || k.resembles(group)):
		d.errorf("apiVersion", "needs %s, not %q", k.apiVersion, apiVersion)
	case meant != "" && k.servedBy(apiVersion):
		d.errorf("kind", "unknown kind: did you mean %s?", meant)
	case !isInert(d.kind, group):
		d.warnf("", "this kind (%s) is not read, so the plan does not allow for it", cmp.Or(apiVersion, "no apiVersion"))
	}
}
