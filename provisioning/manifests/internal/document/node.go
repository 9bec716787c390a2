// Package document parses YAML and JSON into trees that remember their lines,
// and decodes those trees into Kubernetes types.
//
// It decodes by the target's type, which the usual detour through JSON cannot
// do: 1.10 stays "1.10" where text is wanted, a quantity is checked before it is
// parsed, and every fault has a line and a field.
package document

import (
	"fmt"
	"strconv"
	"strings"
)

// Limits on what is parsed.
const (
	// MaxBytes limits one document, or one item of a list.
	MaxBytes = 32 << 20
	// MaxEntries limits the documents in a text, the items in a list, and the lines
	// and commas in a document. A parsed value takes a hundred times its text.
	MaxEntries = 2_000_000
	// MaxDepth limits how deeply values nest.
	MaxDepth = 200
	// MaxAliasValues limits the values that aliases add to all that one Parser reads.
	MaxAliasValues = 5_000_000
)

type shape uint8

const (
	null shape = iota
	bare       // a scalar without quotes, which may be a number or a truth value
	quoted
	sequence
	mapping
)

// Node is a value in a document. The zero value is null.
type Node struct {
	shape shape
	depth uint8
	line  int32
	size  int
	text  string
	// children alternates keys and values in a mapping.
	children []Node
}

func collection(s shape, line int, children []Node) (Node, error) {
	n := Node{shape: s, line: int32(line), children: children}
	for _, child := range children {
		n.size += child.Size()
		n.depth = max(n.depth, child.depth+1)
	}
	if n.depth > MaxDepth {
		return Node{}, tooDeep(line)
	}
	return n, nil
}

// IsNull reports whether the value is null or absent.
func (n Node) IsNull() bool { return n.shape == null }

// IsMapping reports whether the value has keys.
func (n Node) IsMapping() bool { return n.shape == mapping }

// IsSequence reports whether the value is a list.
func (n Node) IsSequence() bool { return n.shape == sequence }

func (n Node) isScalar() bool { return n.shape == bare || n.shape == quoted }

// Line returns the line on which the value starts, counting from 1.
func (n Node) Line() int { return int(n.line) }

// Size counts the keys and values of the tree, with aliases expanded. A long text
// counts as one more for each 64 bytes.
func (n Node) Size() int { return n.size + 1 + len(n.text)/64 }

// Text returns a scalar as it was written, and nothing for other values.
func (n Node) Text() string { return n.text }

// Items returns the values of a sequence.
func (n Node) Items() []Node {
	if n.shape != sequence {
		return nil
	}
	return n.children
}

// Get follows keys down through mappings. It returns null if one is missing.
func (n Node) Get(keys ...string) Node {
	for _, key := range keys {
		_, n = n.entry(key)
	}
	return n
}

func (n Node) entry(name string) (key, value Node) {
	for i := 0; n.shape == mapping && i < len(n.children); i += 2 {
		if n.children[i].text == name {
			return n.children[i], n.children[i+1]
		}
	}
	return Node{}, Node{}
}

// LineOf returns the line of a field such as "spec.taints[1].key", or that of
// the nearest value around it if the field is not there.
func (n Node) LineOf(field string) int {
	line := n.line
	for _, step := range strings.FieldsFunc(field, func(r rune) bool { return r == '.' || r == '[' || r == ']' }) {
		key, value := n.entry(step)
		if i, err := strconv.ParseUint(step, 10, 31); err == nil && int(i) < len(n.Items()) {
			key, value = n.children[i], n.children[i]
		}
		if key.line == 0 {
			break
		}
		line, n = key.line, value
	}
	return int(line)
}

// String describes the value for a message.
func (n Node) String() string {
	switch n.shape {
	case null:
		return "nothing"
	case sequence:
		return "a list"
	case mapping:
		return "a mapping"
	default:
		return strconv.Quote(shorten(n.text))
	}
}

func shorten(text string) string {
	const most = 80
	if len(text) <= most {
		return text
	}
	return strings.ToValidUTF8(text[:most], "") + "..."
}

// SyntaxError is text that cannot be parsed, or that passes a limit.
type SyntaxError struct {
	Line    int
	Message string
}

func (e *SyntaxError) Error() string { return fmt.Sprintf("line %d: %s", e.Line, e.Message) }

func tooMany(line int) error {
	return &SyntaxError{line, fmt.Sprintf("there are more than the limit of %d documents, or of lines or entries in one", MaxEntries)}
}

func tooDeep(line int) error {
	return &SyntaxError{line, fmt.Sprintf("values nest deeper than the limit of %d levels", MaxDepth)}
}
