package route

import (
	"context"
	"time"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/wal"
)

// An aggregate changes its state with every reading, and to store that each time would cost more flash than
// the readings do. So while a Route with one has nothing to send, it stores neither its state nor its place.
// The Stream keeps the records since the last commit, and after a power cut they are read again.
const (
	// A checkpoint is due once checkpointRatio times the state's memory has been read, within these bounds.
	checkpointRatio  = 16
	minUnsavedBytes  = 1 << 20
	maxUnsavedBytes  = 32 << 20
	maxUnsaved       = 10 * time.Minute
	maxUnsavedStored = 4096 // dead letters, each of which has a note meanwhile
	// maxUnsavedAnswers is for an aggregate after an enrich or an RPC, which may answer differently the second time.
	maxUnsavedAnswers = 10 * time.Second
	// smallStateBytes of memory are stored in less than a page of flash, which any write costs.
	smallStateBytes = 8 << 10
	stopWithin      = 2 * time.Second
)

// mayPutOff reports whether a commit can leave the state and the place as they are on flash.
func (a *attempt) mayPutOff() bool {
	var state int
	changed := false
	for _, s := range a.pipeline.stages {
		if s.memory != nil {
			state += s.memory.bytes
		}
		changed = changed || s.aggregator != nil && s.aggregator.changed
	}
	y, now := &a.output, a.storage.Clock.Now()
	if !changed || len(y.sent) > 0 || a.finishing.Load() ||
		len(y.dead) > 0 && state < smallStateBytes || len(y.dead)+len(a.parts.stored) > maxUnsavedStored {
		return false
	}
	if a.saveBy == never {
		a.saveBy = now + a.pipeline.maxUnsaved.Microseconds()
	}
	return now < a.saveBy && a.source.canKeep(min(max(checkpointRatio*int64(state), minUnsavedBytes), maxUnsavedBytes))
}

// saveAtStop keeps the next worker, whose stages may be others, from reading records again.
func (a *attempt) saveAtStop(ctx context.Context) {
	if a.saveBy == never || a.pipeline.unfinished || len(a.output.sent)+len(a.output.dead) > 0 {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopWithin)
	defer cancel()
	changes, _ := a.parts.finish(append(a.stateChanges(), a.source.place()...))
	if wal.Await(a.storage.Store.Append(ctx, &wal.Write{Entries: a.entriesOf(changes)})) == nil { // otherwise it is as after a power cut
		a.committed()
	}
}

// Finish has the Route store its place with all that it reads from now on, so that its Cursor can catch up.
func (r *Route) Finish() {
	r.finishing.Store(true)
	r.wake.Send()
}

// A tally counts Messages when they are handled, and not again if they are read again. Only the worker adds to it.
type tally struct {
	router.Total
	// ahead is how many of those since the last commit are counted.
	ahead uint64
}

// reach takes the number since the last commit.
func (t *tally) reach(n uint64) {
	if n > t.ahead {
		t.Add(n - t.ahead)
		t.ahead = n
	}
}

func (t *tally) commit(n uint64) {
	t.reach(n)
	t.ahead -= n
}
