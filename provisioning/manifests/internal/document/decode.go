package document

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/samber/lo"
	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// Fault is a part of a document that did not reach the target.
type Fault struct {
	Kind FaultKind
	Line int
	// Field is a path such as "spec.containers[0].name".
	Field   string
	Message string
}

// FaultKind lets the caller decide how much a fault matters.
type FaultKind int

// The kinds of fault.
const (
	// Invalid is a value that the field cannot hold, or a key given twice.
	Invalid FaultKind = iota
	// Mistaken is an unknown field that resembles a known one, or belongs elsewhere.
	Mistaken
	// Unknown is any other unknown field.
	Unknown
	// Blank is a quantity with no value, which is left out.
	Blank
)

// maxFaults bounds the faults of each kind in one value.
const maxFaults = 100

// Decode fills what target points to, by its json tags, and returns all that it
// had to leave out. A field of type [Node] takes any value.
func (p *Parser) Decode(n Node, target any) []Fault {
	v := reflect.ValueOf(target).Elem()
	d := decoder{parser: p, root: v.Type(), path: make([]step, 0, 12)}
	p.Reserve(int64(v.Type().Size()))
	d.value(n, v)
	return d.faults
}

type decoder struct {
	parser *Parser
	root   reflect.Type
	path   []step
	faults []Fault
	counts [Blank + 1]int
}

// step is a key, or an index if that is not negative.
type step struct {
	key   string
	index int
}

func (d *decoder) enter(key string, index int) { d.path = append(d.path, step{key, index}) }
func (d *decoder) leave()                      { d.path = d.path[:len(d.path)-1] }

func (d *decoder) report(kind FaultKind, n Node, format string, args ...any) {
	if d.counts[kind]++; d.counts[kind] > maxFaults {
		return
	}
	var field strings.Builder
	for i, s := range d.path {
		if s.index >= 0 {
			fmt.Fprintf(&field, "[%d]", s.index)
			continue
		}
		if i > 0 {
			field.WriteByte('.')
		}
		// Escaping shows a character that looks like a space or a letter for what it is.
		escaped := strconv.QuoteToASCII(shorten(s.key))
		field.WriteString(escaped[1 : len(escaped)-1])
	}
	d.faults = append(d.faults, Fault{kind, n.Line(), field.String(), fmt.Sprintf(format, args...)})
}

func (d *decoder) value(n Node, v reflect.Value) {
	if n.IsNull() || !d.parser.Reserve(int64(len(n.Text()))) {
		return
	}
	switch v.Kind() {
	case reflect.Pointer:
		d.parser.Reserve(int64(v.Type().Elem().Size()))
		v.Set(reflect.New(v.Type().Elem()))
		d.value(n, v.Elem())
	case reflect.Struct:
		d.structure(n, v)
	case reflect.Map:
		d.dictionary(n, v)
	case reflect.Slice:
		d.slice(n, v)
	default:
		if err := setScalar(n, v); err != nil {
			d.report(Invalid, n, "%v", err)
		}
	}
}

func (d *decoder) slice(n Node, v reflect.Value) {
	if !n.IsSequence() {
		d.report(Invalid, n, "%v", mismatch("a list", n))
		return
	}
	items := n.Items()
	if !d.parser.Reserve(int64(len(items)) * int64(v.Type().Elem().Size())) {
		return
	}
	v.Set(reflect.MakeSlice(v.Type(), len(items), len(items)))
	for i, child := range items {
		d.enter("", i)
		d.value(child, v.Index(i))
		d.leave()
	}
}

func (d *decoder) dictionary(n Node, v reflect.Value) {
	name, element := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
	// A map has at least ten entries' worth of slots, and a large one is half full at worst.
	if !d.parser.Reserve(int64(max(len(n.y.Content), 10)) * int64(name.Type().Size()+element.Type().Size())) {
		return
	}
	v.Set(reflect.MakeMapWithSize(v.Type(), len(n.y.Content)/2))
	d.entries(n, func(key, value Node) {
		if value.IsNull() && element.Type() == reflect.TypeFor[resource.Quantity]() {
			if _, err := strconv.Atoi(key.Text()); err == nil {
				d.report(Invalid, key, "a number with no name: write decimals with a point, not a comma")
			} else {
				d.report(Blank, key, "has no value, so it is left out")
			}
			return
		}
		d.parser.Reserve(int64(len(key.Text())))
		name.SetString(key.Text())
		element.SetZero()
		d.value(value, element)
		v.SetMapIndex(name, element)
	})
}

func (d *decoder) structure(n Node, v reflect.Value) {
	switch target := v.Addr().Interface().(type) {
	case *Node:
		*target = n
		return
	case *metav1.FieldsV1:
		return
	case *runtime.RawExtension:
		d.raw(n, target)
		return
	case textual:
		if err := setTextual(n, target, d.path[len(d.path)-1].key); err != nil {
			d.report(Invalid, n, "%v", err)
		}
		return
	}
	fields := d.parser.fieldsOf(v.Type())
	d.entries(n, func(key, value Node) {
		if index, known := fields[key.Text()]; known {
			d.value(value, v.FieldByIndex(index))
		} else {
			d.unknown(key, fields, v.Type().Implements(reflect.TypeFor[interface{ partial() }]()))
		}
	})
}

// raw keeps a value of any form, as JSON.
func (d *decoder) raw(n Node, target *runtime.RawExtension) {
	const bytesPerValue = 64
	if !d.parser.Reserve(int64(n.Size()) * bytesPerValue) {
		return
	}
	var value any
	err := n.y.Decode(&value)
	if err == nil {
		target.Raw, err = json.Marshal(value)
	}
	if err != nil {
		d.report(Invalid, n, "has no JSON form: %v", err)
	}
}

// entries calls visit once for each key of a mapping, with the key on the path.
func (d *decoder) entries(n Node, visit func(key, value Node)) {
	if !n.IsMapping() {
		d.report(Invalid, n, "%v", mismatch("a mapping", n))
		return
	}
	seen := make(map[string][2]Node)
	for key, value := range n.Entries() {
		d.enter(key.Text(), -1)
		if first, repeated := seen[key.Text()]; !repeated {
			seen[key.Text()] = [2]Node{key, value}
			visit(key, value)
		} else if !equal(first[1], value) {
			hint := lo.Ternary(len(d.path) == 1, " (is a --- missing between two objects?)", "")
			d.report(Invalid, key, "already has another value on line %d%s", first[0].Line(), hint)
		}
		d.leave()
	}
}

func equal(a, b Node) bool {
	return a.y.Kind == b.y.Kind && a.Text() == b.Text() &&
		slices.EqualFunc(a.y.Content, b.y.Content, func(a, b *yaml.Node) bool { return equal(Node{a}, Node{b}) })
}
