package pace_test

import (
	"container/heap"
	"flag"
	"iter"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/sluice-mq/sluice/wal/pace"
)

const (
	ms = time.Millisecond
	// commitCost is how much of the budget a commit uses, about as on an 8 GB card.
	commitCost = 300 * ms
	maxHold    = 900 * ms
)

var moreSeed = flag.Uint64("seed", 0, "varies every simulation")

// A sim is a committer and its senders on a clock of its own.
type sim struct {
	random *rand.Rand
	paced  bool
	sync   time.Duration
	// stall is how late, on average, a sender wakes or a sync ends in one case in stallEvery.
	stall      time.Duration
	stallEvery int
	// timerLag is how much later than usual the committer's timer fires.
	timerLag time.Duration

	now    time.Duration
	events events
	serial int

	pacer            pace.Pacer
	filling, writing *round
	paidAt, timer    time.Duration
	commits          int
	longestAck       time.Duration
	stops            []func()
}

type round struct {
	pace.Round
	opened  time.Duration
	writes  int
	done    bool
	waiters []func()
}

type event struct {
	at     time.Duration
	serial int
	run    func()
}

type events []event

func (e events) Len() int      { return len(e) }
func (e events) Swap(i, j int) { e[i], e[j] = e[j], e[i] }
func (e *events) Push(x any)   { *e = append(*e, x.(event)) }
func (e events) Less(i, j int) bool {
	return e[i].at < e[j].at || e[i].at == e[j].at && e[i].serial < e[j].serial
}

func (e *events) Pop() any {
	last := (*e)[len(*e)-1]
	*e = (*e)[:len(*e)-1]
	return last
}

func newSim(seed uint64, paced bool, sync time.Duration) *sim {
	return &sim{random: rand.New(rand.NewPCG(seed, *moreSeed)), paced: paced, sync: sync, filling: new(round)}
}

func (s *sim) after(d time.Duration, run func()) {
	s.serial++
	heap.Push(&s.events, event{s.now + max(d, 0), s.serial, run})
}

func (s *sim) lateness(random *rand.Rand) time.Duration {
	if s.stall == 0 || random.IntN(s.stallEvery) > 0 {
		return 0
	}
	return time.Duration(random.ExpFloat64() * float64(s.stall))
}

func (s *sim) runFor(d time.Duration) {
	end := s.now + d
	for len(s.events) > 0 && s.events[0].at <= end {
		e := heap.Pop(&s.events).(event)
		s.now = e.at
		e.run()
	}
	s.now = end
}

func (s *sim) close() {
	for _, stop := range s.stops {
		stop()
	}
}

// look is a turn of the committer.
func (s *sim) look() {
	r := s.filling
	if s.writing != nil || r.writes == 0 {
		return
	}
	if due := min(s.paidAt, r.opened+maxHold-s.pacer.Sync(), r.Due(s.now)); s.paced && due > s.now {
		if s.timer <= s.now || due < s.timer {
			s.timer = due
			s.after(due-s.now+ms/2+s.timerLag, s.look) // timers are late
		}
		return
	}
	s.pacer.Take(&r.Round, s.now, s.paidAt > s.now)
	s.writing, s.filling = r, new(round)
	s.after(s.sync*3/4+time.Duration(s.random.Int64N(int64(s.sync/2)))+s.lateness(s.random), func() {
		s.commits++
		s.paidAt = min(max(s.paidAt, s.now-time.Second)+commitCost, s.now+2*time.Second)
		s.longestAck = max(s.longestAck, s.now-r.opened)
		s.pacer.Commit(&r.Round, s.now)
		s.writing, r.done = nil, true
		for _, wake := range r.waiters {
			wake()
		}
		s.look()
	})
}

// A client is one thread of a sender. Its methods return when the sim's clock has reached their end.
type client struct {
	*connection
	random *rand.Rand
	resume func()
	yield  func(struct{}) bool
}

type connection struct {
	sim    *sim
	sender *pace.Sender
	// roundTrip is the time from a commit to the arrival of what its ack released.
	roundTrip time.Duration
	sent      int
}

type stopped struct{}

// connect starts a sender at a random time in the next second.
func (s *sim) connect(threads ...func(*client)) *connection {
	who := pace.Who{Name: "device-" + strconv.Itoa(len(s.stops)), Protocol: "MQTT 5"}
	conn := &connection{sim: s, sender: &pace.Sender{Who: who}, roundTrip: ms / 5}
	for _, thread := range threads {
		c := &client{connection: conn, random: rand.New(rand.NewPCG(s.random.Uint64(), 0))}
		next, stop := iter.Pull(func(yield func(struct{}) bool) {
			defer func() {
				if r := recover(); r != nil && r != (stopped{}) {
					panic(r)
				}
			}()
			c.yield = yield
			thread(c)
		})
		c.resume, s.stops = func() { next() }, append(s.stops, stop)
		s.after(c.between(0, time.Second), c.resume)
	}
	return conn
}

func (c *client) block() {
	if !c.yield(struct{}{}) {
		panic(stopped{})
	}
}

func (c *client) now() time.Duration { return c.sim.now }

func (c *client) between(least, most time.Duration) time.Duration {
	return least + time.Duration(c.random.Int64N(int64(most-least)+1))
}

func (c *client) exponential(mean time.Duration) time.Duration {
	return time.Duration(c.random.ExpFloat64() * float64(mean))
}

func (c *client) sleep(d time.Duration) {
	c.sim.after(max(d, 0)+c.sim.lateness(c.random), c.resume)
	c.block()
}

func (c *client) write(h pace.Hint) *round {
	s, r := c.sim, c.sim.filling
	if r.writes++; r.writes == 1 {
		r.opened = s.now
	}
	if !r.AddQuickly(c.sender, h) && s.pacer.Add(&r.Round, c.sender, h, s.now) || r.writes == 1 {
		s.after(ms/20, s.look)
	}
	return r
}

func (c *client) send() *round {
	c.sent++
	return c.write(pace.ByHistory)
}

func (c *client) await(r *round) {
	if !r.done {
		r.waiters = append(r.waiters, func() { c.sim.after(c.roundTrip, c.resume) })
		c.block()
	}
}
