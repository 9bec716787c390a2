package cutstock

const (
	// closeEnough is the distance from the bound at which the search ends.
	closeEnough = 0.003
	// wideGap is the distance from the bound at which a further search usually pays.
	wideGap = 0.025
)

// budget returns the work that each line of search may do. It grows with the
// number of units, as the money at stake does.
func (p *part) budget() int {
	// A unit of work is a few nanoseconds. Large problems come close to the bound with less for each unit.
	const base, perUnit, large = 160_000, 400, 10_000
	work := base + perUnit*min(p.units, large) + perUnit/4*max(p.units-large, 0)
	switch {
	case p.effort < 0:
		return work / 8
	case p.effort > 0:
		return work * 16
	}
	return work
}

// allowance returns the work that a line of search may do while this is its best
// packing. A few hundred units with rules between them need several passes before
// their values are right, which is more than their budget pays for.
func (p *part) allowance(best *packing, bound int64) int {
	const perUnit, mostUnits = 3600, 250
	switch {
	case best.isWithin(closeEnough, bound):
		return 0
	case !best.isWithin(wideGap, bound) && p.effort == 0:
		return max(p.budget(), perUnit*min(p.units, mostUnits))
	}
	return p.budget()
}

// hasPassedEnough leaves a fifth of the allowance for polishing.
func (k *packer) hasPassedEnough(best *packing, bound int64) bool {
	if best.missing > 0 {
		return k.work >= k.budget()*4/5
	}
	return k.work >= k.allowance(best, bound)*4/5
}

func (k *packing) isWithin(gap float64, bound int64) bool {
	return float64(k.cost) <= (1+gap)*float64(bound)
}
