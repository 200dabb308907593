//go:build system

package system

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	paho "github.com/eclipse/paho.mqtt.golang"

	"github.com/sluice-mq/sluice/test/rig/plc"
	"github.com/sluice-mq/sluice/test/rig/sluice"
	"github.com/sluice-mq/sluice/test/rig/wait"
)

// startPLC starts a Modbus server that ends with the test.
func startPLC(t *testing.T, library plc.Library, scheme string, units plc.Units) *plc.Server {
	t.Helper()
	server, err := plc.New(scratchDir(t), library, scheme)
	must(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the logs of %s end:\n%s", library, server.Logs())
		}
		server.Close()
	})
	must(t, server.Start(units))
	return server
}

// startRelayedPLC puts pymodbus behind a relay that serves a scheme.
func startRelayedPLC(t *testing.T, scheme string, units plc.Units) *plc.Relay {
	t.Helper()
	behind := plc.RTUOverTCP
	if scheme == plc.TCP {
		behind = plc.TCP
	}
	relay, err := plc.NewRelay(scratchDir(t), scheme, startPLC(t, plc.Pymodbus, behind, units))
	must(t, err)
	t.Cleanup(relay.Close)
	return relay
}

// eachPLC runs a test for both libraries, each over the network and over a serial line.
func eachPLC(t *testing.T, test func(t *testing.T, library plc.Library, scheme string)) {
	t.Helper()
	for _, peer := range modbusPeers {
		t.Run(string(peer.library)+"_"+peer.scheme, func(t *testing.T) {
			t.Parallel()
			test(t, peer.library, peer.scheme)
		})
	}
}

var modbusPeers = []struct {
	library plc.Library
	scheme  string
}{
	{plc.Pymodbus, plc.TCP}, {plc.Pymodbus, plc.RTUOverTCP}, {plc.Pymodbus, plc.RTU}, {plc.Libmodbus, plc.TCP}, {plc.Libmodbus, plc.RTU},
}

// modbusSource is the table of a source that publishes on factory/NAME/POINT.
func modbusSource(name, url string, keys ...string) string {
	if strings.HasPrefix(url, "rtu://") {
		keys = append(keys, `parity = "none"`) // a pty has none
	}
	return fmt.Sprintf("\n[modbus.%s]\nurl = %q\ntopic = \"factory/{source}/{name}\"\n%s\n", name, url, strings.Join(keys, "\n"))
}

// A modbusReading keeps its value as it was spelled.
type modbusReading struct {
	Value           json.RawMessage
	Quality, Reason string
	TimestampMS     int64 `json:"timestamp_ms"`
}

// String is the value of a good reading, and "bad" for a bad one that has the right form.
func (r modbusReading) String() string {
	switch {
	case r.Quality == "good" && r.Reason == "" && r.TimestampMS > 0:
		return string(r.Value)
	case r.Quality == "bad" && r.Reason != "" && r.TimestampMS > 0 && string(r.Value) == "null":
		return "bad"
	}
	return fmt.Sprintf("malformed (%s, %q, %q, %d)", r.Value, r.Quality, r.Reason, r.TimestampMS)
}

func showModbusReading(payload []byte) string {
	var r modbusReading
	if err := json.Unmarshal(payload, &r); err != nil {
		return fmt.Sprintf("malformed (%s)", payload)
	}
	return r.String()
}

// A modbusScreen is an MQTT subscriber that keeps each point's readings, under "SOURCE/POINT".
type modbusScreen struct {
	t      *testing.T
	daemon *sluice.Daemon

	mu       sync.Mutex
	readings map[string][]string
	// goods counts each source's good readings, and goodsAtBad has that count at each point's last bad reading.
	goods, goodsAtBad map[string]int
	// repeats counts each point's bad readings that followed another with no value from its source between them.
	repeats map[string]int
}

// watchModbus starts a gateway and a subscriber, and only then the sources, so that no reading is missed.
func watchModbus(t *testing.T, sources string) *modbusScreen {
	t.Helper()
	s := subscribeModbus(t, startDaemon(t, sluice.Options{}))
	edit(t, s.daemon, sources)
	return s
}

func subscribeModbus(t *testing.T, daemon *sluice.Daemon) *modbusScreen {
	t.Helper()
	s := &modbusScreen{
		t: t, daemon: daemon,
		readings: map[string][]string{}, goods: map[string]int{}, goodsAtBad: map[string]int{}, repeats: map[string]int{},
	}
	client := paho.NewClient(paho.NewClientOptions().AddBroker("tcp://" + s.daemon.Addr).SetAutoReconnect(false))
	t.Cleanup(func() { client.Disconnect(0) })
	finish := func(token paho.Token) {
		if !token.WaitTimeout(wait.Timeout) || token.Error() != nil {
			t.Fatalf("the subscriber got no success: %v", token.Error())
		}
	}
	finish(client.Connect())
	finish(client.Subscribe("factory/#", 1, func(_ paho.Client, m paho.Message) {
		s.add(strings.TrimPrefix(m.Topic(), "factory/"), showModbusReading(m.Payload()))
	}))
	return s
}

func (s *modbusScreen) add(point, reading string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.readings[point] = append(s.readings[point], reading)
	source, _, _ := strings.Cut(point, "/")
	if reading != "bad" {
		s.goods[source]++
		return
	}
	if goods, wasBad := s.goodsAtBad[point]; wasBad && goods == s.goods[source] {
		s.repeats[point]++
	}
	s.goodsAtBad[point] = s.goods[source]
}

func (s *modbusScreen) of(point string) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.readings[point])
}

// await waits until a point's latest reading is a value, or "bad".
func (s *modbusScreen) await(point, want string) {
	s.t.Helper()
	must(s.t, s.daemon.Await(point+" to be "+want, func() error {
		if all := s.of(point); len(all) == 0 || all[len(all)-1] != want {
			return fmt.Errorf("it has been %v", slices.Compact(all))
		}
		return nil
	}))
}

// awaitGood waits for n more good readings of a point.
func (s *modbusScreen) awaitGood(point string, n int) {
	s.t.Helper()
	awaitMore(s.t, s.daemon, n, "good readings of "+point, func() int {
		return len(slices.DeleteFunc(s.of(point), func(r string) bool { return r == "bad" }))
	})
}

// wantOnly checks that a point had these values, in this order, and one bad reading for each outage.
// An outage may come at any time, since a loaded machine can keep a server from answering.
func (s *modbusScreen) wantOnly(point string, values ...string) {
	s.t.Helper()
	if good := slices.Compact(s.goodOf(point)); !slices.Equal(good, values) {
		s.t.Errorf("%s had the values %v, want %v", point, good, values)
	}
}

// goodOf returns a point's values, and checks that no outage gave it a second bad reading.
func (s *modbusScreen) goodOf(point string) []string {
	s.t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.repeats[point] > 0 {
		s.t.Errorf("%s had %d bad readings too many", point, s.repeats[point])
	}
	return slices.DeleteFunc(slices.Clone(s.readings[point]), func(r string) bool { return r == "bad" })
}

func awaitNoModbusProblem(t *testing.T, daemon *sluice.Daemon) {
	t.Helper()
	must(t, daemon.Await("the sources' problems to end", func() error {
		status, err := daemon.Status()
		if err == nil && status.HasProblem("modbus ") {
			return errors.New(strings.Join(status.Problems, "\n"))
		}
		return err
	}))
}

func awaitModbusProblem(t *testing.T, daemon *sluice.Daemon, words ...string) {
	t.Helper()
	awaitStatus(t, daemon, fmt.Sprintf("a problem with %q", words), func(s sluice.Status) bool { return s.HasProblem(words...) })
}
