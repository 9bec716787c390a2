package document

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"

	"go.yaml.in/yaml/v3"
)

func (p *Parser) parseYAML(doc piece) (Node, error) {
	decoder := yaml.NewDecoder(bytes.NewReader(doc.text))
	var root yaml.Node
	if err := decoder.Decode(&root); errors.Is(err, io.EOF) {
		return Node{}, nil
	} else if err != nil {
		return Node{}, yamlError(doc, err)
	}
	// The parser stops at the end of the first value, and would lose what follows.
	if err := decoder.Decode(new(yaml.Node)); err == nil {
		return Node{}, &SyntaxError{doc.line, "not valid YAML: a document marker follows an unusual line break"}
	} else if !errors.Is(err, io.EOF) {
		return Node{}, yamlError(doc, err)
	}
	c := converter{parser: p, firstLine: doc.line, anchors: map[*yaml.Node]Node{}}
	return c.convert(root.Content[0], 0)
}

var yamlErrorPrefix = regexp.MustCompile(`^yaml: (?:line (\d+): )?`)

func yamlError(doc piece, err error) error {
	message, line := err.Error(), doc.line
	if match := yamlErrorPrefix.FindStringSubmatch(message); match != nil {
		within, _ := strconv.Atoi(match[1])
		message, line = message[len(match[0]):], line+max(within-1, 0)
	}
	return &SyntaxError{line, "not valid YAML: " + message + likelyCause(doc.text)}
}

// likelyCause looks for what usually lies behind the parser's terse messages.
func likelyCause(text []byte) string {
	for _, sign := range [][2]string{
		{"(?m)^```", "remove the Markdown fence"},
		{`\{\{`, "if this is a template, render it first"},
		{`(?m)^ *\t`, "indent with spaces, not tabs"},
		{`(?m)(^ *|:|-)\x{A0}`, "replace the no-break spaces with plain ones"},
		{`(?m)^\s*//`, "a comment starts with #, not //"},
	} {
		if regexp.MustCompile(sign[0]).Match(text) {
			return " (" + sign[1] + ")"
		}
	}
	return ""
}

// converter resolves aliases and merge keys. An alias shares its anchor's tree,
// so a bomb is measured without being built.
type converter struct {
	parser    *Parser
	firstLine int
	anchors   map[*yaml.Node]Node
}

func (c *converter) convert(y *yaml.Node, depth int) (n Node, err error) {
	line := c.firstLine + y.Line - 1
	switch {
	case depth > MaxDepth:
		return Node{}, tooDeep(line)
	case y.Kind == yaml.AliasNode:
		return c.alias(y, line)
	case y.Kind == yaml.MappingNode:
		n, err = c.mapping(y, line, depth)
	case y.Kind == yaml.SequenceNode:
		n, err = c.sequence(y, line, depth)
	default:
		n, err = scalar(y, line)
	}
	if y.Anchor != "" {
		c.anchors[y] = n
	}
	return n, err
}

func scalar(y *yaml.Node, line int) (Node, error) {
	switch y.Tag {
	case "!!null":
		return Node{line: int32(line)}, nil
	case "!!str", "!!int", "!!float", "!!bool", "!!timestamp", "!!merge":
	default:
		// !!binary is decoded, and other tags say nothing about the text.
		var text string
		if err := y.Decode(&text); err != nil {
			return Node{}, &SyntaxError{line, err.Error()}
		}
		y.Value = text
	}
	n := Node{shape: quoted, line: int32(line), text: y.Value}
	if y.Style == 0 {
		n.shape = bare
	}
	return n, nil
}

func (c *converter) alias(y *yaml.Node, line int) (Node, error) {
	n, done := c.anchors[y.Alias]
	if !done {
		return Node{}, &SyntaxError{line, fmt.Sprintf("the alias *%s is inside its own anchor", y.Value)}
	}
	if c.parser.aliasValues.Add(int64(n.Size())) > MaxAliasValues {
		return Node{}, &SyntaxError{line, fmt.Sprintf("aliases expand to more than the limit of %d values", MaxAliasValues)}
	}
	return n, nil
}

func (c *converter) sequence(y *yaml.Node, line, depth int) (n Node, err error) {
	children := make([]Node, len(y.Content))
	for i, child := range y.Content {
		if children[i], err = c.convert(child, depth+1); err != nil {
			return Node{}, err
		}
	}
	return collection(sequence, line, children)
}

func (c *converter) mapping(y *yaml.Node, line, depth int) (Node, error) {
	entries, err := c.sequence(y, line, depth)
	if err != nil {
		return Node{}, err
	}
	own := entries.children[:0]
	var merged []Node
	for i := 0; i < len(entries.children); i += 2 {
		key, value := entries.children[i], entries.children[i+1]
		switch {
		case key.shape == mapping:
			return Node{}, &SyntaxError{key.Line(), "a key is a mapping (if this is a template, render it first)"}
		case key.shape == sequence:
			return Node{}, &SyntaxError{key.Line(), "a key is a list"}
		case y.Content[i].Tag != "!!merge":
			own = append(own, key, value)
		case value.shape == sequence:
			merged = append(merged, value.children...)
		default:
			merged = append(merged, value)
		}
	}
	if len(merged) > 0 {
		if own, err = merge(own, merged); err != nil {
			return Node{}, err
		}
	}
	return collection(mapping, line, own)
}

// merge adds the keys that a mapping lacks. Earlier sources win.
func merge(own, sources []Node) ([]Node, error) {
	present := map[string]bool{}
	for i := 0; i < len(own); i += 2 {
		present[own[i].text] = true
	}
	for _, source := range sources {
		if source.shape != mapping {
			return nil, &SyntaxError{source.Line(), fmt.Sprintf("<< needs a mapping, not %s", source)}
		}
		for i := 0; i < len(source.children); i += 2 {
			if key := source.children[i]; !present[key.text] {
				present[key.text] = true
				own = append(own, key, source.children[i+1])
			}
		}
	}
	return own, nil
}

// cutYAMLItems returns the entries of a block sequence under the top key "items",
// each as a sequence of one, and the document without them. A cut inside a quoted
// string or a bracket leaves a piece that does not parse.
func cutYAMLItems(doc piece) (rest piece, items []piece) {
	const key = "items:\n"
	start := bytes.Index(doc.text, []byte("\n"+key)) + 1
	if !bytes.HasPrefix(doc.text[start:], []byte(key)) {
		return doc, nil
	}
	start += len(key)
	end, itemStart, itemIndent := start, start, -1
	number := doc.line + bytes.Count(doc.text[:start], []byte("\n"))
	for line := range bytes.Lines(doc.text[start:]) {
		content := bytes.TrimLeft(line, " ")
		indent := len(line) - len(content)
		blank := len(content) == 0 || content[0] == '\n' || content[0] == '#'
		if startsWithWord(content, "-") && (itemIndent < 0 || indent == itemIndent) {
			items, itemStart, itemIndent = append(items, piece{line: number}), end, indent
		} else if !blank && (itemIndent < 0 || indent <= itemIndent) {
			break
		}
		if len(items) > MaxEntries {
			return doc, nil
		}
		end, number = end+len(line), number+1
		if len(items) > 0 {
			items[len(items)-1].text = doc.text[itemStart:end]
		}
	}
	return piece{text: append(doc.text[:start:start], doc.text[end:]...), line: doc.line}, items
}
