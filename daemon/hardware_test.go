package daemon

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-mq/sluice/daemon/admin"
	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/hw/hwtest"
	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/router/stream"
)

// A cabinet is a daemon on a fake board and a fake disk, in a synctest bubble.
type cabinet struct {
	*hardware
	t       *testing.T
	gateway *accesstest.Gateway
	board   *hwtest.Board
	stream  *stream.Stream
	// links stands in for the uplinks.
	links func(*Status)
}

// A reporter is a component that only adds to the Status.
type reporter struct {
	component
	add func(*Status)
}

func (r *reporter) report(s *Status) { r.add(s) }

var cabinetStream = stream.Options{
	Name: "all", Filters: []string{"in/#", "$SYS/#"}, MaxBytes: 4 << 20, Readers: []stream.Reader{{Name: "cloud"}},
}

func inCabinet(t *testing.T, test func(*testing.T, *cabinet)) { inPacedCabinet(t, 0, test) }

func inPacedCabinet(t *testing.T, pacing time.Duration, test func(*testing.T, *cabinet)) {
	synctest.Test(t, func(t *testing.T) {
		g := accesstest.Start(t, accesstest.Options{Engines: accesstest.Remote(func() {}), Pacing: pacing})
		d := &Daemon{config: &config.Config{}, log: g.Storage().Logger, storage: g.Storage(), api: admin.NewAPI()}
		d.reloader.status.Store(&ConfigStatus{})
		d.gate = access.NewGate(&access.Policy{})
		d.gate.Add(g.Namespace)
		c := &cabinet{t: t, gateway: g, board: hwtest.New(t, "A", "B", "C", "D"), stream: g.AddStream(cabinetStream), links: func(*Status) {}}
		c.hardware = &hardware{base: base{d: d}, board: c.board.Board}
		d.components = []component{
			&dataFolder{base: base{d: d}, volume: g.Storage().Store.Volume()}, newOutlook(d), newLossAccount(d),
			&reporter{add: func(s *Status) {
				reportStreams(d, s)
				c.report(s)
				c.update(func() { c.links(s) })
			}},
		}
		defer func() { _ = c.close() }()
		test(t, c)
	})
}

func loadHardwareConfig(t *testing.T, text string) *config.Config {
	t.Helper()
	path := filepath.Join(t.TempDir(), "sluice.toml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	c, err := config.Load(path)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

// start takes the lines of a [hardware] section.
func (c *cabinet) start(lines ...string) {
	c.t.Helper()
	c.open(loadHardwareConfig(c.t, "[hardware]\n"+strings.Join(lines, "\n")).Hardware)
	synctest.Wait()
}

func (c *cabinet) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (c *cabinet) pulse(line string, times int) {
	for range times {
		c.board.Pins[line].Move(true)
		c.pass(25 * time.Millisecond)
		c.board.Pins[line].Move(false)
		c.pass(25 * time.Millisecond)
	}
}

// stored lists some fields of the JSON that is on flash for a Topic, as in "1/a 2/b".
func (c *cabinet) stored(topic string, fields ...string) string {
	var all []string
	for _, m := range c.gateway.Stored(c.stream) {
		var object map[string]any
		if m.Topic == topic && json.Unmarshal(m.Payload, &object) == nil {
			var values []string
			for _, field := range fields {
				values = append(values, fmt.Sprint(object[field]))
			}
			all = append(all, strings.Join(values, "/"))
		}
	}
	return strings.Join(all, " ")
}

func (c *cabinet) want(what string, got, want any) {
	c.t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		c.t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func (c *cabinet) failDisk() (mend func()) {
	c.gateway.Disk.OnSync(func(string) error { return errors.New("bad block") })
	return func() { c.gateway.Disk.OnSync(nil) }
}

// hangDisk leaves the committer inside a sync.
func (c *cabinet) hangDisk() (mend func()) {
	mended := make(chan struct{})
	c.gateway.Disk.OnSync(func(string) error { <-mended; return nil })
	c.sendLazily("in/x")
	return func() { close(mended) }
}

func (c *cabinet) sendLazily(topic string) {
	_, err := c.gateway.Handle("").Publish(c.t.Context(), &router.Publish{Messages: []*router.Message{jsonMessage(topic, statePayload{})}})
	c.want("publishing", err, nil)
}

func TestInputPublishesItsStateAndEachChange(t *testing.T) {
	inCabinet(t, func(_ *testing.T, c *cabinet) {
		c.start(`inputs.door = {line = "A", topic = "in/door", active_low = true}`)
		c.pulse("A", 1)
		c.want("messages", c.stored("in/door", "on", "time"),
			"true/2000-01-01T00:00:00.000Z false/2000-01-01T00:00:00.020Z true/2000-01-01T00:00:00.045Z")
		c.want("retained", c.gateway.Stored(c.stream)[0].Retain, true)
		c.want("status", c.d.Status().Hardware.Inputs, []InputStatus{{Name: "door", On: true, Count: 1}})
	})
}

func TestChangesAreRoutedAtOnceAndShareAPacedCommit(t *testing.T) {
	inPacedCabinet(t, time.Second, func(t *testing.T, c *cabinet) {
		c.start(`inputs.door = {line = "A", topic = "in/door"}`)
		c.pass(2 * time.Second)
		store := c.gateway.Storage().Store
		before := store.Stats().Rounds
		c.pulse("A", 10)
		c.want("commits so far", store.Stats().Rounds, before)
		if !c.stream.Shards()[0].Pending() {
			t.Error("nothing was routed")
		}
		c.pass(time.Second)
		c.want("changes", len(strings.Fields(c.stored("in/door", "on"))), 21)
		c.want("commits", store.Stats().Rounds, before+1)
	})
}

func TestChangesWaitOutABadDiskAndAnyThatCannotAreCounted(t *testing.T) {
	inCabinet(t, func(t *testing.T, c *cabinet) {
		c.start(`inputs.door = {line = "A", topic = "in/door"}`)
		mend := c.failDisk()
		c.pulse("A", 2*maxChanges)
		c.board.Pins["A"].Move(true)
		mend()
		c.pass(10 * time.Second)
		states, dropped := strings.Fields(c.stored("in/door", "on")), c.d.Status().Hardware.Inputs[0].Dropped
		if len(states)+int(dropped) != 4*maxChanges+2 || len(states) < 2*maxChanges || dropped == 0 || states[len(states)-1] != "true" {
			t.Errorf("%d stored, ending in %s, and %d dropped", len(states), states[len(states)-1], dropped)
		}
	})
}

func TestEachPulseIsAddedOnce(t *testing.T) {
	inCabinet(t, func(_ *testing.T, c *cabinet) {
		c.board.Pins["A"].Move(true) // no pulse, since it was on already
		c.start(`inputs.parts = {line = "A", topic = "in/parts", mode = "count"}`)
		c.pulse("A", 4)
		c.pass(time.Minute)
		mend := c.failDisk()
		c.pulse("A", 2)
		c.pass(time.Minute)
		c.pulse("A", 2)
		mend()
		c.pass(time.Minute)
		c.pulse("A", 1)
		_ = c.close()
		c.want("count/added", c.stored("in/parts", "count", "added"), "0/0 3/3 7/4 8/1")
	})
}

func TestPowerFailCommitsAtOnceAndKeepsDoingSo(t *testing.T) {
	inCabinet(t, func(_ *testing.T, c *cabinet) {
		c.start(`power_fail.line = "B"`, `inputs.parts = {line = "A", topic = "in/parts", mode = "count"}`)
		c.pulse("A", 2)
		c.sendLazily("in/x")
		c.d.storage.State.Put("cursor", []byte("7"))
		c.pass(50 * time.Millisecond)
		c.want("before the signal", c.stored("in/x", "on"), "")

		c.board.Pins["B"].Move(true)
		synctest.Wait()
		c.want("the buffered message", c.stored("in/x", "on"), "false")
		c.want("the cursor", string(c.d.storage.State.Saved("cursor")), "7")
		c.want("the fault", fault(c.d.Status()), "the power is failing")
		c.pass(failingCommitEvery)
		c.want("the pulses", c.stored("in/parts", "count"), "0 2")
		c.pass(time.Minute)
		c.sendLazily("in/y")
		c.pass(failingCommitEvery)
		c.want("a later message", c.stored("in/y", "on"), "false")

		c.pulse("B", 20)
		c.pass(2 * powerSteadyAfter)
		c.sendLazily("in/z")
		c.pass(2 * failingCommitEvery)
		c.want("once the power is steady", c.stored("in/z", "on"), "")
		c.want("events", strings.Count(c.gateway.Log(), "event=power"), 2)
	})
}

func TestOutputFollowsItsTopicAndFallsBackToSafe(t *testing.T) {
	inCabinet(t, func(_ *testing.T, c *cabinet) {
		c.start(`outputs.horn = {line = "A", topic = "out/horn", timeout = "3s"}`, `outputs.fan = {line = "B", topic = "out/fan", safe = "on"}`)
		horn, fan := c.board.Pins["A"], c.board.Pins["B"]
		for _, payload := range []string{"on", "off", "loud", "on"} {
			c.gateway.Send("out/horn", payload)
		}
		c.gateway.Send("out/fan", "off")
		c.pass(2 * time.Second)
		c.want("status", c.d.Status().Hardware.Outputs, []OutputStatus{{"fan", false, 0}, {"horn", true, 1}})
		losses := c.d.Status().Losses
		c.want("losses", fmt.Sprint(len(losses), losses[0].Kind, losses[0].Count), "1 {output horn lost invalid} 1")
		c.want("warned", strings.Contains(c.gateway.Log(), "send on or off"), true)
		c.gateway.Send("out/horn", "on")
		c.pass(2 * time.Second)
		c.want("while commands come", horn.Driven(), "0101")
		c.pass(time.Second)
		c.want("after the timeout", horn.Driven(), "0")
		_ = c.close()
		c.want("the fan, from start to stop", fan.Driven(), "101")
	})
}

func TestCommandsAreReadAsPeopleAndPLCsWriteThem(t *testing.T) {
	for want, payloads := range map[string][]string{
		"true true":   {"on", "ON", "1", "True", " on\r\n", `"on"`, "on\x00", "\ufeffon", `{"on":true,"time":"x"}`, `{"on": 1}`},
		"false true":  {"off", "0", "FALSE\n", `{"on":false}`, `{"on":"off"}`},
		"false false": {"", "2", "10", "null", "toggle", "{}", `{"on":null}`, `{"off":true}`, "[1]", strings.Repeat(" ", maxCommandBytes) + "on"},
	} {
		for _, payload := range payloads {
			if got := fmt.Sprint(parseCommand([]byte(payload))); got != want {
				t.Errorf("%q: got %s, want %s", payload, got, want)
			}
		}
	}
}

func TestMissingHardwareIsAWarningAndTheRestWorks(t *testing.T) {
	inCabinet(t, func(t *testing.T, c *cabinet) {
		c.board.Pins["B"].Busy = true
		c.start(`leds.status.line = "led:none"`, `power_fail.line = "B"`, `watchdog.device = "no-such-device"`,
			`inputs.lost = {line = "Z", topic = "in/lost"}`, `inputs.door = {line = "A", topic = "in/door"}`,
			`outputs.horn = {line = "C", topic = "out/horn"}`)
		c.board.Pins["C"].Unplug()
		c.gateway.Send("out/horn", "on")
		c.pass(time.Minute)
		var tables []string
		for _, problem := range c.d.Status().Hardware.Problems {
			table, _, _ := strings.Cut(problem, ": ")
			tables = append(tables, table)
			c.want("warnings of "+table, strings.Count(c.gateway.Log(), "table="+table), 1)
		}
		c.want("problems", tables, "[hardware.leds.status hardware.inputs.lost hardware.power_fail hardware.watchdog hardware.outputs.horn]")
		c.want("the door", c.stored("in/door", "on"), "false")
		if line := c.d.statusLine(); !strings.HasPrefix(line, "fault: hardware.leds.status: ") || !strings.HasSuffix(line, "hardware problems: 5") {
			t.Errorf("the status line is %q", line)
		}
	})
}

func TestClosedHardwareLeavesItsLinesToTheNext(t *testing.T) {
	inCabinet(t, func(_ *testing.T, c *cabinet) {
		for range 2 {
			c.hardware = &hardware{base: base{d: c.d}, board: c.board.Board}
			c.start(`leds.s.line = "A"`, `inputs.i = {line = "B", topic = "in/i"}`, `outputs.o = {line = "C", topic = "out/o"}`, `power_fail.line = "D"`)
			c.gateway.Send("out/o", "on")
			c.pass(time.Second)
			_ = c.close()
			c.want("problems", c.d.Status().Hardware.Problems, "[]")
			c.want("the output", c.board.Pins["C"].Driven(), "010")
			c.want("the LED is dark", strings.HasSuffix(c.board.Pins["A"].Driven(), "0"), true)
			for name, pin := range c.board.Pins {
				c.want(name+" is held", pin.Claimed(), false)
			}
		}
	})
}

func TestSensorsAreTopicsAndInTheStatus(t *testing.T) {
	inCabinet(t, func(_ *testing.T, c *cabinet) {
		c.board.Write("class/thermal/thermal_zone0", "type", "cpu", "temp", "48500")
		c.board.Write("block/mmcblk1/device", "life_time", "0x09 0x01", "pre_eol_info", "0x01")
		c.start(`sensor_interval = "5s"`)
		c.board.Write("class/thermal/thermal_zone0", "temp", "51000")
		c.pass(6 * time.Second)
		c.want("temperature", c.stored("$SYS/sluice/hardware/temperature/cpu", "celsius"), "48.5 51")
		c.want("eMMC", c.stored("$SYS/sluice/hardware/emmc/mmcblk1", "life_used_percent", "reserve"), "90/normal 90/normal")
		s := c.d.Status().Hardware
		c.want("status", fmt.Sprint(s.Temperatures, s.EMMC), "[{cpu 51}] [{mmcblk1 90 normal}]")
		c.want("warnings", strings.Count(c.gateway.Log(), "event=wear"), 1)
		c.want("problems", fmt.Sprint(c.d.Status().Problems),
			"[the eMMC mmcblk1 is near the end of its life: it says that it has used over 80% of its rated life; plan to replace the board]")
	})
}

func TestLEDsAndTheStatusLineFollowTheGateway(t *testing.T) {
	inCabinet(t, func(t *testing.T, c *cabinet) {
		c.start(`leds.a = {line = "A", shows = "offline"}`, `leds.b = {line = "B", shows = "nearly_full"}`, `leds.c = {line = "C", shows = "fault"}`)
		levels := map[string]string{}
		expect := func(lit, line string) {
			t.Helper()
			c.pass(2 * staleAfter)
			got := ""
			for _, name := range []string{"A", "B", "C"} {
				if levels[name] += c.board.Pins[name].Driven(); strings.HasSuffix(levels[name], "1") {
					got += name
				}
			}
			if status := c.d.statusLine(); got != lit || !strings.HasPrefix(status, line) {
				t.Errorf("%q are lit and the line is %q; want %q and %q", got, status, lit, line)
			}
		}
		link := func(text string) {
			c.update(func() { c.links = func(s *Status) { _ = json.Unmarshal([]byte(text), s) } })
		}
		fill := func(kib int) {
			for range kib / 64 {
				c.gateway.Send("in/x", accesstest.Noise(1, 64<<10))
			}
		}
		expect("", "running; backlog 0; ")
		c.update(func() {
			c.links = func(s *Status) {
				s.addLink(LinkStatus{Kind: "uplink", Name: "cloud", State: linkDown, Error: "no route"})
				s.addLink(LinkStatus{Kind: "uplink", Name: "near", State: linkUp})
			}
		})
		fill(3 << 10)
		expect("A", "offline: cloud; backlog 48; ")
		fill(512)
		expect("AB", "nearly full: Stream all; offline: cloud; backlog 56; ")

		link(`{"links": [{"kind": "uplink", "name": "cloud", "state": "up"}]}`)
		shard := c.stream.Shards()[0]
		c.stream.Cursor("cloud").Advance(0, shard.Position(shard.Bounds().Next))
		expect("", "running; backlog 0; ")
		c.gateway.Disk.SetSize(7 << 20)
		expect("B", "nearly full: the disk; ")
		c.gateway.Disk.SetSize(0)

		link(`{"links": [{"kind": "uplink", "name": "cloud", "state": "up", "forwards": [{"stream": "all", "paused": "denied\nREADY=1"}]}]}`)
		expect("C", "fault: uplink cloud has paused Stream all: denied READY=1; ")
		link(`{"links": [{"kind": "bridge", "name": "hall", "state": "down", "forwards": [{"stream": "all", "paused": "quota"}]}]}`)
		expect("AC", "fault: bridge hall has paused Stream all: quota; offline: hall; ")
		link(`{"config": {"error": "sluice.toml:3: unknown key"}}`)
		expect("C", "fault: the config was refused: sluice.toml:3")
		link(`{}`)
		mend := c.hangDisk()
		expect("C", "")
		mend()
		expect("", "running")
		mend = c.failDisk()
		_ = c.gateway.Try(&router.Message{Topic: "in/x"})
		expect("C", "fault: storage failed")
		mend()
		expect("C", "fault: storage: 1 message refused because the disk could not be written")
		for _, l := range c.d.Status().Losses {
			c.d.storage.Losses.Acknowledge(l.Kind, l.Count)
		}
		expect("", "running")
	})
}
