package device

import (
	"regexp"
	"slices"

	"github.com/samber/lo"
	resourcev1 "k8s.io/api/resource/v1"

	"github.com/fleetpack/fleetpack/internal/dra"
)

// mostMatches is many times the number of selections that a cluster has at one time.
const mostMatches = 1024

// sheet is the devices of a ResourceSlice or of a template, which has no pool.
type sheet struct {
	driver, pool string
	devices      []resourcev1.Device
	matches      map[string]match
	lesson       *sheet
}

// match is what a selection makes of a sheet.
type match struct {
	// selected holds indexes of devices, and usable those whose taints are tolerated too.
	selected, usable []int
	// divisible is true if it left out a device that claims can have parts of.
	divisible bool
	err       error
}

func (s *sheet) match(sel *selection, matcher dra.Matcher) match {
	m, known := s.matches[sel.key]
	if known {
		return m
	}
	for i := range s.devices {
		device := &s.devices[i]
		switch selected, err := sel.selects(matcher, s.driver, device); {
		case err != nil:
			m.err = err
		case !selected:
		case len(device.ConsumesCounters) > 0 || lo.FromPtr(device.AllowMultipleAllocations):
			m.divisible = true
		default:
			if m.selected = append(m.selected, i); sel.tolerates(device) {
				m.usable = append(m.usable, i)
			}
		}
	}
	if s.matches == nil || len(s.matches) >= mostMatches {
		s.matches = map[string]match{}
	}
	s.matches[sel.key] = m
	return m
}

var identityPattern = regexp.MustCompile(`(?i)uuid|serial|(^|/)(mac|ipv[46])$`)

// taught returns what the sheet says of the next node like its own. That one's devices have no
// taints, and other identities, of which those that are equal here are equal there.
func (s *sheet) taught() *sheet {
	if s.lesson != nil {
		return s.lesson
	}
	s.lesson = &sheet{driver: s.driver, devices: slices.Clone(s.devices)}
	for i := range s.lesson.devices {
		device := &s.lesson.devices[i]
		device.Taints, device.Attributes = nil, lo.MapValues(device.Attributes, func(a resourcev1.DeviceAttribute, name resourcev1.QualifiedName) resourcev1.DeviceAttribute {
			if a.StringValue != nil && identityPattern.MatchString(string(name)) {
				a.StringValue = new("unlike " + *a.StringValue)
			}
			return a
		})
	}
	return s.lesson
}
