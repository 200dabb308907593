package modbus

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice-mq/sluice/adapters/source"
)

func TestPollsKeepTheirPeriodAndTakeTheAnswersTime(t *testing.T) {
	onBus(t, func(t *testing.T, b *bus) {
		b.set(func(asked) reply { return reply{delay: 299 * time.Millisecond} })
		began := time.Now()
		f := b.start(t, 1, time.Second, registers(0, 3)).after(time.Minute)
		for i, at := range f.times {
			if want := began.Add(time.Duration(i)*time.Second + 300*time.Millisecond); !at.Equal(want) {
				t.Fatalf("reading %d is of %v", i, at.Sub(began))
			}
		}
		if len(f.times) != 60 || f.warning != "" {
			t.Errorf("got %d readings, and the warning %q", len(f.times), f.warning)
		}
	}, TCP)
}

func TestASlowLineIsAProblemAndPollsDoNotPileUp(t *testing.T) {
	onBus(t, func(t *testing.T, b *bus) {
		b.set(func(asked) reply { return reply{delay: 600 * time.Millisecond} })
		r := b.start(t, 1, time.Second, append(registers(0, 2), registers(5, 2)...))
		if f := r.after(time.Minute); !strings.Contains(f.warning, "longer than the interval of 1s") || !strings.Contains(f.warning, "max_gap") || f.failures > 0 {
			t.Errorf("got %+v", f)
		}
		b.set(func(asked) reply { return reply{} })
		if f := r.after(20 * time.Second); f.warning != "" || len(f.times) > 22 {
			t.Errorf("got %d readings, and the warning %q", len(f.times), f.warning)
		}
	})
}

func TestSourcesShareOneConnectionAndTakeTurns(t *testing.T) {
	onBus(t, func(t *testing.T, b *bus) {
		const delay = 20 * time.Millisecond
		b.set(func(asked) reply { return reply{delay: delay} })
		b.start(t, 1, 10*time.Millisecond, registers(0, 2000))
		if f := b.start(t, 2, 100*time.Millisecond, registers(0, 2)).after(10 * time.Second); len(f.times) < 98 {
			t.Errorf("the small source gave %d of 100 readings", len(f.times))
		}
		log := b.takeLog()
		for i := 1; i < len(log); i++ {
			if log[i].port != log[0].port || log[i].at.Sub(log[i-1].at) < delay+b.endpoint.gap() {
				t.Fatalf("request %d came %v after the last, or on another connection", i, log[i].at.Sub(log[i-1].at))
			}
		}
	})
}

func TestAPortThatGoesAndReturns(t *testing.T) {
	onBus(t, func(t *testing.T, b *bus) {
		r := b.start(t, 1, time.Minute, registers(0, 2))
		r.after(time.Second)
		b.change(func() { b.openErr, _ = errors.New("gone"), b.port.Close() })
		if f := r.after(2 * time.Minute); f.cause != "gone" || len(f.times) > 0 {
			t.Errorf("got %+v", f)
		}
		b.change(func() { b.openErr = nil })
		if f := r.after(maxDownInterval + time.Second); f.cause != "" || len(f.times) == 0 {
			t.Errorf("got %+v", f)
		}
	})
}

func covers(a asked, address int) bool {
	return a.Table == Holding && int(a.Address) <= address && address < a.end()
}

func TestOnlyRefusedPointsAreBadAndTheyAreTriedAgain(t *testing.T) {
	onBus(t, func(t *testing.T, b *bus) {
		b.set(func(a asked) (r reply) {
			if covers(a, 40_017) || covers(a, 40_130) {
				r.exception = IllegalAddress
			}
			return r
		})
		points := registers(40_001, 200)
		r := b.start(t, 1, time.Second, points)
		f := r.after(900 * time.Millisecond)
		if bad := f.badPoints(t, points); !slices.Equal(bad, []uint16{40_017, 40_130}) || f.failures > 0 {
			t.Fatalf("%v are bad, after %d failures", bad, f.failures)
		}
		const want = "the unit refuses holding 40017 with exception 2 (illegal data address); what a manual calls 40017 is holding = 16 here"
		if got := f.latest[16].Reason; got != want {
			t.Errorf("the reason is %q", got)
		}

		r.after(2 * time.Minute)
		b.takeLog()
		r.after(time.Minute)
		if tries := len(slices.DeleteFunc(b.takeLog(), func(a asked) bool { return !covers(a, 40_017) })); tries < 1 || tries > 2 {
			t.Errorf("it was tried %d times in a minute", tries)
		}

		b.set(func(asked) reply { return reply{} })
		if bad := r.after(lastRetry+3*time.Second).badPoints(t, points); bad != nil {
			t.Errorf("%v are still bad", bad)
		}
		b.takeLog()
		r.after(time.Second)
		if log := b.takeLog(); len(log) != 2 {
			t.Errorf("a poll takes %d requests", len(log))
		}
	})
}

func TestAUnitsLimitIsLearned(t *testing.T) {
	for name, toLong := range map[string]reply{"refuses": {exception: IllegalValue}, "ignores": {lost: true}} {
		t.Run(name, func(t *testing.T) {
			onBus(t, func(t *testing.T, b *bus) {
				b.set(func(a asked) reply {
					if a.Count > 32 {
						return toLong
					}
					return reply{}
				})
				points := registers(0, 125)
				r := b.start(t, 1, time.Second, points)
				if bad := r.after(time.Minute).badPoints(t, points); bad != nil {
					t.Fatalf("%v are bad", bad)
				}
				b.takeLog()
				if f, log := r.after(rejoinEvery), b.takeLog(); f.bad+f.failures > 0 || len(log) > 4*600+20 || len(f.times) < 590 {
					t.Errorf("%d bad readings, %d failures, %d requests, %d polls", f.bad, f.failures, len(log), len(f.times))
				}
			}, TCP, RTU)
		})
	}
}

func TestAPointThatGetsNoAnswerInTimeLeavesTheOthersAlone(t *testing.T) {
	for name, fault := range map[string]reply{"ignored": {lost: true}, "late": {delay: timeout * 3 / 2}, "stalls the unit": {delay: 4 * timeout}} {
		t.Run(name, func(t *testing.T) {
			onBus(t, func(t *testing.T, b *bus) {
				b.set(func(a asked) reply {
					if covers(a, 103) {
						return fault
					}
					return reply{}
				})
				points := append(registers(0, 1), registers(100, 4)...)
				r := b.start(t, 1, time.Second, points)
				r.after(10 * time.Minute)
				f := r.after(10 * time.Minute)
				if len(f.times) < 500 {
					t.Errorf("the first point gave %d of 600 readings", len(f.times))
				}
				for i := 0; f.cause != "" && i < 20; i++ {
					f = r.after(time.Second)
				}
				if bad := r.after(2*time.Second).badPoints(t, points); !slices.Equal(bad, []uint16{103}) {
					t.Errorf("%v are bad", bad)
				}
			})
		})
	}
}

func TestATableThatAUnitLacksIsNotSearched(t *testing.T) {
	onBus(t, func(t *testing.T, b *bus) {
		b.set(func(asked) reply { return reply{exception: IllegalFunction} })
		points := registers(0, 100)
		f := b.start(t, 1, time.Minute, points).after(30 * time.Second)
		if log := b.takeLog(); len(f.badPoints(t, points)) != 100 || len(log) > 12 || !strings.Contains(f.latest[99].Reason, "illegal function") {
			t.Errorf("%d requests gave %+v", len(log), f.latest[99])
		}
	})
}

func TestDoctorNamesTheStepThatFails(t *testing.T) {
	onBus(t, func(t *testing.T, b *bus) {
		try := func(want string) {
			t.Helper()
			c := b.client(t, 1)
			defer c.Close()
			var got []string
			for _, s := range diagnose(t.Context(), c, Options{Endpoint: b.endpoint, Unit: 1, Points: registers(0, 3)}, func(i int) string { return "abc"[i:][:1] }) {
				got = append(got, s.Name+" "+s.Subject+" "+string(s.Outcome))
				if s.Outcome == source.Failed && (s.Detail == "" || s.Remedy == "") {
					t.Errorf("%+v lacks a cause or a remedy", s)
				}
			}
			if got := strings.Join(got, ", "); got != want {
				t.Errorf("got %s, want %s", got, want)
			}
		}
		try("tcp plc:502 ok, unit 1 ok, points  ok")
		b.set(func(a asked) (r reply) {
			if covers(a, 1) {
				r.exception = IllegalAddress
			}
			return r
		})
		try("tcp plc:502 ok, unit 1 ok, point b failed, points  failed")
		b.set(func(asked) reply { return reply{lost: true} })
		try("tcp plc:502 ok, unit 1 failed")
		b.change(func() { b.openErr = errors.New("refused; mend it") })
		try("tcp plc:502 failed")
	}, TCP)
}

func TestAMachineThatRefusedEverythingIsReadSoonAfterItWorksAgain(t *testing.T) {
	onBus(t, func(t *testing.T, b *bus) {
		const delay = 50 * time.Millisecond
		b.set(func(asked) reply { return reply{exception: deviceFailure, delay: delay} })
		points := registers(0, 500)
		r := b.start(t, 1, time.Second, points)
		r.after(5 * time.Minute)
		b.takeLog()
		r.after(10 * time.Minute)
		if busy := time.Duration(len(b.takeLog())) * delay; busy > 90*time.Second {
			t.Errorf("refused reads took %v of 10 minutes", busy)
		}
		b.set(func(asked) reply { return reply{} })
		if bad := r.after(lastRetry+10*time.Second).badPoints(t, points); bad != nil {
			t.Errorf("%d are still bad", len(bad))
		}
	}, RTU)
}

func TestAReadThatWasLostAFewTimesByChanceIsSoonMadeAgain(t *testing.T) {
	onBus(t, func(t *testing.T, b *bus) {
		points := []Point{{Table: Holding, Type: Float32}}
		r := b.start(t, 1, time.Second, points)
		r.after(1500 * time.Millisecond)
		b.takeLog()
		// A ping and a marker come between the tries.
		b.set(func(a asked) reply { return reply{lost: a.number < 12 && a.number%3 == 0} })
		if f := r.after(12 * time.Second); f.bad == 0 || f.latest[0].Quality != source.Good {
			t.Errorf("after %d bad readings, the last is %+v", f.bad, f.latest[0])
		}
	})
}

func TestARefusedPointIsNotPublishedAgainWhileItsUnitIsDown(t *testing.T) {
	onBus(t, func(t *testing.T, b *bus) {
		b.set(func(a asked) (r reply) {
			if covers(a, 100) {
				r.exception = IllegalAddress
			}
			return r
		})
		r := b.start(t, 1, time.Second, append(registers(0, 2), registers(100, 1)...))
		r.after(time.Minute)
		b.set(func(asked) reply { return reply{lost: true} })
		r.after(3 * time.Second)
		if f := r.after(time.Minute); f.bad > 0 || f.failures == 0 {
			t.Errorf("%d bad readings came between %d failures", f.bad, f.failures)
		}
	}, TCP)
}

func TestTwoShortOutagesAtOneBlockDoNotSetItAside(t *testing.T) {
	onBus(t, func(t *testing.T, b *bus) {
		points := append(registers(0, 2), registers(100, 1)...)
		r := b.start(t, 1, time.Second, points)
		r.after(1500 * time.Millisecond)
		outages, lose := 0, 0
		b.set(func(a asked) reply {
			if lose <= 0 && covers(a, 100) && outages < 2 {
				outages, lose = outages+1, maxSilent
			}
			lose--
			return reply{lost: lose >= 0}
		})
		if f := r.after(10 * time.Second); f.failures != 2 || f.badPoints(t, points) != nil {
			t.Errorf("after %d failures, %v are bad", f.failures, f.badPoints(t, points))
		}
	})
}
