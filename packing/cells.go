package packing

import "slices"

// divideIntoCells completes the profiles and classes with what the rules need to know of them.
func (m *model) divideIntoCells() {
	for _, p := range m.profiles {
		p.cells = m.cellsOf(p.reach, p.marks)
		for _, mark := range p.marks {
			if mark.holds {
				mark.holders = append(mark.holders, p)
			}
		}
	}
	var daemonMarks []mark
	for _, d := range m.daemons {
		daemonMarks = append(daemonMarks, d.marks...)
	}
	m.daemonCells = m.cellsOf(m.offered, slices.DeleteFunc(daemonMarks, func(mark mark) bool { return mark.column == nil && mark.kind == apart }))
	for _, c := range m.classes {
		usable := m.and(c.reach, m.everBuyable)
		if first := m.cheapest(usable, c.size); first >= 0 {
			c.buyable, c.worth = true, m.shareOfPrice(first, c.size)
		}
		for i, mark := range c.marks {
			mark.classCount++
			if mark.kind != spread || !mark.holds || mark.column == nil {
				continue
			}
			if c.offered == nil {
				c.offered = make([][]bool, len(c.marks))
			}
			for _, domain := range m.domains(mark.column) {
				c.offered[i] = append(c.offered[i], m.cheapest(m.and(m.and(usable, mark.counted), domain), c.size) >= 0)
			}
		}
	}
}

// cellsOf divides sites so that, within a cell, a pod with these marks meets the
// same daemons and is counted in the same domains.
func (m *model) cellsOf(sites *siteSet, marks []mark) []*siteSet {
	var columns []*column
	var dividers []*siteSet
	key := signature(nil).number(int64(sites.id))
	for _, mark := range marks {
		dividers = append(dividers, mark.daemonSites...)
		if mark.kind == spread {
			dividers = append(dividers, mark.counted)
		}
		if mark.column != nil && !slices.Contains(columns, mark.column) {
			columns, key = append(columns, mark.column), key.flag(true).text(mark.key)
		}
	}
	for _, divider := range dividers {
		key = key.flag(false).number(int64(divider.id))
	}
	return interned(m.cells, key, func() []*siteSet {
		cells := m.split([]*siteSet{sites}, m.all)
		for _, divider := range dividers {
			cells = m.split(cells, divider)
		}
		for _, c := range columns {
			cells = m.splitByDomain(cells, c)
		}
		return cells
	})
}

func (m *model) splitByDomain(cells []*siteSet, c *column) []*siteSet {
	var parts []*siteSet
	for _, rest := range cells {
		for _, domain := range m.domains(c) {
			if rest.Meets(domain.Set) {
				parts, rest = append(parts, m.and(rest, domain)), m.minus(rest, domain)
			}
		}
		if !rest.empty {
			parts = append(parts, rest)
		}
	}
	return parts
}

// cellAt returns the index of the cell that has the site, or -1.
func cellAt(cells []*siteSet, site int) int {
	for i, cell := range cells {
		if cell.Has(site) {
			return i
		}
	}
	return -1
}
