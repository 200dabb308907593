package pace

import "time"

const (
	// A sender is believed from trustedScore on, until its score falls to 0. The other two bound how long the past counts.
	minScore, trustedScore, maxScore = -2, 4, 12
	// Each time that it falls so, the score starts again lower by setback, up to maxSetbacks times.
	setback, maxSetbacks = 8, 16
	// pauseMemory is how many pauses the running means are of.
	pauseMemory = 32
)

// random is the estimate for a sender that does not wait, and sends as events happen. No gap
// of its can be called late. But it writes as often while an ack is due as while none is, which
// a sender that waits does not.
type random struct {
	last, waitingSince time.Duration
	// These describe the pauses from an ack to its next write.
	pause, deviation time.Duration
	// score is the writes that came while an ack was due, less two thirds of those that were to be expected.
	score            float32
	pauses, setbacks uint8
	trusted          bool
}

func (r *random) deadline() time.Duration {
	// The deviation of a random pause is 74% of its mean.
	if !r.trusted || r.pauses < pauseMemory/2 || r.deviation < r.pause*11/20 {
		return 0
	}
	return r.last + 6*r.pause
}

func (r *random) beforeAck(now time.Duration) {
	if now-r.last > max(r.pause/32, burstGap) {
		r.score++
	}
	r.last = now
}

func (r *random) afterAck(a ack, continues bool, now time.Duration) {
	if r.pause > 0 {
		expected := float32(a.acked-r.waitingSince) / float32(r.pause)
		r.score = min(max(r.score-expected*2/3, minScore-setback*float32(r.setbacks)), maxScore)
		r.judge()
	}
	r.waitingSince = now
	if continues {
		return
	}
	r.last, r.pauses = now, min(r.pauses+1, pauseMemory)
	pause := min(a.pause, maxPause)
	if r.pauses > pauseMemory/2 {
		pause = min(pause, 5*r.pause+burstGap) // or one idle time would pass for randomness
	}
	approach(&r.pause, pause, int(r.pauses))
	approach(&r.deviation, (pause - r.pause).Abs(), int(r.pauses))
}

func (r *random) judge() {
	switch {
	case r.trusted && r.score <= 0:
		r.score = -setback * float32(r.setbacks)
		r.trusted, r.setbacks = false, min(r.setbacks+1, maxSetbacks)
	case r.score >= trustedScore:
		r.trusted = true
		if r.score >= maxScore {
			r.setbacks = 0
		}
	}
}
