package cutstock

import "math"

// program is the linear program "minimise cost·x where A·x ≥ demand and x ≥ 0",
// solved by the revised simplex method. Columns may be added between solves.
// Nothing relies on its accuracy: what it returns is checked or scaled afterwards.
type program struct {
	rows    int
	columns []column
	// basis holds the column of each row, and level its amount.
	basis []int
	level []float64
	// inverse is the inverse of the basis, by column.
	inverse   []float64
	duals     []float64
	direction []float64
	// cursor is where the search for an entering column goes on.
	cursor int
	work   int
}

type column struct {
	cost    float64
	entries []entry
}

type entry struct {
	row    int
	amount float64
}

// newProgram starts from a column for each row that covers one unit of it at the given cost.
func newProgram(demand, unitCosts []float64) *program {
	n := len(demand)
	lp := &program{
		rows: n, basis: make([]int, n), level: make([]float64, n), inverse: make([]float64, n*n),
		duals: append([]float64(nil), unitCosts...), direction: make([]float64, n),
	}
	entries := make([]entry, 2*n)
	for row := range n {
		entries[row] = entry{row, 1}
		lp.columns = append(lp.columns, column{unitCosts[row], entries[row : row+1]})
		// Unequal nudges keep the method from cycling.
		lp.basis[row], lp.level[row], lp.inverse[row*n+row] = row, demand[row]+float64(1e-7*float64(1+row*7%31)), 1
	}
	for row := range n {
		entries[n+row] = entry{row, -1}
		lp.columns = append(lp.columns, column{0, entries[n+row : n+row+1]})
	}
	return lp
}

// firstAdded returns the index of the first column that the caller added.
func (lp *program) firstAdded() int { return 2 * lp.rows }

func (lp *program) reducedCost(c *column) float64 {
	cost := c.cost
	for _, e := range c.entries {
		cost -= float64(lp.duals[e.row] * e.amount)
	}
	return cost
}

func (lp *program) objective() (sum float64) {
	for row, c := range lp.basis {
		sum += float64(lp.columns[c].cost * lp.level[row])
	}
	return sum
}

// solve pivots until no column helps, or at most a number of times.
func (lp *program) solve(pivots int) {
	for range pivots {
		entering, gain := lp.entering()
		if entering < 0 || !lp.pivot(entering, gain) {
			return
		}
	}
}

// entering returns the column that saves the largest share of its cost, among the
// next stretch of columns that has one.
func (lp *program) entering() (best int, reducedCost float64) {
	const tolerance = 1e-7
	best, bestShare := -1, -tolerance
	for row, dual := range lp.duals {
		if dual < -1e-9 && dual < reducedCost {
			best, reducedCost = lp.rows+row, dual
		}
	}
	if best >= 0 {
		return best, reducedCost
	}
	for seen := 0; seen < len(lp.columns) && (best < 0 || seen < 4*lp.rows+100); seen++ {
		if lp.cursor++; lp.cursor >= len(lp.columns) {
			lp.cursor = 0
		}
		c := &lp.columns[lp.cursor]
		lp.work += len(c.entries)
		if reduced := lp.reducedCost(c); reduced < 0 && reduced/(c.cost+1) < bestShare {
			best, bestShare, reducedCost = lp.cursor, reduced/(c.cost+1), reduced
		}
	}
	return best, reducedCost
}

func (lp *program) pivot(entering int, reducedCost float64) bool {
	n := lp.rows
	clear(lp.direction)
	for _, e := range lp.columns[entering].entries {
		addScaled(lp.direction, lp.inverse[e.row*n:], e.amount)
	}
	leaving, step := -1, math.Inf(1)
	for row, rate := range lp.direction {
		if rate > 1e-7 && max(lp.level[row], 0)/rate < step {
			leaving, step = row, max(lp.level[row], 0)/rate
		}
	}
	if leaving < 0 {
		return false
	}
	addScaled(lp.level, lp.direction, -step)
	lp.basis[leaving], lp.level[leaving] = entering, step
	rate := lp.direction[leaving]
	for k := range n {
		if inverse := lp.inverse[k*n : (k+1)*n]; inverse[leaving] != 0 {
			scaled := inverse[leaving] / rate
			addScaled(inverse, lp.direction, -scaled)
			inverse[leaving] = scaled
			lp.duals[k] += float64(reducedCost * scaled)
			lp.work += n / 4
		}
	}
	return true
}

func addScaled(sum, other []float64, factor float64) {
	other = other[:len(sum)]
	for i := range sum {
		sum[i] += float64(other[i] * factor)
	}
}
