package load

import "fmt"

// Tally compares what is read back from one place with what a Fleet was told.
type Tally struct {
	fleet   *Fleet
	seen    [][]bool // by device and number
	highest []int    // by device, the highest number seen
	counts  Counts
}

// Counts is the outcome of a Tally.
type Counts struct {
	Acked      int // acknowledged as a success
	Delivered  int // distinct messages read back; one in flight at a crash may be here unacknowledged
	Lost       int // acknowledged, and not read back
	Duplicated int // read back again
	Reordered  int // first read back after a later message of the same device
	Refused    int // read back although the broker refused them
	Foreign    int // damaged, or never sent
}

// Tally starts a comparison. No Run may be going on while it is in use.
func (f *Fleet) Tally() *Tally {
	t := &Tally{fleet: f, highest: make([]int, len(f.outcomes))}
	for _, outcomes := range f.outcomes {
		t.seen = append(t.seen, make([]bool, len(outcomes)))
	}
	return t
}

// Add counts one payload. Each device's must come in the order they are stored.
func (t *Tally) Add(payload []byte) {
	device, seq, ok := t.fleet.Identify(payload)
	switch {
	case !ok || device >= len(t.seen) || seq >= len(t.seen[device]):
		t.counts.Foreign++
		return
	case t.seen[device][seq]:
		t.counts.Duplicated++
		return
	}
	t.seen[device][seq] = true
	t.counts.Delivered++
	if seq < t.highest[device] {
		t.counts.Reordered++
	}
	t.highest[device] = max(t.highest[device], seq)
	if t.fleet.outcomes[device][seq] == refused {
		t.counts.Refused++
	}
}

// Counts sums up what was added so far.
func (t *Tally) Counts() Counts {
	counts := t.counts
	counts.Acked = t.fleet.Acked()
	for device, outcomes := range t.fleet.outcomes {
		for seq, outcome := range outcomes {
			if outcome == acked && !t.seen[device][seq] {
				counts.Lost++
			}
		}
	}
	return counts
}

// Differences counts the messages that only one of two tallies of the same Fleet has seen.
func (t *Tally) Differences(other *Tally) int {
	n := 0
	for device, row := range t.seen {
		for seq, seen := range row {
			if seen != other.seen[device][seq] {
				n++
			}
		}
	}
	return n
}

// AtLeastOnce returns an error unless something was acknowledged, all of that came back intact
// and in order, and nothing came back that was refused.
func (c Counts) AtLeastOnce() error {
	if c.Acked == 0 || c.Lost+c.Reordered+c.Refused+c.Foreign > 0 {
		return fmt.Errorf("want every acknowledged message, intact and in order; got %+v", c)
	}
	return nil
}

// ExactlyOnce is AtLeastOnce with no duplicates.
func (c Counts) ExactlyOnce() error {
	if c.Duplicated > 0 {
		return fmt.Errorf("want no duplicates; got %+v", c)
	}
	return c.AtLeastOnce()
}
