package pace_test

import (
	"time"

	"github.com/sluice-mq/sluice/wal/pace"
)

// These are what a sender does for one reading.

func async(c *client)    { c.send() }
func blocking(c *client) { c.await(c.send()) }

func blockingQoS2(c *client) {
	blocking(c)
	c.await(c.write(pace.Continues))
}

func asyncQoS2(c *client) {
	r := c.send()
	r.waiters = append(r.waiters, func() { c.sim.after(c.roundTrip, func() { c.write(pace.Continues) }) })
}

func reconnecting(c *client) {
	c.sender = &pace.Sender{Who: c.sender.Who}
	c.sender.Who.Name = time.Duration(c.random.Int64()).String()
	c.sleep(3 * ms)
	blocking(c)
}

func times(n int, publish func(*client)) func(*client) {
	return func(c *client) {
		for range n {
			publish(c)
			c.sleep(ms / 100)
		}
	}
}

// flushing sends some messages with work between them, and then waits for all.
func flushing(least, most int, work time.Duration) func(*client) {
	return func(c *client) {
		var last *round
		for range least + c.random.IntN(most-least+1) {
			c.sleep(work)
			last = c.send()
		}
		c.await(last)
	}
}

func afterWork(d time.Duration, publish func(*client)) func(*client) {
	return func(c *client) {
		c.sleep(d)
		publish(c)
	}
}

// windowed waits only while so many messages have no ack.
func windowed(size int) func(*client) {
	inFlight := map[*client][]*round{}
	return func(c *client) {
		if len(inFlight[c]) == size {
			c.await(inFlight[c][0])
			inFlight[c] = inFlight[c][1:]
		}
		inFlight[c] = append(inFlight[c], c.send())
	}
}

// These say when it does so.

// onTicks makes up for the ticks that it was late for.
func onTicks(period, jitter time.Duration, publish func(*client)) func(*client) {
	return func(c *client) {
		for tick := c.now(); ; tick += period {
			c.sleep(tick + c.between(0, jitter) - c.now())
			publish(c)
		}
	}
}

// skippingTicks leaves them out.
func skippingTicks(period time.Duration, publish func(*client)) func(*client) {
	return func(c *client) {
		for start := c.now(); ; {
			publish(c)
			c.sleep(period - (c.now()-start)%period + c.between(0, ms))
		}
	}
}

// sleepingTheRest sleeps for what is left of its period.
func sleepingTheRest(period time.Duration, publish func(*client)) func(*client) {
	return func(c *client) {
		for {
			began := c.now()
			publish(c)
			c.sleep(period - (c.now() - began) + c.between(0, ms/2))
		}
	}
}

func sleeping(least, most time.Duration, publish func(*client)) func(*client) {
	return func(c *client) {
		for {
			publish(c)
			c.sleep(c.between(least, most))
		}
	}
}

func atRandom(mean time.Duration, publish func(*client)) func(*client) {
	return func(c *client) {
		for {
			publish(c)
			c.sleep(c.exponential(mean))
		}
	}
}

func flatOut(publish func(*client)) func(*client) { return sleeping(ms/100, ms/100, publish) }

func farAway(roundTrip time.Duration, run func(*client)) func(*client) {
	return func(c *client) {
		c.roundTrip, c.sender.RoundTrip = roundTrip, roundTrip
		run(c)
	}
}
