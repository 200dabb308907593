package flash

import (
	"time"

	"github.com/sluice-mq/sluice/hw"
)

const (
	// Rewrites is how often flash can be written over: 3,000 cycles, less a write amplification of 4.
	Rewrites = 750
	// DaysPerYear counts leap years.
	DaysPerYear = 365.25
	// targetDays is what a card should last.
	targetDays = 10 * DaysPerYear

	// pacedShare of the budget is what commits are spaced to, so that a load which fits stays clear of the limit.
	pacedShare = 0.9
	// leastShare bounds how far an eMMC's reading lowers the budget, and what the chip is taken to endure.
	leastShare = 1.0 / 20
)

// A History is what an eMMC has said of its wear while Sluice has run on it.
type History struct {
	ID string `json:"id"`
	// Since is the Meter's Served when the chip was first seen.
	Since time.Duration `json:"since"`
	// First is where the reading first rose, and is zero until then. The reading before
	// that may be of any age, since the kernel asks the chip only at a boot.
	First Step `json:"first,omitzero"`
	Last  Step `json:"last"`
}

// A Step is a reading, and the Meter's Written when that was first seen.
type Step struct {
	Percent int   `json:"percent"`
	Written int64 `json:"written"`
}

// Note takes in a Card's reading, if it has one.
func (h *History) Note(card hw.Card, m *Meter) {
	now := Step{card.Wear.LifeUsedPercent, m.Written}
	switch {
	case now.Percent == 0:
	case h.Last.Percent == 0 || card.ID != h.ID || now.Percent < h.Last.Percent:
		*h = History{ID: card.ID, Since: m.Served, Last: now}
	case now.Percent > h.Last.Percent:
		h.Last = now
		if h.First.Percent == 0 {
			h.First = now
		}
	}
}

// endurance lowers the bytes that a new chip is rated for to what its readings prove. Each step is seen
// some time after it came, so one band less than their difference is all that is certain.
func (h *History) endurance(rated float64) float64 {
	used := float64(h.Last.Percent-h.First.Percent-10) / 100
	if h.First.Percent == 0 || used <= 0 {
		return rated
	}
	return min(rated, max(float64(h.Last.Written-h.First.Written)/used, rated*leastShare))
}

// A Life is what a card can yet take.
type Life struct {
	// Size is the bytes over which wear is taken to spread.
	Size int64
	// Left is the bytes that can yet be written.
	Left float64
	// TargetDays is how much longer it should last: ten years, less those that an eMMC has both served and worn.
	TargetDays float64
	// Budget is the default one, in bytes a day.
	Budget int64
	// Corrected says that an eMMC's readings have lowered Left to well under its rating.
	Corrected bool
}

// Rate gives the Life of a file system of some size, on a Card whose History is up to date.
func Rate(fileSystemBytes int64, card hw.Card, h *History, m *Meter) Life {
	rated := float64(fileSystemBytes) * Rewrites
	l := Life{Size: fileSystemBytes, Left: rated, TargetDays: targetDays, Budget: int64(rated / targetDays)}
	if card.Wear.LifeUsedPercent == 0 {
		return l
	}
	// An eMMC levels its wear over all partitions, and its readings show what the others take.
	l.Size = max(l.Size, card.Bytes)
	whole, share := h.endurance(float64(l.Size)*Rewrites), shareLeft(card.Wear)
	l.Left = whole * share
	l.TargetDays = max(targetDays-(m.Served-h.Since).Hours()/24, targetDays*max(share, leastShare))
	l.Corrected = l.Left/l.TargetDays < 0.8*float64(l.Size)*Rewrites/targetDays
	l.Budget = int64(max(min(rated, whole)*share/l.TargetDays, rated/targetDays*leastShare))
	return l
}

func shareLeft(chip hw.EMMC) float64 {
	share := max(0, 1-float64(chip.LifeUsedPercent-5)/100) // the middle of its band
	switch chip.Reserve {
	case "warning": // 80% of the spare blocks are used
		return min(share, 0.2)
	case "urgent": // 90%
		return min(share, 0.1)
	}
	return share
}

// Paced is the bytes a day to which commits are spaced under the default budget.
func (l Life) Paced() int64 { return int64(float64(l.Budget) * pacedShare) }

// Days is how long the card lasts under a load, in bytes a day.
func (l Life) Days(load float64) float64 { return l.Left / max(load, 1) }

// Short reports whether the card misses its target under a load.
func (l Life) Short(load float64) bool { return l.Days(load) < l.TargetDays }

// TooShort reports whether it lasts less than half of that. If it was so, the load must fall by a tenth more to end it.
func (l Life) TooShort(load float64, was bool) bool {
	if was {
		load *= 1.1
	}
	return l.Days(load) < l.TargetDays/2
}
