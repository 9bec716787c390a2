package cutstock

import "slices"

// filler fills one bin at a time from the shelves.
type filler struct {
	*part
	shelves
	load   load
	room   Vector
	fronts []slot
	// taken holds the units of each item in the bin that is being filled.
	taken []int
	style int
	// work counts the slots that were looked at.
	work int
}

func (p *part) newFiller() filler {
	return filler{
		part: p, load: newLoad(p.caps), room: p.newVector(), taken: make([]int, len(p.items)),
		shelves: shelves{left: make([]int, len(p.items)), starts: make([][]int32, len(p.groups))},
	}
}

// fill puts as much value into a bin as it can. Each step takes the item with the
// most value for its share of the room that is left, which keeps the dimensions
// running out together.
func (f *filler) fill(b *bin, contents []Content) (_ []Content, value float64) {
	const maxRefusals = 32
	copy(f.room, b.room)
	f.load.clear()
	f.fronts, contents = f.show(b.group, f.fronts[:0]), contents[:0]
	g := &f.groups[b.group]
	needsOpener := !g.opens.Covers(g.fits)
	for refusals := 0; ; {
		room := f.shapeOf(f.room)
		at := f.choose(&room, needsOpener, g)
		if at < 0 {
			break
		}
		front := &f.fronts[at]
		id := int(front.item)
		it, left := &f.items[id], f.left[id]-f.taken[id]
		fitting := it.size.times(f.room, 1<<30)
		allowed := f.load.allows(it, min(left, fitting))
		// Taking a share at once saves steps, and leaves the end of the bin to finer ones.
		copies := min(allowed, max(1, fitting/tune.batch))
		if copies > 0 {
			if f.taken[id] == 0 {
				contents = append(contents, Content{Item: id})
			}
			f.taken[id] += copies
			f.room.Add(it.size, -copies)
			f.load.add(it, copies)
			value, needsOpener = value+float64(front.value*float64(copies)), false
		} else if front.at+1 < front.end {
			refusals++
		}
		if copies == allowed && (copies == 0 && refusals > maxRefusals || !f.advance(front, &room)) {
			f.drop(at)
		}
	}
	for i, c := range contents {
		contents[i].Count, f.taken[c.Item] = f.taken[c.Item], 0
	}
	return contents, value
}

func (f *filler) drop(at int) {
	last := len(f.fronts) - 1
	f.fronts[at] = f.fronts[last]
	f.fronts = f.fronts[:last]
}

// choose returns the best of the fronts, or -1. It moves on those that no longer fit.
func (f *filler) choose(room *shape, needsOpener bool, g *group) int {
	var inverse shape
	for d, amount := range room {
		inverse[d] = 1 / max(amount, 1)
	}
	best, bestValue, bestShare := -1, -1.0, 1.0
	f.work += len(f.fronts) + stepWork
	for at := 0; at < len(f.fronts); at++ {
		s := &f.fronts[at]
		if !s.shape.within(room) && (s.at+1 == s.end || !f.advance(s, room)) {
			f.drop(at)
			at--
			continue
		}
		a, b, c, d := float64(s.shape[0]*inverse[0]), float64(s.shape[1]*inverse[1]), float64(s.shape[2]*inverse[2]), float64(s.shape[3]*inverse[3])
		var share float64
		switch f.style {
		case 0:
			share = a + b + c + d
		case 1:
			share = max(a, b, c, d)
		default:
			share = max(a, b, c, d)
			share = share + float64((a+b+c+d)*tune.mix)
		}
		if s.value*bestShare > bestValue*share && (!needsOpener || g.opens.Has(f.items[s.item].access)) {
			best, bestValue, bestShare = at, s.value, share
		}
	}
	return best
}

// stepWork is what a step costs beside its slots, counted in slots.
const stepWork = 12

// repeats returns how many bins with these contents the shelves can still fill.
func (f *filler) repeats(contents []Content) int {
	times := 1 << 30
	for _, c := range contents {
		if f.left[c.Item] < c.Count {
			return 0
		}
		times = min(times, f.left[c.Item]/c.Count)
	}
	return times
}

func cloneContents(contents []Content) []Content { return slices.Clone(contents) }
