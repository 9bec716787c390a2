package document

import (
	"maps"
	"reflect"
	"slices"
	"strings"
)

// fieldIndex finds a struct's fields, those of inlined structs too, by their JSON names.
type fieldIndex map[string][]int

func (p *Parser) fieldsOf(t reflect.Type) fieldIndex {
	if cached, ok := p.structs.Load(t); ok {
		return cached.(fieldIndex)
	}
	fields := fieldIndex{}
	for field := range t.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name == "" && field.Anonymous && field.Type.Kind() == reflect.Struct {
			for inner, index := range p.fieldsOf(field.Type) {
				fields[inner] = slices.Concat(field.Index, index)
			}
		} else if name != "" && name != "-" {
			fields[name] = field.Index
		}
	}
	p.structs.Store(t, fields)
	return fields
}

// namesBelow returns the names of the fields at any depth of a type.
func (p *Parser) namesBelow(root reflect.Type) map[string]bool {
	if cached, ok := p.fieldNames.Load(root); ok {
		return cached.(map[string]bool)
	}
	names, visited := map[string]bool{}, map[reflect.Type]bool{}
	var walk func(reflect.Type)
	walk = func(t reflect.Type) {
		switch kind := t.Kind(); {
		case kind == reflect.Pointer || kind == reflect.Slice || kind == reflect.Map:
			walk(t.Elem())
		case kind == reflect.Struct && !visited[t]:
			visited[t] = true
			for name, index := range p.fieldsOf(t) {
				names[name] = true
				walk(t.FieldByIndex(index).Type)
			}
		}
	}
	walk(root)
	p.fieldNames.Store(root, names)
	return names
}

func (d *decoder) unknown(key Node, fields fieldIndex) {
	if meant := Nearest(key.text, slices.Collect(maps.Keys(fields))); meant != "" {
		d.report(Mistaken, key, "unknown field: did you mean %s?", meant)
	} else if d.parser.namesBelow(d.root)[key.text] {
		d.report(Mistaken, key, "unknown field here: it belongs at another level")
	} else {
		d.report(Unknown, key, "unknown field")
	}
}

// Nearest returns the name that word is most likely a slip for, or nothing.
func Nearest(word string, names []string) string {
	word = strings.ToLower(strings.TrimSpace(word))
	best, least := "", 3
	for _, name := range names {
		allowed := min(len(name)/4, 2)
		if len(word) > len(name)+allowed || len(word) < len(name)-allowed {
			continue
		}
		if d := distance(word, strings.ToLower(name)); d <= allowed && (d < least || d == least && name < best) {
			best, least = name, d
		}
	}
	return best
}

// distance counts the insertions, deletions, changes and swaps that turn a into b.
func distance(a, b string) int {
	older, previous, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		older, previous, row = previous, row, older
		row[0] = i + 1
		for j := range len(b) {
			change := 1
			if a[i] == b[j] {
				change = 0
			}
			row[j+1] = min(previous[j]+change, previous[j+1]+1, row[j]+1)
			if i > 0 && j > 0 && a[i] == b[j-1] && a[i-1] == b[j] {
				row[j+1] = min(row[j+1], older[j-1]+1)
			}
		}
	}
	return row[len(b)]
}
