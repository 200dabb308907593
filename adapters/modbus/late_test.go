package modbus

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// Units lose, corrupt, delay and split their answers at random, behind a gateway that gives each the latest
// transaction id, while connections break and Clients come and go. Each answer's values name its request.
func TestNoTimingMakesAnAnswerPassForAnothers(t *testing.T) {
	reads, good := 0, 0
	for seed := range uint64(180) {
		scheme := []string{TCP, RTU, RTUOverTCP}[seed%3]
		synctest.Test(t, func(t *testing.T) {
			t.Cleanup(func() {
				if t.Failed() {
					t.Logf("with seed %d, over %s", seed, scheme)
				}
			})
			b := newBus(t, scheme)
			b.restamps, b.echoes = true, scheme != TCP && seed%2 == 0
			b.value = func(a asked, i int) uint16 { return uint16(a.number) >> (i % 8) }
			b.behave = hostile(rand.New(rand.NewPCG(seed, 0)), scheme)
			var clients sync.WaitGroup
			for unit := uint8(1); unit <= 2-uint8(seed/90); unit++ { // a line of one unit has a rule of its own
				clients.Go(func() {
					tried, got := readAtRandom(t, b, unit, rand.New(rand.NewPCG(seed, uint64(unit))))
					b.change(func() { reads, good = reads+tried, good+got })
				})
			}
			clients.Wait()

			b.set(func(asked) reply { return reply{} })
			b.change(func() { b.value = func(a asked, i int) uint16 { return a.Address + uint16(i) } })
			time.Sleep(10 * time.Minute)
			mustRead(t, b.client(t, 1), Request{Holding, 0, 1})
			mustRead(t, b.client(t, 2), Request{Input, 0, 2})
		})
	}
	if good < reads/4 {
		t.Errorf("only %d of %d reads gave values, which proves little", good, reads)
	}
}

func hostile(random *rand.Rand, scheme string) func(asked) reply {
	// For a spell, a unit is slow at a steady pace, which can fall in step with the Client's tries.
	spell, pace := 0, time.Duration(0)
	noise := func() (bytes []byte) {
		for range random.IntN(6) {
			bytes = append(bytes, []byte{0, 3, 4, 0x83, 0xFF}[random.IntN(5)]) // no unit's id, or a checksum might fit by chance
		}
		return bytes
	}
	return func(a asked) (r reply) {
		within := func(d time.Duration) time.Duration { return time.Duration(random.Int64N(int64(d))) }
		if a.Address == 300 {
			r.exception = IllegalAddress
		}
		if spell > 0 {
			spell--
			r.delay = pace
			return r
		}
		switch random.IntN(30) {
		case 0:
			r.lost = true
		case 1:
			r.corrupt = true
		case 2, 3:
			r.delay = within(4 * timeout)
		case 4:
			r.delay = timeout + within(20*time.Millisecond) - 10*time.Millisecond
		case 5:
			r.delay, spell, pace = within(30*timeout), random.IntN(20), within(3*timeout)
		case 6:
			r.pause = within(2 * timeout)
		case 7:
			_ = a.port.Close()
			r.delay = within(2 * timeout)
		case 8, 9:
			if scheme != TCP {
				r.before, r.after = noise(), noise()
			}
		}
		return r
	}
}

func readAtRandom(t *testing.T, b *bus, unit uint8, random *rand.Rand) (reads, good int) {
	c := b.client(t, unit)
	for ; reads < 60; reads++ {
		r := Request{[]Table{Holding, Holding, Input, Coil}[random.IntN(4)], uint16(100 * random.IntN(4)), []uint16{1, 1, 2, 10}[random.IntN(4)]}
		patience := time.Hour
		if random.IntN(15) == 0 { // as at a reload
			c.Close()
			c, patience = b.client(t, unit), time.Duration(random.Int64N(int64(timeout)))
		}
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		values, err := c.Read(ctx, r)
		cancel()
		if isException(err, IllegalAddress) && r.Address != 300 {
			t.Errorf("%v got another's exception", r)
		}
		if err != nil {
			continue
		}
		good++
		b.change(func() {
			var last asked
			for _, a := range b.log {
				if a.unit == unit {
					last = a
				}
			}
			for i, v := range values {
				if want := b.value(last, i); last.Request != r || r.Address == 300 || v != want && (!r.Table.IsBit() || v != want&1) {
					t.Errorf("%v gave %v, which is not the answer to request %d", r, values, last.number)
					return
				}
			}
		})
	}
	return reads, good
}

// It must also hold for a unit that ignores every marker, where the last resort is all there is.
func TestAUnitThatWorksThroughOldRequestsAtASteadyPaceIsNotTrusted(t *testing.T) {
	for pace := timeout / 4; pace < 4*timeout; pace += timeout / 8 {
		t.Run(fmt.Sprint(pace), func(t *testing.T) {
			onBus(t, func(t *testing.T, b *bus) {
				c := b.client(t, 1)
				mustRead(t, c, Request{Holding, 0, 1})
				answers := 0
				b.set(func(a asked) reply {
					if a.Table != Holding {
						return reply{lost: true}
					}
					if answers++; answers == 1 {
						return reply{delay: 30 * timeout}
					} else if answers < 30 {
						return reply{delay: pace}
					}
					return reply{}
				})
				good := 0
				for address := uint16(1); good < 5 && address < 500; address++ {
					if values, err := c.Read(t.Context(), Request{Holding, address, 1}); err == nil && values[0] != address {
						t.Fatalf("%d has the value of %d", address, values[0])
					} else if err == nil {
						good++
					}
				}
				if good < 5 {
					t.Error("the unit was never trusted again")
				}
			}, RTU)
		})
	}
}

func TestAnAnswerToAnEarlierProcessIsNotTaken(t *testing.T) {
	onBus(t, func(t *testing.T, b *bus) {
		old := b.client(t, 1)
		mustRead(t, old, Request{Holding, 0, 1})
		b.once(reply{delay: timeout / 2})
		ctx, cancel := context.WithTimeout(t.Context(), timeout/10)
		defer cancel()
		if _, err := old.Read(ctx, Request{Holding, 7, 1}); err == nil {
			t.Fatal("the read was not cut short")
		}
		old.Close()
		b.pool.lines = nil
		c := b.client(t, 1)
		mustRead(t, c, Request{Holding, 8, 1})
		mustRead(t, c, Request{Holding, 9, 1})
	}, RTU, RTUOverTCP)
}

func TestAMarkersLateRefusalDoesNotProveANewUnitInStep(t *testing.T) {
	onBus(t, func(t *testing.T, b *bus) {
		b.set(func(a asked) (r reply) {
			if a.number == 1 {
				r = reply{exception: IllegalAddress, delay: timeout * 3 / 2}
			} else if a.number > 1 {
				r.delay = timeout / 4
			}
			return r
		})
		c := b.client(t, 1)
		mustRead(t, c, Request{Holding, 0, 10})
		mustRead(t, c, Request{Holding, 100, 10})
	}, RTU, RTUOverTCP)
}

func TestAUnitIsReadAtOnceAfterAnOutageOfAnyLength(t *testing.T) {
	onBus(t, func(t *testing.T, b *bus) {
		c := b.client(t, 1)
		b.set(func(asked) reply { return reply{lost: true} })
		causes := map[string]bool{}
		for i := range 2 * maxPending {
			_, err := c.Read(t.Context(), Request{Holding, 0, uint16(1 + i%5)})
			causes[err.Error()] = true
		}
		if p := c.line.units[1].pending; len(p.recent) > maxPending || len(p.older) > 5 || len(causes) != 1 {
			t.Errorf("%d and %d are pending, and the causes were %v", len(p.recent), len(p.older), causes)
		}
		if slices.ContainsFunc(b.takeLog(), func(a asked) bool { return a.Table != Holding }) {
			t.Error("a silent unit was sent a marker")
		}
		b.set(func(asked) reply { return reply{} })
		began := time.Now()
		mustRead(t, c, Request{Holding, 0, 3})
		if took := time.Since(began); took >= timeout {
			t.Errorf("it took %v", took)
		}
	})
}

func TestAMarkerStaysWithinWhatIsReadAnyway(t *testing.T) {
	onBus(t, func(t *testing.T, b *bus) {
		c, r := b.client(t, 1), Request{Holding, 10, 6}
		for range 5 {
			mustRead(t, c, r)
			b.once(reply{lost: true})
		}
		for _, a := range b.takeLog() {
			if a.Table != Holding || a.Address < r.Address || a.end() > r.end() {
				t.Errorf("%v was read", a.Request)
			}
		}
	})
}

func TestALostFrameIsNoFaultWhateverAUnitDoesWithMarkers(t *testing.T) {
	r := Request{Input, 10, 2}
	for name, toOthers := range map[string]reply{"refuses": {exception: IllegalAddress}, "ignores": {lost: true}} {
		t.Run(name, func(t *testing.T) {
			onBus(t, func(t *testing.T, b *bus) {
				c := b.client(t, 1)
				for lose := range 4 {
					b.set(func(a asked) (answer reply) {
						if a.Request != r {
							return toOthers
						}
						answer.lost, lose = lose > 0, 0
						return answer
					})
					mustRead(t, c, r)
				}
			})
		})
	}
}

func TestAGatewaysTimeoutLeavesTheRequestPending(t *testing.T) {
	onBus(t, func(t *testing.T, b *bus) {
		c := b.client(t, 1)
		b.set(func(asked) reply { return reply{exception: gatewayNoAnswer} })
		if _, err := c.Read(t.Context(), Request{Holding, 7, 1}); err == nil || isException(err, gatewayNoAnswer) || !strings.Contains(err.Error(), "cannot reach unit 1") {
			t.Fatal(err)
		}
		// The answer to register 7 comes after all, in the place of the next one.
		first := true
		b.change(func() {
			b.behave = func(asked) reply { return reply{} }
			b.value = func(a asked, i int) uint16 {
				if first {
					a.Address, first = 7, false
				}
				return a.Address + uint16(i)
			}
		})
		mustRead(t, c, Request{Holding, 8, 1})
	}, TCP)
}

func TestASingleRegistersMarkerIsOfAnotherReadThatIsMadeAnyway(t *testing.T) {
	onBus(t, func(t *testing.T, b *bus) {
		c, temp, count := b.client(t, 1), Request{Holding, 0, 2}, Request{Input, 4, 1}
		mustRead(t, c, temp)
		mustRead(t, c, count)
		b.once(reply{lost: true})
		mustRead(t, c, count)
		for _, a := range b.takeLog() {
			if a.Request != count && (a.Table != Holding || a.end() > temp.end()) {
				t.Errorf("%v was read", a.Request)
			}
		}
	})
}

func TestATCPServerThatHasOnlyOneFunctionIsSoonReadAgain(t *testing.T) {
	for name, toOthers := range map[string]reply{"ignores": {lost: true}, "hangs up": {hangUp: true}} {
		t.Run(name, func(t *testing.T) {
			onBus(t, func(t *testing.T, b *bus) {
				b.set(func(a asked) reply {
					if a.Table != Holding {
						return toOthers
					}
					return reply{lost: a.number == 0}
				})
				c := b.client(t, 1)
				for address, most := range []time.Duration{8 * timeout, 3 * timeout, 3 * timeout} {
					b.takeLog()
					began := time.Now()
					mustRead(t, c, Request{Holding, uint16(address), 1})
					if took := time.Since(began); took > most {
						t.Errorf("lost frame %d cost %v", address+1, took)
					}
				}
			}, TCP)
		})
	}
}
