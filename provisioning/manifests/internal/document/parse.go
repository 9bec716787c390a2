package document

import (
	"bytes"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

// Parser holds what the files of one load share. The zero value is ready, and it
// is safe for concurrent use.
type Parser struct {
	aliasValues atomic.Int64
	structs     sync.Map // reflect.Type to fieldIndex
	fieldNames  sync.Map // reflect.Type to the names of all fields below it
}

// piece is text that can be parsed alone.
type piece struct {
	text []byte
	line int
	json bool
}

// Each parses UTF-8 text with LF line ends, and joins in order what visit returns
// for each document. A long list may be visited item by item, so that its tree is never in
// memory at once; then list is its kind, such as "PodList". Calls to visit run
// concurrently. The error is a [*SyntaxError].
func Each[T any](p *Parser, text []byte, visit func(n Node, list string) []T) ([]T, error) {
	documents, err := split(text)
	if err != nil {
		return nil, err
	}
	return inParallel(documents, func(doc piece) ([]T, error) {
		if kind, items := p.listItems(doc); len(items) > 0 {
			results, err := inParallel(items, func(item piece) ([]T, error) {
				n, err := p.parse(item)
				if err != nil {
					return nil, err
				}
				if item.json {
					return visit(n, kind), nil
				}
				var results []T
				for _, entry := range n.Items() {
					results = append(results, visit(entry, kind)...)
				}
				return results, nil
			})
			// YAML items that share anchors parse only together.
			if err == nil || doc.json || len(doc.text) > MaxBytes {
				return results, err
			}
		}
		n, err := p.parse(doc)
		if err != nil {
			return nil, err
		}
		return visit(n, ""), nil
	})
}

func (p *Parser) parse(doc piece) (Node, error) {
	switch {
	case len(doc.text) > MaxBytes:
		return Node{}, &SyntaxError{doc.line, fmt.Sprintf("the document is larger than the limit of %d MiB", MaxBytes>>20)}
	case bytes.Count(doc.text, []byte(","))+bytes.Count(doc.text, []byte("\n")) > MaxEntries:
		return Node{}, tooMany(doc.line)
	case doc.json:
		return (&jsonReader{piece: doc}).value(0)
	default:
		return p.parseYAML(doc)
	}
}

// listItems cuts a long list into its items. It returns none for other documents.
func (p *Parser) listItems(doc piece) (kind string, items []piece) {
	const worthCutting = 64 << 10
	if len(doc.text) < worthCutting {
		return "", nil
	}
	cut := cutYAMLItems
	if doc.json {
		cut = cutJSONItems
	}
	rest, items := cut(doc)
	if len(items) == 0 {
		return "", nil
	}
	head, err := p.parse(rest)
	if err != nil {
		return "", nil
	}
	var list List
	if faults := p.Decode(head, &list); len(faults) > 0 || len(list.Items) > 0 || !strings.HasSuffix(list.Kind, "List") {
		return "", nil
	}
	if key, _ := head.entry("items"); key.IsNull() {
		return "", nil
	}
	return list.Kind, items
}

// List is a Kubernetes list of any kind.
type List struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Metadata   Node   `json:"metadata"`
	Items      []Node `json:"items"`
}

// split cuts text at YAML's document markers, and between JSON values.
func split(text []byte) ([]piece, error) {
	var pieces []piece
	start, startLine, offset, number := 0, 1, 0, 0
	flush := func() error {
		found, err := splitJSON(piece{text: text[start:offset], line: startLine})
		if pieces = append(pieces, found...); len(pieces) > MaxEntries {
			return tooMany(startLine)
		}
		return err
	}
	for line := range bytes.Lines(text) {
		number++
		if width := markerWidth(line); width > 0 {
			if err := flush(); err != nil {
				return nil, err
			}
			start, startLine = offset+width, number
		}
		offset += len(line)
	}
	err := flush()
	return pieces, err
}

// markerWidth returns how many bytes at the start of a line separate documents.
func markerWidth(line []byte) int {
	switch {
	case bytes.HasPrefix(line, []byte("%YAML ")):
		return len(bytes.TrimSuffix(line, []byte("\n")))
	case startsWithWord(line, "---"), startsWithWord(line, "..."):
		return len("---")
	}
	return 0
}

func startsWithWord(line []byte, word string) bool {
	rest, ok := bytes.CutPrefix(line, []byte(word))
	return ok && (len(rest) == 0 || rest[0] == ' ' || rest[0] == '\t' || rest[0] == '\n')
}

// inParallel joins the results in order, or returns the earliest piece's error.
func inParallel[T any](pieces []piece, work func(piece) ([]T, error)) ([]T, error) {
	results, errs := make([][]T, len(pieces)), make([]error, len(pieces))
	var next atomic.Int64
	var failed atomic.Bool
	var workers sync.WaitGroup
	for range min(runtime.GOMAXPROCS(0), len(pieces)) {
		workers.Go(func() {
			for !failed.Load() {
				i := int(next.Add(1)) - 1
				if i >= len(pieces) {
					return
				}
				if results[i], errs[i] = work(pieces[i]); errs[i] != nil {
					failed.Store(true)
				}
			}
		})
	}
	workers.Wait()
	for _, err := range errs {
		if err != nil {
			return nil, err
		}
	}
	return slices.Concat(results...), nil
}
