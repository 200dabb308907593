package modbus

import (
	"cmp"
	"slices"
	"time"
)

// A block is Points that one Request reads. One that the unit refuses is split into halves, until only the refused Points are left.
type block struct {
	request Request
	// points are indexes, in the order of their addresses.
	points []int
	// halves are read in its place, if it has them.
	halves []*block
	// reason says why its Points are bad.
	reason string
	// retryAt is when a block with a reason or with halves is next tried whole. failures counts its tries in a row that failed.
	retryAt  time.Time
	failures int
	// refusedAt is when it last got an Exception, or zero if it was ignored.
	refusedAt time.Time
	// outages counts the times in a row that the unit stopped answering at this block.
	outages int
	// hadValues says that it was once read, alone or in a larger block.
	hadValues bool
}

// plan puts neighbours in one block, if at most maxGap addresses lie between them. No value is split between two
// Requests, since its halves could then be of different times.
func plan(points []Point, maxGap int) (blocks []*block) {
	order := make([]int, len(points))
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(i, j int) int {
		a, b := &points[i], &points[j]
		return cmp.Or(cmp.Compare(a.Table, b.Table), cmp.Compare(a.Address, b.Address), cmp.Compare(a.Size(), b.Size()), cmp.Compare(i, j))
	})
	for len(order) > 0 {
		first := points[order[0]]
		n, end := 1, first.end()
		for ; n < len(order); n++ {
			p := points[order[n]]
			if p.Table != first.Table || int(p.Address) > end+maxGap || p.end()-int(first.Address) > p.Table.MaxCount() {
				break
			}
			end = max(end, p.end())
		}
		blocks, order = append(blocks, newBlock(points, order[:n])), order[n:]
	}
	return blocks
}

func newBlock(points []Point, chosen []int) *block {
	first, end := points[chosen[0]], 0
	for _, i := range chosen {
		end = max(end, points[i].end())
	}
	return &block{request: Request{first.Table, first.Address, uint16(end - int(first.Address))}, points: chosen}
}

// split fails if all of the block's Points are in the same registers. Those that are, such as bits, stay together.
func (b *block) split(points []Point) (ok bool) {
	middle, cut := len(b.points)/2, 0
	distance := func(i int) int { return max(i-middle, middle-i) }
	for i := 1; i < len(b.points); i++ {
		before, p := points[b.points[i-1]], points[b.points[i]]
		if (before.Address != p.Address || before.Size() != p.Size()) && (cut == 0 || distance(i) < distance(cut)) {
			cut = i
		}
	}
	if cut > 0 {
		b.halves = []*block{newBlock(points, b.points[:cut]), newBlock(points, b.points[cut:])}
		b.halves[0].hadValues, b.halves[1].hadValues = b.hadValues, b.hadValues
	}
	return cut > 0
}

// hasBadPoints looks at the block's halves too.
func (b *block) hasBadPoints() bool {
	return b.reason != "" || slices.ContainsFunc(b.halves, (*block).hasBadPoints)
}
