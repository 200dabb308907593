package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice-mq/sluice/test/rig/kafka"
	"github.com/sluice-mq/sluice/test/rig/machine"
)

const (
	ovenTopic = "factory.oven"
	// The long timeout keeps a busy computer from making a reading bad.
	ovenConfig = `
[modbus.oven]
url = %q
interval = "%dms"
timeout = "1m"
topic = "oven/{name}"
points = [
  { name = "cycle", holding = 0, type = "uint16" },
  { name = "temp", holding = 1, type = "int16", scale = 0.1 },
]

[routes.seconds]
from = ["oven/temp"]
to = "oven/temp/second"

[[routes.seconds.stage]]
aggregate = { value = "json.value", window = "1s" }

[streams.oven]
filters = ["oven/#"]

[[uplinks.cloud.forward]]
stream = "oven"
topic = %q`

	cycleRegister = 0
	pollsInStep   = 10
)

// startOven simulates a machine that speaks only Modbus. One register numbers its answers, so each can be found in Kafka.
func startOven() (*machine.Machine, error) {
	return machine.Start(2, func(address, n int) uint16 {
		if address == cycleRegister {
			return uint16(n)
		}
		return 800 + machine.Noisy(address, n)
	})
}

func ovenTOML(oven *machine.Machine, step time.Duration) string {
	return fmt.Sprintf(ovenConfig, oven.URL(), max(step/pollsInStep, 10*time.Millisecond).Milliseconds(), ovenTopic)
}

// An ovenAccount is what Kafka has of the oven.
type ovenAccount struct {
	cycles       map[int]int // how often each arrived
	bad          int
	temperatures int
	windows      int
	aggregated   int // the sum of the windows' counts
	lastWindow   string
}

func readOvenAccount(broker string) (a ovenAccount, err error) {
	a.cycles = map[int]int{}
	var malformed error
	err = kafka.Read(broker, ovenTopic, func(record *kgo.Record) {
		var m struct {
			Value, Min, Max, Mean float64
			Quality               string
			Count                 int
		}
		malformed = errors.Join(malformed, json.Unmarshal(record.Value, &m))
		switch topic := kafka.Header(record, "sluice-topic"); {
		case m.Quality == "bad":
			a.bad++
		case topic == "oven/cycle":
			a.cycles[int(m.Value)]++
		case topic == "oven/temp":
			a.temperatures++
		case m.Count > 0:
			a.windows++
			a.aggregated += m.Count
			a.lastWindow = fmt.Sprintf("min %.1f, mean %.1f, max %.1f", m.Min, m.Mean, m.Max)
		}
	})
	return a, errors.Join(err, malformed)
}

// countOven comes after the oven was switched off. Modbus has no acknowledgement, so the readings that were not yet
// on flash when the daemon was killed are gone. No other may be.
func (s *story) countOven() error {
	var a ovenAccount
	err := s.gateway.Await("the oven's last readings and window", func() (err error) {
		if a, err = readOvenAccount(s.link.Addr()); err == nil && (a.bad < 2 || a.aggregated < a.temperatures) {
			return fmt.Errorf("there are %d bad readings, and windows for %d of %d temperatures", a.bad, a.aggregated, a.temperatures)
		}
		return err
	})
	if err != nil {
		return err
	}
	polls, atKill, lost, duplicated := s.oven.Reads(cycleRegister), 0, 0, 0
	for atKill < s.pollsAtKill-s.pollsOnFlash && a.cycles[s.pollsAtKill-atKill] == 0 {
		atKill++
	}
	for cycle := 1; cycle <= polls; cycle++ {
		duplicated += max(0, a.cycles[cycle]-1)
		if a.cycles[cycle] == 0 {
			lost++
		}
	}
	lost -= atKill
	fmt.Fprintf(s.out, "\nAnd of the oven:\n  polls        %7d\n  delivered    %7d\n  lost         %7d\n  duplicated   %7d\n", polls, len(a.cycles), lost, duplicated)
	if atKill > 0 {
		fmt.Fprintf(s.out, "(Read just as the daemon was killed, and not yet on flash: %d.)\n", atKill)
	}
	fmt.Fprintf(s.out, "  bad readings %7d, one for each point when it was switched off\n", a.bad)
	fmt.Fprintf(s.out, "  windows      %7d, which cover %d of its %d temperatures; the last has %s\n", a.windows, a.aggregated, a.temperatures, a.lastWindow)
	if lost > 0 || duplicated > 0 || a.bad != 2 || a.aggregated != a.temperatures {
		return errors.New("the oven's readings in Kafka are not those that it gave")
	}
	return nil
}
