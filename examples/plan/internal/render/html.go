package render

import (
	_ "embed" // for the page
	"html/template"
	"io"

	"github.com/fleetpack/fleetpack/examples/plan/internal/savings"
)

//go:embed page.html
var page string

// HTML writes the report, and the warnings about its input, as one page that has no script and loads nothing.
func HTML(w io.Writer, r *savings.Report, warnings []string) error {
	t, err := template.New("page").Parse(page)
	if err != nil {
		return err
	}
	return t.Execute(w, struct {
		view
		Warnings []string
	}{newView(r, 15), warnings})
}
