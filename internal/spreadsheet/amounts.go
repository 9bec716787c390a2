package spreadsheet

import (
	"fmt"
	"regexp"
	"strings"
	"unicode"
)

// Amounts reads one column's sums of money. A cell such as 1,234 means nothing
// certain alone, so the column's other cells decide.
type Amounts struct {
	// marks holds the decimal marks that the column is known to use.
	marks    string
	currency string
}

// Amounts looks over a column and returns its reader.
func (t *Table) Amounts(column int) *Amounts {
	a := &Amounts{}
	for _, row := range t.Rows {
		number, _ := cutCurrency(row.Cells[column])
		if mark := decimalMark(number); mark != "" && !strings.Contains(a.marks, mark) && !couldBeThousands.MatchString(number) {
			a.marks += mark
		}
	}
	if a.marks == "" && t.separator == ',' {
		a.marks = "." // Locales with a decimal comma do not separate cells with one.
	}
	return a
}

var (
	couldBeThousands = regexp.MustCompile(`^[1-9]\d{0,2}[.,]\d{3}$`)
	grouped          = regexp.MustCompile(`^[1-9]\d{0,2}([.,'’\p{Zs}]\d{3})+$`)
	plainDecimal     = regexp.MustCompile(`^(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$`)
)

// Decimal returns a cell as a plain decimal number with a point. It refuses a
// cell that is ambiguous, or in another currency than an earlier one.
func (a *Amounts) Decimal(cell string) (string, error) {
	number, currency := cutCurrency(cell)
	if a.currency == "" {
		a.currency = currency
	}
	if currency != "" && currency != a.currency {
		return "", fmt.Errorf("%q is in %s, but an earlier one is in %s", cell, currency, a.currency)
	}
	whole, fraction := number, ""
	if mark := decimalMark(number); mark != "" {
		at := strings.LastIndex(number, mark)
		whole, fraction = number[:at], number[at+1:]
		if a.marks != mark && couldBeThousands.MatchString(number) {
			return "", fmt.Errorf("%q is ambiguous: write %s.%s0 or %s%s", cell, whole, fraction, whole, fraction)
		}
		fraction = "." + fraction
	}
	if grouped.MatchString(whole) {
		whole = Fold(whole)
	}
	if !plainDecimal.MatchString(whole + fraction) {
		return "", fmt.Errorf("%q is not a number of zero or more", cell)
	}
	return whole + fraction, nil
}

// decimalMark returns the last point or comma, unless it repeats and so groups digits.
func decimalMark(number string) string {
	at := strings.LastIndexAny(number, ".,")
	if at < 0 || strings.Count(number, number[at:at+1]) > 1 {
		return ""
	}
	return number[at : at+1]
}

// cutCurrency takes a currency's sign or code off either end of a cell.
func cutCurrency(cell string) (number, currency string) {
	// A leading apostrophe keeps a spreadsheet from converting the cell.
	number = strings.TrimPrefix(cell, "'")
	for _, c := range [...]struct{ sign, code string }{
		{"USD", "USD"}, {"US$", "USD"}, {"$", "USD"}, {"EUR", "EUR"}, {"€", "EUR"},
		{"GBP", "GBP"}, {"£", "GBP"}, {"CNY", "CNY"}, {"¥", "CNY"},
	} {
		if currency != "" && currency != c.code {
			break
		}
		if rest := strings.TrimSuffix(strings.TrimPrefix(number, c.sign), c.sign); rest != number {
			number, currency = strings.TrimFunc(rest, unicode.IsSpace), c.code
		}
	}
	return strings.TrimPrefix(number, "+"), currency
}

func isDigits(text string) bool { return text != "" && strings.Trim(text, "0123456789") == "" }
