package main

import (
	"bytes"
	"fmt"
	"html"
	"math"
	"time"
)

// The chart's layout, in pixels.
const (
	chartWidth  = 880
	margin      = 16
	costLeft    = 150
	timeLeft    = 520
	panelWidth  = 280
	plotTop     = 76
	barPitch    = 15
	groupGap    = 14
	legendPitch = 140
)

// chart draws cost as bars from zero. Time spans many powers of ten, so it is
// drawn as dots on a logarithmic axis.
func (c comparison) chart(rows []row) []byte {
	groupHeight := len(c)*barPitch + groupGap
	bottom := plotTop + len(rows)*groupHeight
	d := drawing{bottom: bottom}
	d.add(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" font-family="sans-serif" font-size="12" fill="#222" role="img">`, chartWidth, bottom+32)
	d.add(`<title>Cost and planning time of each workload</title>`)
	d.add(`<rect width="100%%" height="100%%" fill="#fff"/>`)
	for i, contender := range c {
		d.add(`<rect x="%d" y="16" width="12" height="12" fill="%s"/>`, costLeft+i*legendPitch, colour(i))
		d.text(float64(costLeft+i*legendPitch+18), 26, "", contender.name)
	}
	d.text(costLeft, plotTop-16, `font-weight="bold"`, "Cost above the lower bound")
	d.text(timeLeft, plotTop-16, `font-weight="bold"`, "Planning time (logarithmic)")
	costX, timeX := d.costAxis(rows), d.timeAxis(rows)

	for g, r := range rows {
		top := plotTop + g*groupHeight + groupGap/2
		d.text(margin, top+12, `font-weight="bold"`, r.workload)
		d.text(margin, top+27, `fill="#666"`, fmt.Sprintf("%d pods", r.pods))
		for i, result := range r.results {
			y := top + i*barPitch
			switch percent, known := r.overBound(i); {
			case known:
				end := costX(max(percent, 0))
				d.add(`<rect x="%d" y="%d" width="%.1f" height="%d" fill="%s"/>`, costLeft, y+1, end-costLeft, barPitch-2, colour(i))
				d.text(end+5, y+12, "", fmt.Sprintf("%.1f%%", percent))
			case result.stopped:
				d.text(costLeft+5, y+12, `fill="#666"`, "stopped before it had a plan")
			default:
				d.text(costLeft+5, y+12, `fill="#666"`, "not comparable")
			}
			d.add(`<circle cx="%.1f" cy="%d" r="5" fill="%s"/>`, timeX(result.elapsed), y+barPitch/2, colour(i))
			d.text(timeX(result.elapsed)+9, y+12, "", result.timeText())
		}
	}
	d.add(`</svg>`)
	return d.svg.Bytes()
}

// colour is from Okabe and Ito's palette, which colour-blind readers can tell apart.
func colour(contender int) string { return [...]string{"#0072b2", "#e69f00", "#009e73"}[contender] }

type drawing struct {
	svg    bytes.Buffer
	bottom int
}

func (d *drawing) add(format string, args ...any) { fmt.Fprintf(&d.svg, format+"\n", args...) }

func (d *drawing) text(x float64, y int, attributes, text string) {
	d.add(`<text x="%.1f" y="%d" %s>%s</text>`, x, y, attributes, html.EscapeString(text))
}

func (d *drawing) tick(x float64, label string) {
	d.add(`<path d="M%.1f %dV%d" stroke="#e3e3e3"/>`, x, plotTop, d.bottom)
	d.text(x, d.bottom+16, `text-anchor="middle" fill="#666"`, label)
}

// costAxis draws an axis that holds every cost, and returns its scale.
func (d *drawing) costAxis(rows []row) func(percent float64) float64 {
	most := 1.0
	for _, r := range rows {
		for i := range r.results {
			percent, _ := r.overBound(i)
			most = max(most, percent)
		}
	}
	step := math.Pow(10, math.Ceil(math.Log10(most))-1)
	if most/step > 5 {
		step *= 2
	}
	ticks := math.Ceil(most / step)
	x := func(percent float64) float64 { return costLeft + panelWidth*percent/(ticks*step) }
	for i := range int(ticks) + 1 {
		d.tick(x(float64(i)*step), fmt.Sprintf("%.4g%%", float64(i)*step))
	}
	return x
}

// timeAxis draws the powers of ten that hold every time, and returns its scale.
func (d *drawing) timeAxis(rows []row) func(time.Duration) float64 {
	power := func(elapsed time.Duration) float64 { return math.Log10(max(elapsed, time.Microsecond).Seconds()) }
	low, high := -3.0, -2.0
	for _, r := range rows {
		for _, result := range r.results {
			low, high = min(low, math.Floor(power(result.elapsed))), max(high, math.Ceil(power(result.elapsed)))
		}
	}
	x := func(power float64) float64 { return timeLeft + panelWidth*(power-low)/(high-low) }
	for p := low; p <= high; p++ {
		label := fmt.Sprintf("%g s", math.Pow10(int(p)))
		if p < 0 {
			label = fmt.Sprintf("%g ms", math.Pow10(int(p)+3))
		}
		d.tick(x(p), label)
	}
	return func(elapsed time.Duration) float64 { return x(power(elapsed)) }
}
