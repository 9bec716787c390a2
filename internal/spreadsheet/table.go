// Package spreadsheet reads tables as people and spreadsheet programs save them.
package spreadsheet

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode"
)

// Limits on the search for the header, and on a row.
const (
	maxTitleRows = 50
	maxLineBytes = 64 << 10
)

// Table is the rows under a header.
type Table struct {
	Rows      []Row
	separator rune
}

// Row has a cell for each column that [Read] was asked for, in that order.
type Row struct {
	Line  int
	Cells []string
}

// Read finds the header with the required columns, in any case and order, and
// returns the rows under it with their cells trimmed. It skips titles, empty
// rows, comments that start with #, repeats of the header, and other columns,
// unless one looks like a misspelt optional column.
func Read(text []byte, required, optional []string, maxRows int) (*Table, error) {
	number := 0
	for line := range bytes.Lines(text) {
		if number++; len(line) > maxLineBytes {
			return nil, fmt.Errorf("line %d is longer than %d bytes", number, maxLineBytes)
		}
	}
	h, err := findHeader(text, required, optional)
	if err != nil {
		return nil, err
	}
	table := &Table{separator: h.separator}
	for {
		record, err := h.records.Read()
		if errors.Is(err, io.EOF) && len(table.Rows) == 0 {
			return nil, errors.New("no rows under the header")
		}
		if errors.Is(err, io.EOF) {
			return table, nil
		}
		if err != nil {
			return nil, err
		}
		if trim(record); h.skips(record) {
			continue
		}
		if len(table.Rows) == maxRows {
			return nil, fmt.Errorf("more than %d rows", maxRows)
		}
		line, _ := h.records.FieldPos(0)
		cells, err := h.arrange(record)
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", line, err)
		}
		table.Rows = append(table.Rows, Row{line, cells})
	}
}

// header is a header row, and the reader of the records after it.
type header struct {
	records   *csv.Reader
	separator rune
	line      int
	cells     []string
	// columns has the index of each cell's wanted column, or one of the values below.
	columns []int
	wanted  int
}

const (
	otherColumn = -1 - iota
	unnamedColumn
)

// findHeader takes the row that names the most required columns, under any separator.
func findHeader(text []byte, required, optional []string) (*header, error) {
	var nearest *header
	missing := required
	for _, separator := range ",;\t|" {
		records := csv.NewReader(bytes.NewReader(text))
		records.Comma, records.FieldsPerRecord, records.ReuseRecord = separator, -1, true
		records.TrimLeadingSpace = separator != '\t'
		for range maxTitleRows {
			record, err := records.Read()
			if errors.Is(err, io.EOF) {
				break
			}
			if err != nil {
				continue // A title need not be well-formed.
			}
			h := newHeader(records, record, slices.Concat(required, optional))
			lacks := slices.DeleteFunc(slices.Clone(required), func(name string) bool {
				return slices.Contains(h.columns, slices.Index(required, name))
			})
			if len(lacks) == 0 {
				return h, h.check(optional)
			}
			if len(lacks) < len(missing) {
				nearest, missing = h, lacks
			}
		}
	}
	if nearest == nil {
		return nil, fmt.Errorf("no header: the first row must name the columns %s", strings.Join(required, ", "))
	}
	return nil, fmt.Errorf("line %d: the header %q lacks %s", nearest.line, nearest.cells, strings.Join(missing, ", "))
}

func newHeader(records *csv.Reader, record, wanted []string) *header {
	h := &header{records: records, separator: records.Comma, cells: slices.Clone(record), wanted: len(wanted)}
	h.line, _ = records.FieldPos(0)
	trim(h.cells)
	for _, cell := range h.cells {
		name := Fold(cell)
		column := slices.IndexFunc(wanted, func(w string) bool { return Fold(w) == name })
		if cell == "" && len(h.columns) > 0 { // An unnamed first column numbers the rows.
			column = unnamedColumn
		}
		h.columns = append(h.columns, column)
	}
	return h
}

func (h *header) check(optional []string) error {
	for i, column := range h.columns {
		for _, name := range optional {
			if column == otherColumn && resembles(Fold(h.cells[i]), Fold(name)) {
				return fmt.Errorf("line %d: unknown column %q: did you mean %s?", h.line, h.cells[i], name)
			}
		}
		if column >= 0 && slices.Index(h.columns, column) < i {
			return fmt.Errorf("line %d: column %q is there twice", h.line, h.cells[i])
		}
	}
	return nil
}

// resembles reports whether two names differ only in one run of up to two letters.
func resembles(a, b string) bool {
	for a != "" && b != "" && a[0] == b[0] {
		a, b = a[1:], b[1:]
	}
	for a != "" && b != "" && a[len(a)-1] == b[len(b)-1] {
		a, b = a[:len(a)-1], b[:len(b)-1]
	}
	return max(len(a), len(b)) <= 2
}

func (h *header) skips(record []string) bool {
	comment := strings.HasPrefix(record[0], "#") && (h.columns[0] >= 0 || len(record) == 1)
	return comment || slices.Equal(record, h.cells) || !slices.ContainsFunc(record, func(cell string) bool { return cell != "" })
}

func (h *header) arrange(record []string) ([]string, error) {
	cells := make([]string, h.wanted)
	for i, cell := range record {
		switch {
		case cell == "":
		case i >= len(h.columns) || h.columns[i] == unnamedColumn:
			return nil, fmt.Errorf("%q is under no column: quote a cell that holds %q", cell, h.separator)
		case h.columns[i] >= 0:
			cells[h.columns[i]] = cell
		case h.separator == ',' && i > 0 && isDigits(record[i-1]) && isDigits(cell) && len(record) > len(h.columns):
			return nil, fmt.Errorf("%s,%s may be one number: quote it", record[i-1], cell)
		}
	}
	return cells, nil
}

func trim(cells []string) {
	for i, cell := range cells {
		cells[i] = strings.TrimFunc(cell, func(r rune) bool { return unicode.IsSpace(r) || r == '\u200b' })
	}
}

// Fold reduces a name to its letters and digits in lower case, so that
// "Instance Type" equals instance_type.
func Fold(name string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return unicode.ToLower(r)
		}
		return -1
	}, name)
}

// Bool reads a cell that says yes or no. An empty one says no.
func Bool(cell string) (bool, error) {
	switch strings.ToLower(cell) {
	case "true", "yes", "y", "1":
		return true, nil
	case "", "false", "no", "n", "0":
		return false, nil
	}
	return false, fmt.Errorf("%q is not true or false", cell)
}
