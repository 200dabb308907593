package modbus

import (
	"strings"
	"testing"
	"time"
)

func (f found) longestGap() (longest time.Duration) {
	for i := 1; i < len(f.times); i++ {
		longest = max(longest, f.times[i].Sub(f.times[i-1]))
	}
	return longest
}

func TestDeadUnitsTakeLittleOfTheLineAndReturn(t *testing.T) {
	onBus(t, func(t *testing.T, b *bus) {
		b.set(func(a asked) reply { return reply{lost: a.unit != 1} })
		live := b.start(t, 1, 100*time.Millisecond, registers(0, 4))
		dead := b.start(t, 2, 100*time.Millisecond, registers(0, 4))
		b.start(t, 2, 100*time.Millisecond, registers(10, 4))
		b.start(t, 3, 100*time.Millisecond, registers(0, 4))
		live.after(10 * time.Second)
		if f := live.after(200 * time.Second); len(f.times) < 1750 || f.failures > 0 || f.warning != "" {
			t.Errorf("the live unit gave %d of 2000 readings, failed %d times, and warns %q", len(f.times), f.failures, f.warning)
		}
		if f := dead.after(0); !strings.Contains(f.cause, "no answer from unit 2") {
			t.Errorf("the cause is %q", f.cause)
		}
		b.set(func(asked) reply { return reply{} })
		if f := dead.after(20 * time.Second); f.cause != "" || len(f.times) == 0 {
			t.Errorf("the unit has not returned: %q", f.cause)
		}
	})
}

func TestOverTCPNobodyWaitsForAUnitThatIsDown(t *testing.T) {
	onBus(t, func(t *testing.T, b *bus) {
		b.set(func(a asked) reply { return reply{lost: a.unit != 1} })
		live, dead := b.start(t, 1, 100*time.Millisecond, registers(0, 4)), b.start(t, 2, time.Second, registers(0, 4))
		live.after(3 * time.Second)
		if f := live.after(2 * time.Minute); len(f.times) < 1199 || f.longestGap() > 200*time.Millisecond {
			t.Errorf("the live unit gave %d of 1200 readings, up to %v apart", len(f.times), f.longestGap())
		}
		b.set(func(a asked) reply { return reply{delay: time.Duration(a.unit-1) * timeout / 2} })
		if f := dead.after(13 * time.Second); f.cause != "" || len(f.times) == 0 {
			t.Errorf("the unit has not returned: %q", f.cause)
		}
	}, TCP)
}

// The gateway's own timeout is just short of Sluice's, and the live unit is slow.
func TestAGatewayThatTakesOneRequestAtATimeKeepsItsLiveUnit(t *testing.T) {
	for name, drops := range map[string]bool{"queues": false, "drops": true} {
		t.Run(name, func(t *testing.T) {
			onBus(t, func(t *testing.T, b *bus) {
				var freeAt time.Time
				dropped := 0
				b.set(func(a asked) reply {
					wait := max(time.Until(freeAt), 0)
					if a.unit != 1 {
						freeAt = time.Now().Add(timeout * 9 / 10)
					} else if wait > 0 && drops {
						dropped++
					}
					return reply{lost: a.unit != 1 || wait > 0 && drops, delay: wait + timeout/3}
				})
				live := b.start(t, 1, 500*time.Millisecond, registers(0, 4))
				b.start(t, 2, time.Second, registers(0, 4))
				live.after(5 * time.Second)
				b.change(func() { b.opens = 0 })
				f := live.after(2 * time.Minute)
				b.change(func() {
					if f.failures+f.bad > 0 || len(f.times) < 210 || dropped > 1 || b.opens > dropped {
						t.Errorf("%d failures, %d of 240 readings, %d requests dropped, %d new connections", f.failures+f.bad, len(f.times), dropped, b.opens)
					}
				})
			}, TCP)
		})
	}
}

func TestAllUnitsReturnAtOnceAfterTheWholeLineWasDown(t *testing.T) {
	for _, outage := range []time.Duration{15 * time.Second, time.Minute} {
		t.Run(outage.String(), func(t *testing.T) {
			onBus(t, func(t *testing.T, b *bus) {
				var units []*record
				for unit := range uint8(10) {
					units = append(units, b.start(t, unit+1, time.Second, registers(0, 4)))
				}
				time.Sleep(5 * time.Second)
				b.set(func(asked) reply { return reply{lost: true} })
				time.Sleep(outage)
				b.set(func(asked) reply { return reply{} })
				time.Sleep(3 * time.Second)
				for i, r := range units {
					if f := r.after(0); f.cause != "" {
						t.Errorf("unit %d is still down", i+1)
					}
				}
			})
		})
	}
}

func TestASourceThatAUnitIgnoresDoesNotTakeDownAnotherOfThatUnit(t *testing.T) {
	onBus(t, func(t *testing.T, b *bus) {
		b.set(func(a asked) reply { return reply{lost: a.Address >= 100} })
		good := b.start(t, 1, 5*time.Second, registers(0, 4))
		b.start(t, 2, time.Second, registers(0, 4))
		good.after(1500 * time.Millisecond)
		b.start(t, 1, time.Second, registers(100, 1))
		if f := good.after(time.Minute); f.failures > 0 || len(f.times) < 11 {
			t.Errorf("%d failures, and %d of 12 readings", f.failures, len(f.times))
		}
	})
}
