package device

import (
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
	// lesson and likes are what the sheet says of new nodes: of its own type, and of others with its model.
	lesson *sheet
	likes  map[dra.Stock]*sheet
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
		case isDivisible(*device):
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

func isDivisible(device resourcev1.Device) bool {
	return len(device.ConsumesCounters) > 0 || lo.FromPtr(device.AllowMultipleAllocations)
}
