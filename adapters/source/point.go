package source

import (
	"math"
	"strconv"
	"time"
)

// A Point is one value of a machine, and says which of its Readings are published.
type Point struct {
	Name, Topic string
	// OnChange leaves out a Reading that is the same as the last one published, or within the Deadband of it.
	OnChange bool
	Deadband float64
}

// A pointState is what a Source remembers of a Point. Before the first Reading, both qualities are empty.
type pointState struct {
	// latest is the last Reading, and published the last that was not left out.
	latest, published encoded
	// publishedAt is the time since the Source began, which no step of the clock changes.
	publishedAt time.Duration
	// unstored says that the published one found no room.
	unstored bool
}

// isNews reports whether a Reading says something that the last one published did not.
func (p *Point) isNews(e, last *encoded) bool {
	switch {
	case e.quality != last.quality || e.reason != last.reason:
		return true
	case e.quality == Bad:
		return false
	case !p.OnChange:
		return true
	}
	return e.value != last.value && !withinDeadband(e.value, last.value, p.Deadband)
}

// withinDeadband goes by the numbers as they are spelled, so that 0.2 to 0.3 is a change of 0.1.
func withinDeadband(a, b string, deadband float64) bool {
	if deadband == 0 {
		return false
	}
	x, errX := strconv.ParseFloat(a, 64)
	y, errY := strconv.ParseFloat(b, 64)
	larger := max(math.Abs(x), math.Abs(y))
	if errX != nil || errY != nil || larger >= 1<<53 { // where a float64 no longer has every digit
		return false
	}
	rounding := larger * 0x1p-51
	return math.Abs(x-y) < deadband-rounding
}
