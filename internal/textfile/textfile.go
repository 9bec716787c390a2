// Package textfile reads text as editors, shells and spreadsheets save it.
package textfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"
)

// ErrTooLarge is the cause of the error for input that is over its limit.
var ErrTooLarge = errors.New("too large")

const byteOrderMark = "\uFEFF"

// Read returns the text of r as UTF-8 with LF line ends and no byte order mark.
// It takes UTF-8, and UTF-16 of either byte order with or without a mark. It
// refuses anything else, and stops reading once r has given more than limit bytes.
func Read(r io.Reader, limit int64) ([]byte, error) {
	text, err := read(r, limit)
	if err != nil {
		return nil, err
	}
	if !utf8.Valid(text) {
		return nil, fmt.Errorf("line %d is not valid UTF-8: save the file as UTF-8", Line(text, firstInvalid(text)))
	}
	return text, nil
}

// ReadExport is like [Read], but takes text that is not Unicode for
// Windows-1252, the encoding of a spreadsheet's plain CSV export.
func ReadExport(r io.Reader, limit int64) ([]byte, error) {
	text, err := read(r, limit)
	if err != nil || utf8.Valid(text) {
		return text, err
	}
	return charmap.Windows1252.NewDecoder().Bytes(text)
}

// Line returns the line, counted from 1, that holds the byte at offset.
func Line(text []byte, offset int) int {
	return 1 + bytes.Count(text[:min(max(offset, 0), len(text))], []byte("\n"))
}

func read(r io.Reader, limit int64) ([]byte, error) {
	text, err := io.ReadAll(io.LimitReader(r, limit+1))
	if err != nil {
		return nil, err
	}
	if int64(len(text)) > limit {
		return nil, fmt.Errorf("%w: the limit is %d bytes", ErrTooLarge, limit)
	}
	if order := utf16Order(text); order != nil {
		if text, err = fromUTF16(text, order); err != nil {
			return nil, err
		}
	}
	if bytes.IndexByte(text, 0) >= 0 {
		return nil, errors.New("not UTF-8 or UTF-16 text: it holds NUL characters")
	}
	return normalizeLines(text), nil
}

// utf16Order returns nil for text that is not UTF-16. Without a mark, it counts
// on the first character being ASCII.
func utf16Order(raw []byte) binary.ByteOrder {
	switch {
	case len(raw) < 2:
		return nil
	case raw[0] == 0xFF && raw[1] == 0xFE, raw[0] != 0 && raw[1] == 0:
		return binary.LittleEndian
	case raw[0] == 0xFE && raw[1] == 0xFF, raw[0] == 0 && raw[1] != 0:
		return binary.BigEndian
	}
	return nil
}

func fromUTF16(raw []byte, order binary.ByteOrder) ([]byte, error) {
	if len(raw)%2 != 0 {
		return nil, errors.New("UTF-16 text ends in the middle of a character")
	}
	text := make([]byte, 0, len(raw)/2)
	for i := 0; i < len(raw); i += 2 {
		r := rune(order.Uint16(raw[i:]))
		if utf16.IsSurrogate(r) {
			var low rune
			if i += 2; i < len(raw) {
				low = rune(order.Uint16(raw[i:]))
			}
			if r = utf16.DecodeRune(r, low); r == utf8.RuneError {
				return nil, fmt.Errorf("line %d is not valid UTF-16", Line(text, len(text)))
			}
		}
		text = utf8.AppendRune(text, r)
	}
	return text, nil
}

// normalizeLines also drops the marks that joining files leaves at line starts.
func normalizeLines(text []byte) []byte {
	if bytes.IndexByte(text, '\r') >= 0 {
		text = bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n"))
		text = bytes.ReplaceAll(text, []byte("\r"), []byte("\n"))
	}
	if bytes.Contains(text, []byte(byteOrderMark)) {
		text = bytes.TrimLeft(text, byteOrderMark)
		text = bytes.ReplaceAll(text, []byte("\n"+byteOrderMark), []byte("\n"))
	}
	return text
}

func firstInvalid(text []byte) int {
	offset := 0
	for offset < len(text) {
		r, size := utf8.DecodeRune(text[offset:])
		if r == utf8.RuneError && size == 1 {
			break
		}
		offset += size
	}
	return offset
}
