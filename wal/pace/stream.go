package pace

import "time"

const (
	// A sender earns one part in creditShare of all time as credit.
	creditShare = 32
	// minPatience covers the jitter of networks and schedulers.
	minPatience = 20 * time.Millisecond
	maxPatience = 600 * time.Millisecond
	// Writes closer than burstGap count as one.
	burstGap = 500 * time.Microsecond
	// maxDebt has a sender tried again within about ten minutes.
	maxDebt = 10 * time.Minute / creditShare
	// limitRounds is for how many rounds a window that was found holds.
	limitRounds = 128
	// A sender may be late once for every lapse rounds in which it was not, as any machine stalls now and then.
	lapse, maxRecord = 3, 12
	// After checkReactions writes that followed an ack closely, acks come at once, to tell chance from habit.
	checkReactions, maxReactions = 2, 7
)

// stream is the estimate for a sender that sends steadily without waiting: a round may wait for
// as long as its writes keep coming. The only way to find one is to hold an ack and see. So a
// sender earns credit, and pays for each silence after which it was late. One that does wait
// thus loses at most 3% of its time, and less as it is tried ever more rarely.
type stream struct {
	// last is when it last wrote, but for writes that an ack asked for.
	last time.Duration
	// These describe the gaps between its writes. peak is the longest of late that no ack ended, or 0.
	spacing, deviation, peak time.Duration
	// meanGap is spacing with the gaps within bursts too.
	meanGap time.Duration
	// closely is how soon after an ack a write seldom comes by chance.
	closely          time.Duration
	credit, patience time.Duration
	// held is the silence that its acks have waited through since last, and pause how soon it wrote after them.
	held, pause time.Duration
	// writes counts those in its present round, the first of which was at first.
	first  time.Duration
	writes int32
	// window is how many writes it last stopped at. limit, unless it is 0, is somewhat less, and holds for limitLeft more rounds.
	window, limit, limitLeft int32
	// record counts the recent rounds in which it did not wait.
	record, failures, reactions int8
	// armed says that it has the credit to be waited for, and acked that an ack has come since last.
	armed, acked, filledWindow, ownClock bool
	// saving says that it keeps its credit for now, since others would end the round too soon to learn anything.
	saving bool
	// untimed says that it has written since last, at times that were not noted.
	untimed bool
}

func (s *stream) deadline() time.Duration {
	if !s.armed || s.saving || s.limit > 0 && s.writes >= s.limit {
		return 0
	}
	return s.last + s.patience
}

// afterAck counts the silence from when the other estimates would have ended the round.
func (s *stream) afterAck(a ack, from time.Duration, ownClock bool) {
	if s.deadline() > from {
		s.held += a.heldSince(from)
	}
	s.acked, s.pause, s.ownClock = true, a.pause, ownClock
}

func (s *stream) write(newRound bool, now, lastForced time.Duration, c *cycles) {
	gap := now - s.last
	s.credit += gap / creditShare
	if s.acked {
		gap -= s.settle(gap)
	} else if !s.untimed {
		s.peak = max(s.peak, gap)
	}
	if newRound {
		s.first, s.writes = now, 0
	}
	s.last, s.held, s.acked, s.untimed = now, 0, false, false
	s.writes++
	approach(&s.meanGap, min(gap, maxPatience), 8)
	if gap >= burstGap {
		gap = min(gap, 2*maxPatience)
		if s.spacing == 0 {
			s.spacing = gap
		}
		approach(&s.deviation, (gap - s.spacing).Abs(), 8)
		approach(&s.spacing, gap, 8)
	}
	s.patience = max(s.peak*3/2, s.spacing+max(s.spacing/4, 4*s.deviation)) + minPatience
	if s.armed && s.peak > 0 {
		s.patience = min(s.patience, maxPatience)
	}
	s.credit = min(s.credit, 4*s.patience)
	cost := s.patience - max(0, c.deadline-now)
	// To try a slow clock could only make it late.
	worthTrying := s.patience <= maxPatience && (s.peak > 0 || !c.hasOwnClock() || c.interval <= maxPatience)
	s.armed = worthTrying && (s.credit >= cost || s.armed && s.credit > 0)
	s.saving = s.peak < s.spacing*3/4 && now-lastForced < s.spacing*3/2
}

// settle charges for a gap that had an ack in it, and returns the time that the sender seems to have lost.
func (s *stream) settle(gap time.Duration) (lost time.Duration) {
	usual := s.peak
	if s.ownClock {
		usual = max(usual, s.spacing)
	}
	lost = min(s.held, max(0, gap-usual-usual/8))
	s.credit -= lost
	switch {
	case !s.armed:
	case lost > 0 && s.record >= lapse && s.writes != s.window:
		s.record -= lapse
	case lost > 0:
		s.explainLoss(gap, lost)
	case s.writes > 1:
		s.record, s.filledWindow = min(s.record+1, maxRecord), false
		if s.record == maxRecord {
			s.failures = 0
		}
	}
	if s.limit > 0 {
		s.limitLeft--
		if s.limitLeft == 0 {
			s.limit = 0
		}
	}
	// What it has shown must be shown again, or a sender that has begun to wait would go on unnoticed.
	switch {
	case s.writes > 1 || s.reactions > 0:
		s.peak -= s.peak / 32
	case s.held == 0: // it had no chance to
	case s.peak >= burstGap:
		s.peak -= s.peak / 4
	default:
		s.peak = 0
	}
	return lost
}

// explainLoss acts on the way in which a sender was late.
func (s *stream) explainLoss(gap, lost time.Duration) {
	ranOut, prompt := gap-s.pause >= s.patience*7/8, s.pause < gap/4
	// A round that another sender cut short may still have made it miss its turn.
	missed := gap-s.pause > s.spacing && (s.pause < s.spacing/32 || (gap-2*s.spacing).Abs() < s.spacing/16)
	busy := s.last - s.first
	switch {
	case ranOut && prompt && s.writes > 2 && busy > s.patience/4:
		s.window, s.limit, s.limitLeft = s.writes, max(s.writes*3/4, s.limit/2), limitRounds
	case ranOut && prompt && busy < burstGap*time.Duration(s.writes), (ranOut || missed) && s.peak < s.spacing/2:
		s.filledWindow = s.writes > 2
		if s.ownClock || s.spacing > minPause && s.deviation < s.spacing/8 { // a clock is promised all of its rate
			s.failures += 2
		}
		s.fail(s.patience)
	case !prompt && s.writes > 1 && s.pause < 2*s.peak: // threads that share a connection stop one by one, long before its silence begins
		s.credit = min(s.credit, max(s.credit-7*lost, -s.patience))
	}
}

// noteReaction is told how soon a write followed an ack. It finds a connection
// on which one thread waits for each ack while another goes on sending.
func (s *stream) noteReaction(pause time.Duration) {
	if s.reactions == 0 { // the acks that then come at once would shorten both
		s.closely = min(s.peak/16, s.meanGap/4)
	}
	if !s.armed || max(pause, 0) >= s.closely {
		s.reactions = max(0, s.reactions-3)
		return
	}
	s.reactions++
	if s.reactions >= maxReactions {
		s.fail(maxPatience)
	}
}

// fail puts off the next try, for twice as long each time.
func (s *stream) fail(cost time.Duration) {
	s.failures = min(s.failures+1, 16)
	s.credit = -min(min(cost, maxDebt)<<s.failures, maxDebt)
	s.armed, s.peak, s.reactions, s.limit, s.record = false, 0, 0, 0, 0
}
