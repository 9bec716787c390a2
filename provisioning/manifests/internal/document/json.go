package document

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"regexp"
)

var startsLikeJSON = regexp.MustCompile(`^\s*(\[\s*)?\{\s*"`)

// splitJSON returns the JSON values that the text consists of, or the text itself
// if it is YAML.
func splitJSON(doc piece) ([]piece, error) {
	trimmed := bytes.TrimSpace(doc.text)
	switch {
	case len(trimmed) == 0:
		return nil, nil
	case trimmed[0] != '{' && trimmed[0] != '[':
		return []piece{doc}, nil
	case json.Valid(doc.text):
		return []piece{{doc.text, doc.line, true}}, nil
	}
	var values []piece
	decoder := json.NewDecoder(bytes.NewReader(doc.text))
	for line := doc.line; ; {
		start := decoder.InputOffset()
		err := decoder.Decode(new(json.RawMessage))
		switch {
		case err == nil && len(values) < MaxEntries:
		case err == nil:
			return nil, tooMany(line)
		case errors.Is(err, io.EOF):
			return values, nil
		case startsLikeJSON.Match(doc.text) && !isYAML(doc):
			return nil, jsonError(piece{text: doc.text[start:], line: line})
		default:
			return []piece{doc}, nil
		}
		text := doc.text[start:decoder.InputOffset()]
		values = append(values, piece{text, line, true})
		line += bytes.Count(text, []byte("\n"))
	}
}

// isYAML reports whether text that is not JSON, for a trailing comma or a
// comment perhaps, still parses.
func isYAML(doc piece) bool {
	_, err := new(Parser).parse(doc)
	return err == nil
}

func jsonError(doc piece) error {
	err := json.Unmarshal(doc.text, new(json.RawMessage))
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		doc.line += bytes.Count(doc.text[:max(syntax.Offset-1, 0)], []byte("\n"))
	}
	return &SyntaxError{doc.line, "not valid JSON: " + err.Error()}
}

// jsonReader walks text that is known to be valid JSON.
type jsonReader struct {
	piece
	at int
}

// peek skips spaces and separators, and returns the first byte of the next token.
func (r *jsonReader) peek() byte {
	for ; ; r.at++ {
		switch c := r.text[r.at]; c {
		case '\n':
			r.line++
		case ' ', '\t', '\r', ',', ':':
		default:
			return c
		}
	}
}

// token returns the next bracket, string, number or word.
func (r *jsonReader) token() []byte {
	first := r.peek()
	start := r.at
	r.at++
	switch first {
	case '{', '}', '[', ']':
	case '"':
		for ; r.text[r.at] != '"'; r.at++ {
			if r.text[r.at] == '\\' {
				r.at++
			}
		}
		r.at++
	default:
		if length := bytes.IndexAny(r.text[r.at:], ",]} \t\r\n"); length >= 0 {
			r.at += length
		} else {
			r.at = len(r.text)
		}
	}
	return r.text[start:r.at]
}

func (r *jsonReader) value(depth int) (Node, error) {
	token := r.token()
	n := Node{line: int32(r.line)}
	switch token[0] {
	case '{':
		return r.collection(mapping, depth)
	case '[':
		return r.collection(sequence, depth)
	case 'n':
	case '"':
		n.shape, n.text = quoted, string(token[1:len(token)-1])
		if bytes.IndexByte(token, '\\') >= 0 {
			var unescaped string
			if err := json.Unmarshal(token, &unescaped); err != nil {
				return Node{}, &SyntaxError{r.line, err.Error()}
			}
			n.text = unescaped
		}
	default:
		n.shape, n.text = bare, string(token)
	}
	return n, nil
}

func (r *jsonReader) collection(s shape, depth int) (Node, error) {
	line := r.line
	if depth > MaxDepth {
		return Node{}, tooDeep(line)
	}
	children := make([]Node, 0, 4)
	for !r.closes() {
		child, err := r.value(depth + 1)
		if err != nil {
			return Node{}, err
		}
		children = append(children, child)
	}
	return collection(s, line, children)
}

// closes takes the next token if it ends a collection.
func (r *jsonReader) closes() bool {
	if c := r.peek(); c != '}' && c != ']' {
		return false
	}
	r.at++
	return true
}

// skip returns the next value unparsed.
func (r *jsonReader) skip() piece {
	r.peek()
	start, line := r.at, r.line
	for depth := 0; ; {
		switch r.token()[0] {
		case '{', '[':
			depth++
		case '}', ']':
			depth--
		}
		if depth == 0 {
			return piece{r.text[start:r.at], line, true}
		}
	}
}

// cutJSONItems returns the values under the top key "items", and the document without them.
func cutJSONItems(doc piece) (rest piece, items []piece) {
	r := jsonReader{piece: doc}
	if r.token()[0] != '{' {
		return doc, nil
	}
	for !r.closes() {
		if string(r.token()) != `"items"` || r.peek() != '[' {
			r.skip()
			continue
		}
		r.at++
		start := r.at
		for !r.closes() {
			if items = append(items, r.skip()); len(items) > MaxEntries {
				return doc, nil
			}
		}
		return piece{append(doc.text[:start:start], doc.text[r.at-1:]...), doc.line, true}, items
	}
	return doc, nil
}
