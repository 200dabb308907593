// Package flash works out what a gateway writes in a day, how long its card lasts at that, and the
// budget that makes it last. Its only time is how long Sluice has run, so no wall clock can mislead it.
package flash

import (
	"math"
	"time"

	"github.com/sluice-mq/sluice/router/uvarint"
)

const (
	// SampleEvery is how often a Meter expects a Sample.
	SampleEvery = 5 * time.Second

	day = 24 * time.Hour
	// presentSpan is what the present rate is taken over.
	presentSpan = 30 * time.Second
	// lookAhead is the least time for which a sustained rate is taken to go on.
	lookAhead = 2 * time.Hour
	// settledAfter is when bursts begin to count as the day's load. Before that they are likely to be trials.
	settledAfter = time.Hour
	// maxSamples covers the longest of the runs.
	maxSamples = int(20*time.Minute/SampleEvery) + 1
)

// A rate is sustained if each span of one of these runs has it. A burst of a minute fills none of them, and the
// longer spans are for loads that come in pulses.
var runs = [...]struct {
	spans int
	span  time.Duration
}{{9, 10 * time.Second}, {4, time.Minute}, {4, 5 * time.Minute}}

// A Sample has the counts of one run of Sluice, from its start.
type Sample struct {
	Uptime         time.Duration
	Bytes, Commits int64
}

// A Meter follows what is written, across restarts. It is not safe for concurrent use.
type Meter struct {
	// Served and Written are the time that Sluice has run, and the bytes that it has written, in all runs.
	Served  time.Duration
	Written int64

	// hours has Written at the start of each of the last hours, by hour modulo its length.
	hours [25]int64
	// starting is the part of Served and Written that starts took. It is no rate, so it counts just once in a day.
	starting Sample
	samples  []Sample
}

// Add takes a run's next Sample. The first is taken as the start ends.
func (m *Meter) Add(s Sample) {
	var last Sample
	if len(m.samples) > 0 {
		last = m.samples[len(m.samples)-1]
	}
	took, wrote := s.Uptime-last.Uptime, s.Bytes-last.Bytes
	if len(m.samples) < 2 { // the first records make their files after the start
		m.starting.Uptime += took
		m.starting.Bytes += wrote
	}
	m.Written += wrote
	for hour := m.hour() + 1; hour <= int((m.Served+took)/time.Hour); hour++ {
		m.hours[hour%len(m.hours)] = m.Written
	}
	m.Served += took
	if len(m.samples) == maxSamples {
		m.samples = append(m.samples[:0], m.samples[1:]...)
	}
	m.samples = append(m.samples, s)
}

func (m *Meter) hour() int { return int(m.Served / time.Hour) }

// lastDay gives the bytes of the last day, or of less if Sluice has run for less.
func (m *Meter) lastDay() float64 {
	if m.Served < day {
		return float64(m.Written)
	}
	oldest := m.hour() - 24
	from, to := m.hours[oldest%len(m.hours)], m.hours[(oldest+1)%len(m.hours)]
	return float64(m.Written-from) - float64(to-from)*(m.Served%time.Hour).Hours()
}

func perDay(n int64, over time.Duration) float64 { return float64(n) * float64(day) / float64(over) }

// rate gives the bytes and commits a day between two Samples, which are counted back from the newest.
func (m *Meter) rate(older, newer int) (bytes, commits float64) {
	from, to := m.samples[len(m.samples)-1-older], m.samples[len(m.samples)-1-newer]
	over := max(to.Uptime-from.Uptime, SampleEvery)
	return perDay(to.Bytes-from.Bytes, over), perDay(to.Commits-from.Commits, over)
}

// Present gives the bytes and commits a day at the rate of the last moments. Both are 0 just after a start.
func (m *Meter) Present() (bytes, commits float64) {
	if len(m.samples) < 3 {
		return 0, 0
	}
	return m.rate(min(len(m.samples)-2, int(presentSpan/SampleEvery)), 0)
}

// sustained gives the bytes a day at the highest rate that has lasted.
func (m *Meter) sustained() (most float64) {
	for _, run := range runs {
		step := int(run.span / SampleEvery)
		if run.spans*step >= len(m.samples) {
			continue
		}
		least := math.Inf(1)
		for i := range run.spans {
			bytes, _ := m.rate((i+1)*step, i*step)
			least = min(least, bytes)
		}
		most = max(most, least)
	}
	return most
}

// A Load is in bytes a day.
type Load struct {
	// Likely is the best guess, which a burst inflates until Sluice has run for a day.
	Likely float64
	// Established is the part of it that has been written already, or comes from a rate that has lasted.
	Established float64
}

// Load gives the last day's load.
func (m *Meter) Load() (l Load) {
	written, sustained := m.lastDay(), m.sustained()
	l.Established = sustained
	if m.Served >= settledAfter {
		covered := min(m.Served, day)
		past := min(covered, day-lookAhead)
		l.Established = max(written, written*float64(past)/float64(covered)+sustained*float64(day-past)/float64(day))
	}
	l.Likely = written
	if m.Served < day {
		l.Likely = float64(m.starting.Bytes) + perDay(m.Written-m.starting.Bytes, max(m.Served-m.starting.Uptime, SampleEvery))
	}
	l.Likely = max(l.Likely, l.Established)
	return l
}

// Append adds the stored form, which leaves out the Samples.
func (m *Meter) Append(b []byte) []byte {
	b = uvarint.Append(b, uint64(m.Served/time.Millisecond), uint64(m.Written), uint64(m.starting.Uptime/time.Millisecond), uint64(m.starting.Bytes))
	for _, written := range m.hours {
		b = uvarint.Append(b, uint64(m.Written-written))
	}
	return b
}

// ParseMeter reads what Append wrote. It gives a new Meter for anything else.
func ParseMeter(stored []byte) (m Meter) {
	in := uvarint.Reader{Rest: stored}
	m.Served, m.Written = time.Duration(in.Next())*time.Millisecond, int64(in.Next())
	m.starting = Sample{Uptime: time.Duration(in.Next()) * time.Millisecond, Bytes: int64(in.Next())}
	for i := range m.hours {
		m.hours[i] = m.Written - int64(in.Next())
	}
	if in.Bad {
		return Meter{}
	}
	return m
}
