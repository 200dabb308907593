package flash

import (
	"testing"
	"time"

	"github.com/sluice-mq/sluice/hw"
)

const year = time.Duration(DaysPerYear * float64(day))

func chip(percent int, reserve string) hw.Card {
	return hw.Card{Device: "mmcblk0", Bytes: 8e9, ID: "a", Wear: hw.EMMC{Device: "mmcblk0", LifeUsedPercent: percent, Reserve: reserve}}
}

func firstSeen(fileSystemBytes int64, card hw.Card) Life {
	h, m := new(History), new(Meter)
	h.Note(card, m)
	return Rate(fileSystemBytes, card, h, m)
}

func TestBudgetIsTenYearsOfWhatIsLeft(t *testing.T) {
	if !near(float64(card8.Budget), 1.643e9) || card8.Short(float64(card8.Budget)) || !card8.Short(1.01*float64(card8.Budget)) {
		t.Errorf("%+v", card8)
	}
	for card, want := range map[hw.Card]float64{
		{Device: "mmcblk1", Bytes: 64e9}: 1,
		chip(10, "normal"):               0.95,
		chip(60, "unknown"):              0.45,
		chip(20, "warning"):              0.2,
		chip(20, "urgent"):               0.1,
		chip(110, "normal"):              leastShare,
	} {
		if got := float64(firstSeen(8e9, card).Budget) / float64(card8.Budget); !near(got, want) {
			t.Errorf("%+v has %.2f of the budget, want %.2f", card, got, want)
		}
	}
}

func TestSmallPartitionOfAnEMMCGetsItsOwnBudgetAndTheChipsLife(t *testing.T) {
	part, whole := firstSeen(1e9, chip(10, "normal")), firstSeen(8e9, chip(10, "normal"))
	if !near(float64(part.Budget), float64(whole.Budget)/8) || part.Left != whole.Left {
		t.Errorf("%+v, against %+v", part, whole)
	}
}

// A chip that endures only a share of its rating is written at the pace of the day, and is asked at a boot each month.
// Without its readings, the weak ones would last 5.5 and 2.8 years.
func TestPacingToTheReadingsMakesAWeakChipLast(t *testing.T) {
	for share, least := range map[float64]float64{1: 10, 0.5: 9.5, 0.25: 9} {
		var h History
		var m Meter
		endures := share * 8e9 * Rewrites
		for float64(m.Written) < endures {
			card := chip(int(float64(m.Written)/endures*10)*10+10, "normal")
			h.Note(card, &m)
			life := Rate(8e9, card, &h, &m)
			if life.Short(float64(life.Paced())) && !card.Wear.Worn() || life.Budget > card8.Budget {
				t.Fatalf("at %v of its rating, after %v: %+v", share, m.Served, life)
			}
			if share == 1 && !card.Wear.Worn() && (life.Corrected || float64(life.Budget) < 0.85*float64(card8.Budget)) {
				t.Fatalf("a chip that ages as planned has, after %v: %+v", m.Served, life)
			}
			m.Served, m.Written = m.Served+30*day, m.Written+30*life.Paced()
		}
		if years := float64(m.Served) / float64(year); years < least {
			t.Errorf("at %v of its rating, it lasted %.1f years", share, years)
		}
	}
}

func TestAStaleOrForeignReadingTeachesNothing(t *testing.T) {
	var h History
	m := &Meter{Served: year, Written: 1e9}
	h.Note(chip(10, "normal"), m)
	h.Note(chip(50, "normal"), m) // the first boot in years
	h.Note(chip(60, "normal"), m) // and it was about to step
	if got, want := Rate(8e9, chip(60, "normal"), &h, m), firstSeen(8e9, chip(60, "normal")); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	other := chip(90, "normal")
	other.ID = "b"
	m.Served += 5 * year
	h.Note(other, m)
	if got, want := Rate(8e9, other, &h, m), firstSeen(8e9, other); got != want {
		t.Errorf("on another chip, got %+v, want %+v", got, want)
	}
}
