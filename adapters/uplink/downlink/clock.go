package downlink

import (
	"errors"
	"fmt"
	"time"

	"github.com/sluice-mq/sluice/adapters/uplink/cluster"
	"github.com/sluice-mq/sluice/adapters/uplink/internal/state"
)

// timeLife is how long Kafka's word on the time is good for. A crystal drifts less than a second in it.
const timeLife = time.Hour

var (
	errUnstamped = errors.New("its message.timestamp.type is not LogAppendTime")
	errNoTime    = errors.New("max_age needs the time")
)

// A clock tells the time by which a record's age is measured.
type clock struct {
	// skew is that time less the steady time, in microseconds.
	// The truth may be up to margin more.
	skew, margin int64
	asked        time.Time
	// unavailable is why Kafka did not tell the time, or nil.
	unavailable error
}

// setClock asks Kafka the time, if that is due. A gateway's own may be years out, and
// would then skip every command or none, so it serves only where Kafka will not tell.
func (s *session) setClock() error {
	c := &s.clock
	if time.Since(c.asked) > s.link.Scaled(timeLife) {
		before := s.storage.Clock.Now()
		now, err := s.askTime()
		// Only a lasting refusal will do: a link that fails just now is no reason to trust the local clock.
		if err != nil && !errors.Is(err, errUnstamped) && !isLasting(err) {
			return fmt.Errorf("asking the time in the state topic %s: %w", s.options.StateTopic, err)
		}
		if err != nil && c.unavailable == nil {
			s.link.Log.Warn("the state topic cannot tell the time, so a downlink goes by the gateway's clock", "event", "downlink", "cause", err.Error())
		}
		after := s.storage.Clock.Now()
		*c = clock{skew: now.UnixMicro() - after, margin: after - before + time.Millisecond.Microseconds(), asked: time.Now(), unavailable: err}
	}
	if c.unavailable == nil {
		return nil
	}
	steady, wall := s.storage.Clock.Stamp()
	c.skew, c.margin = wall-steady, 0
	if cluster.Credible(time.UnixMicro(wall)) {
		return nil
	}
	c.asked = time.Time{}
	return fmt.Errorf("%w, but the clock is not set and the state topic %s cannot tell it (%s); set the clock, or mend the topic",
		errNoTime, s.options.StateTopic, c.unavailable.Error())
}

func (s *session) askTime() (time.Time, error) {
	if !s.stateTopic.AppendTime {
		s.stateTopic = cluster.Topic{} // it may have been mended
	}
	if err := s.findStateTopic(); err != nil {
		return time.Time{}, err
	} else if !s.stateTopic.AppendTime {
		return time.Time{}, errUnstamped
	}
	return s.client.Time(s.stateTopic.Name, state.ProbeKey(s.options.Gateway, s.options.Uplink))
}

// expiry is the steady time at which a record with a timestamp, in Unix
// milliseconds, is too old. One from the future is taken to be new.
func (s *session) expiry(timestamp, now int64) int64 {
	return min(min(timestamp, (now+s.clock.skew)/1000+1)*1000-s.clock.skew, now) + s.options.MaxAge.Microseconds()
}
