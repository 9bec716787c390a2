package cutstock

// binFill is the last fill of one bin.
type binFill struct {
	bin      int
	contents []Content
	// ratio is worth for weight. Units only ever leave the shelves, so an old
	// ratio is about the most that a new fill could reach.
	ratio float64
}

// fillQueue is a heap with the best ratio on top. Of equal ones it has the larger
// bin first.
type fillQueue []*binFill

func (f *binFill) before(other *binFill) bool {
	return f.ratio > other.ratio || f.ratio == other.ratio && f.bin > other.bin
}

func (q fillQueue) order() {
	for i := len(q)/2 - 1; i >= 0; i-- {
		q.sink(i)
	}
}

func (q fillQueue) sink(i int) {
	for child := 2*i + 1; child < len(q); i, child = child, 2*child+1 {
		if child+1 < len(q) && q[child+1].before(q[child]) {
			child++
		}
		if !q[child].before(q[i]) {
			return
		}
		q[i], q[child] = q[child], q[i]
	}
}

func (q *fillQueue) pop() {
	last := len(*q) - 1
	(*q)[0] = (*q)[last]
	*q = (*q)[:last]
	q.sink(0)
}
