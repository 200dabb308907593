package uplink

import (
	"time"

	"github.com/sluice-mq/sluice/adapters/uplink/cluster"
)

// noTimestamp is Kafka's value for a record that has none. Every broker takes it.
var noTimestamp = time.UnixMilli(-1)

// A moment is the best guess at the cluster's time.
type moment struct {
	time.Time
	credible bool
}

// kafkaTime tells the time as the cluster has it, where the cluster has said.
func (u *Uplink) kafkaTime() moment {
	steady, wall := u.storage.Clock.Stamp()
	if skew := u.skew.Load(); skew != 0 {
		return moment{time.UnixMicro(steady + skew), true}
	}
	t := time.UnixMicro(wall)
	return moment{t, cluster.Credible(t)}
}

// A stamping is how a topic's records get their timestamps. Each is the way out
// when Kafka refuses the one before.
type stamping int

const (
	byArrival stamping = iota
	bySending
	unstamped
)

// timestamp is the arrival time, unless Kafka would refuse that or delete it at once.
func (t *topic) timestamp(arrived time.Time, now moment) time.Time {
	if t.stamping == unstamped || !now.credible {
		return noTimestamp
	}
	// The margins allow for the journey, and leave consumers time to read.
	behind := min(t.Retention, t.Behind)
	behind -= min(behind/10, time.Hour)
	if age := now.Sub(arrived); t.stamping == bySending || age > behind || -age > t.Ahead-t.Ahead/10 || arrived.Unix() < 0 {
		return now.Time
	}
	return arrived
}

// keptFrom is the time, in Unix milliseconds, from which retention counts for a
// record with the given timestamp, or 0 if that is unknown.
func (t *topic) keptFrom(timestamp time.Time, now moment) int64 {
	switch {
	case !now.credible:
		return 0
	case t.AppendTime || timestamp.Equal(noTimestamp):
		return now.UnixMilli()
	}
	return timestamp.UnixMilli()
}
