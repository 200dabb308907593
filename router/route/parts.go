package route

import (
	"encoding/binary"
	"slices"

	"github.com/sluice-mq/sluice/router/control"
)

// partsTitle stands where a stage's title does in the keys of the state.
const partsTitle = "stored"

// parts keeps a commit that takes several writes from repeating any. Each write but
// the last notes what its results were made from. After a power cut those Messages
// run again, for the stages' state, and what comes of them is left out.
//
// Both maps count by a digest of the origin, since two origins can be alike.
type parts struct {
	prefix string
	// earlier is what an earlier worker stored and this one has yet to come to.
	earlier map[string]uint64
	// stored is what is on flash of the commit under way.
	stored map[string]uint64
}

func originID(it *item) string {
	return digest(string(it.origin.AppendHead(nil)), string(it.origin.Payload))
}

func (p *parts) load(e *entry) { p.earlier[e.id], _ = binary.Uvarint(e.value) }

// take reports whether an earlier worker stored what came of an item, which then counts for the commit under way.
func (p *parts) take(it *item) bool {
	if len(p.earlier) == 0 {
		return false
	}
	id := originID(it)
	if p.earlier[id] == 0 {
		return false
	}
	if p.earlier[id]--; p.earlier[id] == 0 {
		delete(p.earlier, id)
	}
	p.stored[id]++
	return true
}

// note gives what goes with a part that is not the last, and what to call once it is stored.
func (p *parts) note(part *output) (changes []control.Change, done func()) {
	counts := map[string]uint64{}
	for _, it := range slices.Concat(part.sent, part.dead) {
		counts[originID(it)]++
	}
	for id, n := range counts {
		changes = append(changes, p.change(id, p.earlier[id]+p.stored[id]+n))
	}
	return changes, func() {
		for id, n := range counts {
			p.stored[id] += n
		}
	}
}

// finish is note for the last part, which has the commit's own changes.
func (p *parts) finish(changes []control.Change) (_ []control.Change, done func()) {
	for id := range p.stored {
		changes = append(changes, p.change(id, p.earlier[id]))
	}
	return changes, func() { clear(p.stored) }
}

func (p *parts) change(id string, count uint64) control.Change {
	if count == 0 {
		return control.Change{Key: p.prefix + id}
	}
	return stateChange(p.prefix+id, 0, binary.AppendUvarint(nil, count))
}
