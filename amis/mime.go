package amis

import (
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"mime"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// mimePart keeps its header lines and body as they were written.
//
// The standard library's reader is not used because it refuses what cloud-init
// accepts and real user data has, such as a missing closing boundary.
type mimePart struct {
	headers []string
	body    string
}

// maxMIMEDepth bounds multipart documents within one another.
const maxMIMEDepth = 8

var headerLine = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9-]*:`)

// cutHeaders splits text at the first line that is no header. It unfolds headers
// that go on over several lines.
func cutHeaders(text string) mimePart {
	var headers []string
	for text != "" {
		line, rest, _ := strings.Cut(text, "\n")
		line = strings.TrimRight(line, " \t\r")
		switch {
		case line == "":
			return mimePart{headers, rest}
		case headerLine.MatchString(line):
			headers = append(headers, line)
		case len(headers) > 0 && (line[0] == ' ' || line[0] == '\t'):
			headers[len(headers)-1] += line
		default:
			return mimePart{headers, text}
		}
		text = rest
	}
	return mimePart{headers: headers}
}

func (p mimePart) header(name string) string {
	for _, line := range p.headers {
		if key, value, _ := strings.Cut(line, ":"); strings.EqualFold(key, name) {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

func (p mimePart) mediaType() (string, map[string]string, error) {
	value := p.header("Content-Type")
	if value == "" {
		return "", nil, nil
	}
	mediaType, parameters, err := mime.ParseMediaType(value)
	if err != nil {
		// Slashes need quotes, but cloud-init takes the common boundary=// without.
		mediaType, parameters, err = mime.ParseMediaType(strings.Replace(value, "boundary=//", `boundary="//"`, 1))
	}
	if err != nil {
		return "", nil, fmt.Errorf("Content-Type %q: %w", value, err)
	}
	return mediaType, parameters, nil
}

// leaves returns the parts that are not themselves multipart, in order. nodeadm
// does not look inside nested documents.
func (p mimePart) leaves(depth int) ([]mimePart, error) {
	for _, line := range p.headers {
		if strings.ContainsFunc(line, func(r rune) bool { return r != '\t' && unicode.IsControl(r) }) {
			return nil, fmt.Errorf("the MIME header %q has a control character", line)
		}
	}
	mediaType, parameters, err := p.mediaType()
	switch {
	case err != nil:
		return nil, err
	case !strings.HasPrefix(mediaType, "multipart/"):
		return []mimePart{p}, nil
	case parameters["boundary"] == "":
		return nil, errors.New("the multipart Content-Type has no boundary")
	case depth == maxMIMEDepth:
		return nil, fmt.Errorf("MIME documents are nested more than %d deep", maxMIMEDepth)
	}
	sections, err := splitAtBoundary(p.body, parameters["boundary"])
	if err != nil {
		return nil, err
	}
	var parts []mimePart
	for _, section := range sections {
		if blank(section) {
			continue
		}
		inner, err := cutHeaders(section).leaves(depth + 1)
		if err != nil {
			return nil, err
		}
		parts = append(parts, inner...)
	}
	return parts, nil
}

// splitAtBoundary returns the sections of a multipart body. Content outside them
// would never run, so it is an error.
func splitAtBoundary(body, boundary string) ([]string, error) {
	var sections []string
	start, offset, closed := 0, 0, false
	for line := range strings.Lines(body) {
		marker, isMarker := strings.CutPrefix(strings.TrimRight(line, " \t\r\n"), "--"+boundary)
		if isMarker && (marker == "" || marker == "--") {
			// The line break before a boundary belongs to the boundary.
			section := strings.TrimSuffix(body[start:offset], "\n")
			if strings.HasSuffix(line, "\r\n") {
				section = strings.TrimSuffix(section, "\r")
			}
			sections = append(sections, section)
			start, closed = offset+len(line), marker == "--"
			if closed {
				break
			}
		}
		offset += len(line)
	}
	switch {
	case len(sections) == 0:
		return nil, fmt.Errorf("no line is the MIME boundary %q", "--"+boundary)
	case strings.Contains(sections[0], "#!") || strings.Contains(strings.ToLower(sections[0]), "content-type:"):
		return nil, fmt.Errorf("a part comes before the first MIME boundary %q", "--"+boundary)
	case closed && !blank(body[start:]):
		return nil, fmt.Errorf("text follows the closing MIME boundary %q", "--"+boundary+"--")
	}
	return append(sections[1:], body[start:]), nil
}

// textPart wraps text for cloud-init, which garbles what is not ASCII unless it
// is encoded.
func textPart(mediaType, text string) mimePart {
	if !strings.ContainsFunc(text, func(r rune) bool { return r > unicode.MaxASCII }) {
		return mimePart{[]string{"Content-Type: " + mediaType + `; charset="us-ascii"`}, text}
	}
	var body strings.Builder
	for line := range slices.Chunk([]byte(text), 57) {
		body.WriteString(base64.StdEncoding.EncodeToString(line) + "\n")
	}
	return mimePart{[]string{"Content-Type: " + mediaType + `; charset="utf-8"`, "Content-Transfer-Encoding: base64"}, body.String()}
}

// writeMIME joins parts into one document. The same parts always give the same
// text, since templates are named by their content.
func writeMIME(parts []mimePart) string {
	texts := make([]string, len(parts))
	for i, part := range parts {
		texts[i] = strings.Join(append(slices.Clone(part.headers), "", part.body), "\n")
	}
	boundary := "//"
	if all := strings.Join(texts, "\n"); strings.Contains(all, "--"+boundary) {
		sum := sha256.Sum256([]byte(all))
		boundary = fmt.Sprintf("%x", sum[:16])
	}
	var out strings.Builder
	fmt.Fprintf(&out, "MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=%q\n\n", boundary)
	for _, text := range texts {
		fmt.Fprintf(&out, "--%s\n%s\n", boundary, text)
	}
	fmt.Fprintf(&out, "--%s--\n", boundary)
	return out.String()
}

func blank(text string) bool { return strings.TrimSpace(text) == "" }
