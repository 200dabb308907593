//go:build system

package system

import (
	"fmt"
	"math/rand/v2"
	"path"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice-mq/sluice/test/rig/kafka"
	"github.com/sluice-mq/sluice/test/rig/load"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

// editedStreams are named for their when_full, and keep the Topics under that name.
var editedStreams = [2]string{"reject", "drop_oldest"}

// roomy is a max_size that the run never fills.
const roomy = 1 << 30

// A draft is a config that is being edited.
type draft struct {
	uplink, renamedFrom, broker, delivery string
	streams                               [2]draftStream
	// fault is a last line that has the file refused.
	fault string
}

type draftStream struct {
	absent, unforwarded bool
	maxSize, shards     int
	maxAge              string
}

func (d draft) String() string {
	toml := shortFullWait
	var forwards []string
	for i, s := range d.streams {
		if s.absent {
			continue
		}
		toml += fmt.Sprintf("[streams.%s]\nfilters = ['%[1]s/#']\nwhen_full = %[1]q\nmax_size = %d\nmax_age = %q\nshards = %d\n",
			editedStreams[i], s.maxSize, s.maxAge, s.shards)
		if !s.unforwarded {
			forwards = append(forwards, fmt.Sprintf("{stream = %q, topic = 'telemetry'}", editedStreams[i]))
		}
	}
	if d.uplink != "" {
		toml += fmt.Sprintf("[uplinks.%s]\nbrokers = [%q]\ndelivery = %q\nforward = [%s]\n", d.uplink, d.broker, d.delivery, strings.Join(forwards, ", "))
		if d.renamedFrom != "" {
			toml += fmt.Sprintf("renamed_from = %q\n", d.renamedFrom)
		}
	}
	return toml + "[queues.jobs]\nfilters = ['jobs']\n" + d.fault
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// edited returns the draft with one change, sound or not.
func (d draft) edited(random *rand.Rand, broker *kafka.Broker) draft {
	s := &d.streams[random.IntN(len(d.streams))]
	d.fault = ""
	switch random.IntN(12) {
	case 0:
		d.uplink, d.renamedFrom = "", ""
	case 1:
		old := d.uplink
		d.uplink, d.renamedFrom = pick(random, "cloud", "hq", "cluod"), ""
		if old != d.uplink {
			d.renamedFrom = pick(random, old, "")
		}
	case 2:
		d.broker = pick(random, deadBroker, broker.Link.Addr())
	case 3:
		d.delivery = pick(random, "at_least_once", "exactly_once")
	case 4:
		s.unforwarded = !s.unforwarded
	case 5:
		s.absent = !s.absent
	case 6, 7, 8:
		s.maxSize = pick(random, 4<<20, 4<<20, roomy)
	case 9:
		s.maxAge = pick(random, "1ms", "7d", "off")
	case 10:
		s.shards = pick(random, 1, 2, 3)
	case 11:
		s.maxAge = "1ms"
		d.fault = pick(random, "engine = 'file'", "max_sise = 1", "[[[", "[amqp]\nlisten = ['tcp://"+broker.Addr+"']")
	}
	return d
}

// An editedGateway knows which of its messages must reach Kafka.
type editedGateway struct {
	*sluice.Daemon
	t *testing.T
	// expected are the devices whose messages a Stream took while it was forwarded, by Stream.
	// New ones take over at each confirmed removal, which can cost them nothing.
	expected map[string][]*load.Fleet
	// confirmed counts the messages that the operator gave up, by Stream.
	confirmed map[string]int
}

func (g *editedGateway) addDevices(stream string) {
	g.expected[stream] = append(g.expected[stream], load.NewFleet(fmt.Sprint(stream, "/forwarded", len(g.expected[stream])), 2))
}

// publish adds to each Stream, as the config that is really in force allows.
func (g *editedGateway) publish(size int) {
	status := statusOf(g.t, g.Daemon)
	for _, name := range editedStreams {
		if name == "drop_oldest" && status.Stream(name).MaxBytes < roomy {
			continue // so that nothing is dropped for lack of room, and every loss counts
		}
		fleet := load.NewFleet(name+"/unforwarded", 2)
		for _, u := range status.Uplinks {
			for _, f := range u.Forwards {
				if f.Stream == name {
					fleet = g.expected[name][len(g.expected[name])-1]
				}
			}
		}
		run, err := fleet.Start(g.Addr, load.Options{Each: 30, InFlight: 30, Size: size, V5: true})
		must(g.t, err)
		must(g.t, run.Wait()) // a full Stream may refuse
	}
}

// confirm notes what a refusal says would go, and lets it.
func (g *editedGateway) confirm(refusal string) {
	for line := range strings.Lines(refusal) {
		for _, name := range editedStreams {
			if strings.HasPrefix(line, "streams."+name+".") {
				g.confirmed[name] += removalsIn(line)
				g.addDevices(name)
			}
		}
	}
	followAdvice(g.t, g.Daemon, refusal)
}

func TestRandomEditsReloadsAndRestartsLoseNoForwardedMessage(t *testing.T) {
	t.Parallel()
	random := seeded(t)
	for round := range scaled(2, 40) {
		t.Run(fmt.Sprint(round), func(t *testing.T) { editAtRandom(t, random, round%2 == 1) })
	}
}

func editAtRandom(t *testing.T, random *rand.Rand, confirms bool) {
	broker := startKafka(t)
	broker.Link.Cut()
	sound := draft{uplink: "cloud", broker: broker.Link.Addr(), delivery: "at_least_once"}
	g := &editedGateway{t: t, expected: map[string][]*load.Fleet{}, confirmed: map[string]int{}}
	for i, name := range editedStreams {
		sound.streams[i] = draftStream{maxSize: roomy, shards: 1, maxAge: "1ms"}
		g.addDevices(name)
	}
	g.Daemon = startDaemon(t, sluice.Options{TOML: sound.String()})
	_, err := g.Run("pub", "jobs", "so that its engine cannot change")
	must(t, err)
	g.publish(100 << 10)

	history, refusals := []draft{sound}, 0
	for step := range 50 {
		next := history[len(history)-1].edited(random, broker)
		if random.IntN(4) == 0 {
			next = pick(random, sound, pick(random, history...))
		}
		history = append(history, next)
		way := pick(random, "reload", "reload", "restart", "kill")
		t.Logf("step %d, by %s: %#v", step, way, next)
		var refusal string
		if way == "reload" {
			refusal = tryEdit(t, g.Daemon, next.String())
		} else {
			if way == "kill" {
				g.Kill()
			} else {
				must(t, g.Stop())
			}
			must(t, g.Configure(next.String()))
			must(t, g.Start())
			refusal = statusOf(t, g.Daemon).Config.Error
		}
		if removalsIn(refusal) > 0 {
			refusals++
		}
		if removalsIn(refusal) > 0 && next.fault == "" && confirms && random.IntN(4) == 0 {
			broker.Link.Cut() // so that the count stands
			g.confirm(refusal)
		}
		g.publish(pick(random, 200, 8<<10))
		if step > 25 && random.IntN(6) == 0 {
			broker.Link.Restore()
		} else {
			broker.Link.Cut()
		}
	}

	edit(t, g.Daemon, strings.ReplaceAll(sound.String(), `"1ms"`, `"off"`))
	broker.Link.Restore()
	must(t, g.AwaitDrained())
	t.Logf("%d configs were refused for what they would delete", refusals)
	g.wantAllInKafka(broker)
}

func (g *editedGateway) wantAllInKafka(broker *kafka.Broker) {
	tallies := map[string]*load.Tally{} // by the folder of the devices' Topics
	for _, fleets := range g.expected {
		for _, fleet := range fleets {
			tallies[path.Dir(fleet.Topic(0))] = fleet.Tally()
		}
	}
	must(g.t, kafka.Read(broker.Addr, "telemetry", func(record *kgo.Record) {
		if tally := tallies[path.Dir(kafka.Header(record, "sluice-topic"))]; tally != nil {
			tally.Add(record.Value)
		}
	}))
	for name, fleets := range g.expected {
		acked, lost := 0, 0
		for i, fleet := range fleets {
			counts := tallies[path.Dir(fleet.Topic(0))].Counts()
			acked, lost = acked+counts.Acked, lost+counts.Lost
			if counts.Foreign+counts.Refused > 0 || counts.Lost > 0 && i == len(fleets)-1 {
				g.t.Errorf("the Stream %s, after %d confirmations: %+v", name, i, counts)
			}
		}
		g.t.Logf("%s: %d acknowledged, %d lost, and the removal of %d confirmed", name, acked, lost, g.confirmed[name])
		if acked == 0 || lost > g.confirmed[name] {
			g.t.Errorf("the Stream %s lost what nobody gave up", name)
		}
	}
}
