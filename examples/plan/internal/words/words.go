// Package words writes amounts and lists for people.
package words

import (
	"fmt"
	"math"
	"strings"

	"github.com/samber/lo"
	"golang.org/x/text/language"
	"golang.org/x/text/message"
)

// Count is as in "1 node" and "2 nodes".
func Count(n int, noun string) string {
	return fmt.Sprintf("%d %s%s", n, noun, lo.Ternary(n == 1, "", "s"))
}

// Some lists the first few names. The JSON output has them all.
func Some(names []string) string {
	const most = 3
	switch {
	case len(names) == 0:
		return "nothing"
	case len(names) > most+1:
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}

// Dollars rounds to whole dollars, as in "$1,412" and "-$3".
func Dollars(amount float64) string {
	whole := math.Round(amount)
	return message.NewPrinter(language.AmericanEnglish).Sprintf("%s$%.0f", lo.Ternary(whole < 0, "-", ""), math.Abs(whole))
}
