package pace_test

import (
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/sluice-mq/sluice/wal/pace"
)

const second = time.Second

// The shares of its rate that each kind of sender is promised. A clock's allows for the messages at the edges of a run.
const (
	ownClock   = 0.99
	ackClocked = 0.9
	sleeper    = 0.8
)

type threads = []func(*client)

var kinds = []struct {
	name  string
	share float64
	// lasting is long enough to measure its rate.
	lasting time.Duration
	threads threads
}{
	{"1/s blocking", ownClock, 200 * second, threads{skippingTicks(second, blocking)}},
	{"1/s sleeping the rest", ownClock, 200 * second, threads{sleepingTheRest(second, blocking)}},
	{"1/s at QoS 2", ownClock, 200 * second, threads{skippingTicks(second, blockingQoS2)}},
	{"1/s with five messages", ownClock, 200 * second, threads{skippingTicks(second, times(5, blocking))}},
	{"2/s after slow work", ownClock, 100 * second, threads{sleepingTheRest(500*ms, afterWork(300*ms, blocking))}},
	{"10/s blocking", ownClock, 60 * second, threads{skippingTicks(100*ms, blocking)}},
	{"10/s sleeping the rest", ownClock, 60 * second, threads{sleepingTheRest(100*ms, blocking)}},
	{"10/s catching up", ownClock, 60 * second, threads{onTicks(100*ms, 20*ms, blocking)}},
	{"10/s at QoS 2", ownClock, 60 * second, threads{skippingTicks(100*ms, blockingQoS2)}},
	{"25/s blocking", ownClock, 30 * second, threads{skippingTicks(40*ms, blocking)}},
	{"100/s with a window of 20", ownClock, 30 * second, threads{skippingTicks(10*ms, windowed(20))}},
	{"100/s with a window of 5", ownClock, 30 * second, threads{onTicks(10*ms, ms, windowed(5))}},
	{"blocking", ackClocked, 4 * second, threads{flatOut(blocking)}},
	{"blocking at QoS 2", ackClocked, 4 * second, threads{flatOut(blockingQoS2)}},
	{"a connection for each", ackClocked, 4 * second, threads{flatOut(reconnecting)}},
	{"a window of 8", ackClocked, 4 * second, threads{flatOut(windowed(8))}},
	{"a window of 64", ackClocked, 4 * second, threads{flatOut(windowed(64))}},
	{"a window of 20 with work", ackClocked, 10 * second, threads{sleeping(2*ms, 3*ms, windowed(20))}},
	{"blocking from afar", ackClocked, 60 * second, threads{farAway(200*ms, flatOut(blocking))}},
	{"a window of 20 from afar", ackClocked, 20 * second, threads{farAway(80*ms, flatOut(windowed(20)))}},
	{"flushing 10", ackClocked, 10 * second, threads{flatOut(flushing(10, 10, ms))}},
	{"flushing 3 slow ones", ackClocked, 30 * second, threads{flatOut(flushing(3, 3, 20*ms))}},
	{"flushing 1 to 30", ackClocked, 30 * second, threads{flatOut(flushing(1, 30, 5*ms))}},
	{"a blocking thread beside a clock", ackClocked, 30 * second, threads{flatOut(blocking), onTicks(10*ms, ms, async)}},
	{"eight blocking threads", ackClocked, 4 * second, slices.Repeat(threads{flatOut(blocking)}, 8)},
	{"sleeping 10 ms", sleeper, 10 * second, threads{sleeping(10*ms, 11*ms, blocking)}},
	{"sleeping 100 ms", sleeper, 30 * second, threads{sleeping(100*ms, 101*ms, blocking)}},
	{"sleeping 1 s", sleeper, 200 * second, threads{sleeping(second, second+ms, blocking)}},
	{"sleeping 1 s at QoS 2", sleeper, 200 * second, threads{sleeping(second, second+ms, blockingQoS2)}},
	{"sleeping 10 s", sleeper, 600 * second, threads{sleeping(10*second, 10*second+ms, blocking)}},
	{"sleeping about 200 ms", sleeper, 100 * second, threads{sleeping(180*ms, 220*ms, blocking)}},
	{"sleeping 0 to 400 ms", sleeper, 200 * second, threads{sleeping(0, 400*ms, blocking)}},
	{"sleeping at random", sleeper, 200 * second, threads{atRandom(100*ms, blocking)}},
	{"sleeping after five", sleeper, 100 * second, threads{sleeping(300*ms, 301*ms, times(5, blocking))}},
	{"sleeping after a burst", sleeper, 60 * second, threads{sleeping(100*ms, 101*ms, flushing(10, 10, ms/50))}},
	{"sleeping after a pair", sleeper, 60 * second, threads{sleeping(50*ms, 51*ms, flushing(2, 2, 50*ms))}},
	{"four sleeping threads", sleeper, 60 * second, slices.Repeat(threads{sleeping(50*ms, 150*ms, blocking)}, 4)},
}

var syncTimes = []time.Duration{ms, 4 * ms, 15 * ms}

func connectAll(s *sim, count int, run ...func(*client)) (all []*connection) {
	for range count {
		all = append(all, s.connect(run...))
	}
	return all
}

// eachSetting runs a test alone, in a crowd of the like, and among devices that use up the budget.
func eachSetting(t *testing.T, test func(t *testing.T, sync time.Duration, like, others int)) {
	for i, sync := range syncTimes {
		for j, crowd := range [][2]int{{1, 0}, {4, 0}, {1, 20}} {
			if j == 1 && i == 0 {
				continue // the most commits, and so the longest to simulate
			}
			t.Run(fmt.Sprintf("%v,%d,%d", sync, crowd[0], crowd[1]), func(t *testing.T) { test(t, sync, crowd[0], crowd[1]) })
		}
	}
}

func TestEachKindOfSenderKeepsItsShareOfItsRate(t *testing.T) {
	for seed, kind := range kinds {
		t.Run(kind.name, func(t *testing.T) {
			eachSetting(t, func(t *testing.T, sync time.Duration, like, others int) {
				sent := func(paced bool) (total float64) {
					s := newSim(uint64(seed), paced, sync)
					defer s.close()
					all := connectAll(s, like, kind.threads...)
					connectAll(s, others, onTicks(second, ms, async))
					s.runFor(kind.lasting)
					for _, c := range all {
						total += float64(c.sent)
					}
					if s.longestAck > second {
						t.Errorf("an ack took %v", s.longestAck)
					}
					return total
				}
				if with, without := sent(true), sent(false); with < kind.share*without {
					t.Errorf("it sent %.0f with pacing and %.0f without, which is %.1f%%", with, without, 100*with/without)
				}
			})
		})
	}
}

func TestSendersThatCanWaitShareCommits(t *testing.T) {
	const budget = float64(second) / float64(commitCost) * 1.1
	for seed, load := range []struct {
		name      string
		count     int
		run       func(*client)
		learning  time.Duration
		perSecond float64
	}{
		{"1/s blocking", 50, skippingTicks(second, blocking), 10 * second, budget},
		{"1/s async with jitter", 50, onTicks(second, 20*ms, async), 15 * second, budget},
		{"1/s sleeping the rest", 50, sleepingTheRest(second, blocking), 10 * second, budget},
		{"1/s at QoS 2", 50, skippingTicks(second, blockingQoS2), 10 * second, 4},
		{"1/s async at QoS 2", 50, onTicks(second, ms, asyncQoS2), 10 * second, 4},
		{"1/s in bursts", 50, onTicks(second, ms, times(10, async)), 10 * second, budget},
		{"1/s with five messages", 50, skippingTicks(second, times(5, blocking)), 15 * second, 10},
		{"1/s by 500", 500, skippingTicks(second, blocking), 10 * second, budget},
		{"sleeping 1 s", 50, sleeping(second, second+ms, blocking), 10 * second, 6},
		{"sleeping 5 s", 50, sleeping(5*second, 5*second+ms, blocking), 20 * second, budget},
		{"10/s blocking", 50, skippingTicks(100*ms, blocking), 3 * second, 25},
		{"10/s async", 50, onTicks(100*ms, 2*ms, async), 10 * second, budget},
		{"10/s async at QoS 2", 10, onTicks(100*ms, 2*ms, asyncQoS2), 10 * second, budget},
		{"10/s async, sleeping", 1, sleeping(100*ms, 101*ms, async), 10 * second, budget},
		{"100/s async", 1, onTicks(10*ms, 2*ms, async), 5 * second, budget},
		{"1000/s async", 1, onTicks(ms, ms, async), 5 * second, budget},
		{"100/s with a window of 20", 1, onTicks(10*ms, ms, windowed(20)), 5 * second, 10},
		{"100/s at random", 1, atRandom(10*ms, async), 10 * second, 4},
		{"10/s at random", 5, atRandom(100*ms, async), 60 * second, 10},
		{"1/s at random", 50, atRandom(second, async), 300 * second, 7},
	} {
		for _, sync := range syncTimes {
			t.Run(fmt.Sprint(load.name, ",", sync), func(t *testing.T) {
				s := newSim(uint64(seed), true, sync)
				defer s.close()
				connectAll(s, load.count, load.run)
				s.runFor(load.learning)
				before := s.commits
				s.runFor(30 * second)
				rate := float64(s.commits-before) / 30
				t.Logf("%.1f commits a second", rate)
				if rate > load.perSecond {
					t.Errorf("there were %.1f commits a second, and should be at most %.1f", rate, load.perSecond)
				}
			})
		}
	}
}

func TestSendersOnABusyMachineStillShareCommits(t *testing.T) {
	for seed, load := range []struct {
		name      string
		count     int
		run       func(*client)
		perSecond float64
	}{
		{"1/s blocking", 50, skippingTicks(second, blocking), 3.7},
		{"1/s sleeping the rest", 50, sleepingTheRest(second, blocking), 3.7},
		{"1/s at QoS 2", 50, onTicks(second, ms, blockingQoS2), 5},
		{"10/s async", 10, onTicks(100*ms, ms, async), 10},
		{"100/s async", 1, onTicks(10*ms, ms, async), 10},
	} {
		t.Run(load.name, func(t *testing.T) {
			s := newSim(uint64(seed), true, 4*ms)
			defer s.close()
			s.stall, s.stallEvery = 30*ms, 20
			connectAll(s, load.count, load.run)
			s.runFor(20 * second)
			before := s.commits
			s.runFor(100 * second)
			if rate := float64(s.commits-before) / 100; rate > load.perSecond {
				t.Errorf("there were %.1f commits a second, and should be at most %.1f", rate, load.perSecond)
			}
		})
	}
}

func TestSendersThatWaitKeepTheirShareOnAnOverloadedMachine(t *testing.T) {
	for name, load := range map[string]struct {
		run   func(*client)
		share float64
	}{
		"blocking":        {flatOut(blocking), sleeper}, // whose stalls are sleeps
		"sleeping 100 ms": {sleeping(100*ms, 101*ms, blocking), sleeper},
		"sleeping 1 s":    {sleeping(second, second+ms, blocking), sleeper},
	} {
		for _, stall := range []time.Duration{10 * ms, 100 * ms} {
			sent := func(paced bool) float64 {
				s := newSim(1, paced, 4*ms)
				defer s.close()
				s.stall, s.stallEvery = stall, 2
				c := s.connect(load.run)
				connectAll(s, 5, onTicks(second, ms, async))
				s.runFor(600 * second)
				return float64(c.sent)
			}
			with, without := sent(true), sent(false)
			t.Log(name, stall, with/without)
			if with < load.share*without {
				t.Errorf("%s, with stalls of %v: it sent %.0f with pacing and %.0f without", name, stall, with, without)
			}
		}
	}
}

func TestASleeperIsRepaidForTimersThatFireLate(t *testing.T) {
	sent := func(paced bool) float64 {
		s := newSim(1, paced, 4*ms)
		defer s.close()
		s.timerLag = 30 * ms
		c := s.connect(sleeping(40*ms, 41*ms, blocking))
		s.runFor(60 * second)
		return float64(c.sent)
	}
	if with, without := sent(true), sent(false); with < sleeper*without {
		t.Errorf("it sent %.0f with pacing and %.0f without", with, without)
	}
}

func TestDevicesThatStayConnectedAreNotBlamedForTheirFirstMessages(t *testing.T) {
	s := newSim(1, true, 4*ms)
	defer s.close()
	connectAll(s, 50, skippingTicks(second, blocking))
	s.runFor(30 * second)
	if r := s.pacer.Report(s.now); r.Commits > 5 || len(r.Senders) > 5 {
		t.Errorf("the report is %+v", r)
	}
}

func TestASenderThatBeginsToWaitSoonHasItsRate(t *testing.T) {
	for _, change := range []struct {
		name   string
		period time.Duration
		before func(*client)
		after  func(*client)
		share  float64
	}{
		{"a clock, then flat out", second, blocking, flatOut(blocking), ackClocked},
		{"a clock, then sleeping", second, blocking, sleeping(200*ms, 201*ms, blocking), sleeper},
		{"a clock, then sleeping about as long", second, blocking, sleeping(700*ms, 701*ms, blocking), sleeper},
		{"async, then flat out", 100 * ms, async, flatOut(blocking), ackClocked},
		{"async, then sleeping", 10 * ms, async, sleeping(50*ms, 51*ms, blocking), sleeper},
	} {
		t.Run(change.name, func(t *testing.T) {
			eachSetting(t, func(t *testing.T, sync time.Duration, like, others int) {
				sent := func(paced bool) float64 {
					s := newSim(1, paced, sync)
					defer s.close()
					c := connectAll(s, like, func(c *client) {
						for tick := c.now(); tick < 30*second; tick += change.period {
							c.sleep(tick - c.now())
							change.before(c)
						}
						change.after(c)
					})[0]
					connectAll(s, others, onTicks(second, ms, async))
					s.runFor(33 * second)
					before := c.sent
					s.runFor(30 * second)
					return float64(c.sent - before)
				}
				if with, without := sent(true), sent(false); with < math.Floor(change.share*without) {
					t.Errorf("it sent %.0f with pacing and %.0f without", with, without)
				}
			})
		})
	}
}

func TestTheReportNamesWhoForcesCommitsAndWhy(t *testing.T) {
	for _, culprit := range []struct {
		why pace.Reason
		run func(*client)
	}{
		{pace.WaitsForAcks, flatOut(blocking)},
		{pace.WaitsThenSleeps, sleeping(100*ms, 101*ms, blocking)},
		{pace.ShortPeriod, skippingTicks(100*ms, blocking)},
		{pace.NewConnections, flatOut(reconnecting)},
		{pace.FullWindow, onTicks(10*ms, ms, windowed(10))},
		{pace.FullWindow, flatOut(windowed(64))},
	} {
		t.Run(culprit.why.String(), func(t *testing.T) {
			s := newSim(1, true, 3*ms)
			defer s.close()
			name := s.connect(culprit.run).sender.Who.Name
			if culprit.why == pace.NewConnections {
				name = ""
			}
			connectAll(s, 20, skippingTicks(second, blocking))
			s.runFor(30 * second)
			report := s.pacer.Report(s.now)
			worst := slices.MaxFunc(report.Senders, func(a, b pace.Forced) int { return int(a.Commits) - int(b.Commits) })
			if worst.Name != name || worst.Reason != culprit.why || worst.Commits < report.Commits*3/4 {
				t.Errorf("the worst is %+v, of %d commits", worst, report.Commits)
			}
		})
	}
}
