package budget

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

// fill admits one unit after another, and counts them.
func fill(t *testing.T, b *Budget, r Request) (admitted int) {
	t.Helper()
	for ; admitted <= 100; admitted++ {
		if err := b.Admit(r, unit); errors.Is(err, ErrNoMemory) {
			return admitted
		}
	}
	t.Fatalf("no %s is refused", r.What)
	return 0
}

// A unit is one percent of the Budgets of these tests.
const unit = 1000

func TestEachFloodLeavesRoomForThoseWhoComeAfterIt(t *testing.T) {
	b := New(100 * unit)
	for _, r := range []Request{Session, StoredSubscription, Definition("Queue"), Connection, Addition("channel"), Reconnection} {
		if fill(t, b, r) == 0 {
			t.Errorf("there was no room for %+v", r)
		}
	}
	for _, k := range []Kind{Logins, Input, Output, Messages} {
		if !b.Reserve(k, 5*unit) {
			t.Errorf("there was no room for traffic of Kind %d", k)
		}
	}
	refusals := b.Refusals()
	i := slices.IndexFunc(refusals, func(r Refusal) bool { return r.What == "connection" })
	if len(refusals) != 5 || refusals[i].Count != 2 {
		t.Errorf("the refusals are %+v", refusals)
	}
}

func TestTrafficBorrowsWhatIsFreeAndAlwaysHasItsFloor(t *testing.T) {
	b := New(100 * unit)
	if !b.Reserve(Input, b.Ceiling(Input)) || b.Reserve(Input, 1) {
		t.Error("Input does not end at its ceiling")
	}
	b.Charge(Clients, 70*unit)
	if !b.Reserve(Messages, 6*unit) || b.Reserve(Messages, 1) {
		t.Error("in a spent Budget, Messages do not end at their floor")
	}
	b.Release(Clients, 70*unit)
	if !b.Reserve(Messages, 1) {
		t.Error("what was released cannot be had again")
	}
}

func TestOwnersOfAnOverfilledFolderCanConnect(t *testing.T) {
	b := New(100 * unit)
	b.Charge(Stored, 150*unit)
	b.NoteRestored()
	if b.Excess() != 90*unit || fill(t, b, Session) > 0 || fill(t, b, Reconnection) < 15 {
		t.Error("it must refuse new sessions, and admit the owners of the old")
	}
	b.Release(Stored, 150*unit)
	if b.Excess() > 0 || fill(t, b, Connection)+18 != 68 {
		t.Error("once the sessions have gone, the usual limits must hold")
	}
}

func TestMeasuredMemoryRefusesAllButAFewClients(t *testing.T) {
	b := New(100 * unit)
	b.SetUncounted(100 * unit)
	if got := fill(t, b, Connection); got != 8 {
		t.Errorf("%d were admitted", got)
	}
}

func TestAStalledCrowdHoldsUpNeitherOldNorNewClients(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, served := New(100*unit).NewPool(Input, unit), make(chan string, 100)
		ask := func(name string, since time.Time) {
			go func() {
				if p.Take(t.Context(), 50*unit, Taker{Since: since}) == nil {
					served <- name
				}
			}()
			synctest.Wait()
		}
		for i := range 40 {
			if i == 20 {
				ask("old", time.Now().Add(-time.Hour))
			}
			ask("crowd", time.Now())
		}
		ask("new", time.Now())
		var order []string
		for range 4 {
			order = append(order, <-served)
			p.Give(50 * unit)
		}
		if want := []string{"crowd", "crowd", "old", "new"}; !slices.Equal(order, want) || !p.Wanted() {
			t.Errorf("the order is %v", order)
		}
	})
}

func TestOnlyASpentBudgetRefusesAWaitAndThenTheNewestConnections(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(100 * unit)
		p := b.NewPool(Input, unit)
		p.Try(unit)
		ctx, cancel := context.WithCancel(t.Context())
		var results [3]error
		for i, age := range []time.Duration{time.Minute, time.Second, time.Hour} {
			go func() { results[i] = p.Take(ctx, unit, Taker{time.Now().Add(-age), 45 * unit}) }()
			synctest.Wait()
		}
		cancel()
		synctest.Wait()
		for i, want := range []error{context.Canceled, ErrNoMemory, context.Canceled} {
			if !errors.Is(results[i], want) {
				t.Errorf("waiter %d got %v", i, results[i])
			}
		}
		p.Give(unit)
		if b.Total() != 0 || p.Wanted() {
			t.Errorf("%d bytes are still counted", b.Total())
		}
	})
}

func TestAGrowingPoolGrowsOnlyWhileThereIsRoom(t *testing.T) {
	b := New(100 * unit)
	p := b.NewGrowingPool(Input, 2*unit)
	if !p.Try(2*unit) || !p.Try(6*unit) || p.Try(1) {
		t.Error("it does not end at four times its size")
	}
	p.Give(7 * unit)
	b.Charge(Clients, 60*unit)
	if !p.Try(unit) || p.Try(1) {
		t.Error("without room, it does not end at its size")
	}
}

func TestLoginsTakeWhatIsFreeButLeaveRoomForTraffic(t *testing.T) {
	b := New(100 * unit)
	b.Charge(Clients, 15*unit)
	if !b.Reserve(Logins, 70*unit) || b.Reserve(Logins, 1) || !b.Reserve(Waiting, 15*unit) {
		t.Errorf("logins took %d bytes", b.Used(Logins))
	}
}
