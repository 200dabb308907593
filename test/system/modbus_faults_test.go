//go:build system

package system

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/sluice-mq/sluice/test/rig/load"
	"github.com/sluice-mq/sluice/test/rig/loopback"
	"github.com/sluice-mq/sluice/test/rig/plc"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

// quickPolls keeps a test short. The tests allow for an answer that misses this timeout by chance.
const quickPolls = "interval = \"50ms\"\ntimeout = \"200ms\""

// farApart are read by three requests whose answers differ only in their values.
var farApart = []int{0, 1000, 2000}

func farApartPoints(kind string) string {
	var points []string
	for _, address := range farApart {
		points = append(points, fmt.Sprintf(`{ name = "at-%d", holding = %[1]d, type = %q }`, address, kind))
	}
	return "points = [" + strings.Join(points, ", ") + "]"
}

// farApartValues gives each register its address plus a number.
func farApartValues(plus int) (values []plc.Value) {
	for _, address := range farApart {
		values = append(values, plc.Value{Table: "holding", Address: address, Type: "uint16", Value: address + plus})
	}
	return values
}

func (s *modbusScreen) awaitFarApart(source string, plus int) {
	s.t.Helper()
	for _, address := range farApart {
		s.await(fmt.Sprintf("%s/at-%d", source, address), strconv.Itoa(address+plus))
	}
}

func TestModbusServerThatHangsOrRestartsGivesOneBadReadingAndNoWrongOne(t *testing.T) {
	t.Parallel()
	eachPLC(t, func(t *testing.T, library plc.Library, scheme string) {
		server := startPLC(t, library, scheme, plc.Units{1: farApartValues(1)})
		screen := watchModbus(t, modbusSource("press", server.URL, quickPolls, farApartPoints("uint16")))
		screen.awaitFarApart("press", 1)
		awaitDown := func() {
			for _, address := range farApart {
				screen.await(fmt.Sprint("press/at-", address), "bad")
			}
			awaitModbusProblem(t, screen.daemon, "modbus press is down")
		}

		// Afterwards the server answers the requests that have waited for it.
		must(t, server.Signal(syscall.SIGSTOP))
		awaitDown()
		must(t, server.Signal(syscall.SIGCONT))
		screen.awaitFarApart("press", 1)
		awaitNoModbusProblem(t, screen.daemon)

		server.Kill()
		awaitDown()
		must(t, server.Start(plc.Units{1: farApartValues(2)}))
		screen.awaitFarApart("press", 2)
		awaitNoModbusProblem(t, screen.daemon)

		for _, address := range farApart {
			screen.wantOnly(fmt.Sprint("press/at-", address), strconv.Itoa(address+1), strconv.Itoa(address+2))
		}
	})
}

// Each value has its address in the high word, and in the low word the number of the read that it answers.
func TestModbusLateAnswerIsNeverTakenForAnotherRequests(t *testing.T) {
	t.Parallel()
	for _, scheme := range []string{plc.TCP, plc.RTU, plc.RTUOverTCP} {
		t.Run(scheme, func(t *testing.T) {
			t.Parallel()
			values := farApartValues(0)
			for _, address := range farApart {
				values = append(values, plc.Value{Table: "holding", Address: address + 1, Type: "counter", Value: 0})
			}
			relay := startRelayedPLC(t, scheme, plc.Units{1: values})
			screen := watchModbus(t, modbusSource("press", relay.URL, quickPolls, farApartPoints("uint32")))
			awaitRounds := func() {
				for _, address := range farApart {
					screen.awaitGood(fmt.Sprint("press/at-", address), 2)
				}
			}
			awaitRounds()
			for _, delay := range []plc.Delay{
				{Address: 0, Requests: 1}, {Address: 1000, Requests: 1}, {Address: 2000, Requests: 1, Busy: true},
				{Address: 1000, Requests: 2, Busy: true}, {Address: 2000, Requests: 3},
			} {
				delivered := len(relay.Late())
				relay.Delay(delay)
				must(t, screen.daemon.Await("the late answer", func() error {
					if len(relay.Late()) == delivered {
						return fmt.Errorf("%d requests have come", relay.Requests())
					}
					return nil
				}))
				awaitRounds()
			}
			awaitNoModbusProblem(t, screen.daemon)

			for _, address := range farApart {
				point, last := fmt.Sprint("press/at-", address), uint64(0)
				for _, text := range screen.goodOf(point) {
					value, err := strconv.ParseUint(text, 10, 32)
					must(t, err)
					isThis := func(data []byte) bool { return slices.Equal(data, binary.BigEndian.AppendUint32(nil, uint32(value))) }
					switch {
					case int(value>>16) != address:
						t.Errorf("%s got a value of address %d", point, value>>16)
					case value <= last:
						t.Errorf("%s got the answer to read %d after that to read %d", point, uint16(value), uint16(last))
					case slices.ContainsFunc(relay.Late(), isThis):
						t.Errorf("%s got the late answer to read %d", point, uint16(value))
					}
					last = value
				}
				if !slices.Contains(screen.of(point), "bad") {
					t.Errorf("%s was never bad, though three requests in a row timed out", point)
				}
			}
		})
	}
}

func TestModbusDeadUnitDoesNotStopItsNeighbourOnTheLine(t *testing.T) {
	t.Parallel()
	for _, scheme := range []string{plc.TCP, plc.RTU} {
		t.Run(scheme, func(t *testing.T) {
			t.Parallel()
			server := startPLC(t, plc.Pymodbus, scheme, plc.Units{1: farApartValues(1), 3: farApartValues(3)})
			var sources string
			for unit, name := range []string{"first", "dead", "third"} {
				sources += modbusSource(name, server.URL, fmt.Sprint("unit = ", unit+1), quickPolls, farApartPoints("uint16"))
			}
			screen := watchModbus(t, sources)
			screen.await("dead/at-2000", "bad")
			screen.awaitGood("first/at-2000", 20)
			screen.awaitGood("third/at-2000", 1)
			awaitStatus(t, screen.daemon, "a problem for the dead unit alone", func(s sluice.Status) bool {
				return s.HasProblem("modbus dead is down") && !s.HasProblem("modbus first is down") && !s.HasProblem("modbus third is down")
			})

			server.Kill()
			must(t, server.Start(plc.Units{1: farApartValues(1), 2: farApartValues(2), 3: farApartValues(3)}))
			for unit, name := range []string{"first", "dead", "third"} {
				screen.awaitFarApart(name, unit+1)
				for _, address := range farApart {
					screen.wantOnly(fmt.Sprintf("%s/at-%d", name, address), strconv.Itoa(address+unit+1))
				}
			}
		})
	}
}

func TestModbusUnmappedRegisterSpoilsOnlyItsOwnPoint(t *testing.T) {
	t.Parallel()
	holding := func(addresses ...int) plc.Units {
		var values []plc.Value
		for _, address := range addresses {
			values = append(values, plc.Value{Table: "holding", Address: address, Type: "uint16", Value: 100 + address})
		}
		return plc.Units{1: values}
	}
	points := `points = [
  { name = "a", holding = 0, type = "uint16" }, { name = "past-a-hole", holding = 2, type = "uint16" },
  { name = "unmapped", holding = 3, type = "uint16" }, { name = "b", holding = 4, type = "uint16" },
]`
	server := startPLC(t, plc.Pymodbus, plc.TCP, holding(0, 2, 4))
	screen := watchModbus(t, modbusSource("press", server.URL, quickPolls, points))
	screen.awaitGood("press/b", 5)
	screen.await("press/unmapped", "bad")
	awaitModbusProblem(t, screen.daemon, "modbus press has a bad point", "unmapped")
	bad := len(screen.of("press/unmapped"))
	screen.awaitGood("press/b", 1)
	if bad != 1 && !slices.Contains(screen.of("press/b"), "bad") {
		t.Errorf("with no outage, the unmapped point had %d bad readings", bad)
	}

	// The machine gets a program that has the register.
	server.Kill()
	must(t, server.Start(holding(0, 2, 3, 4)))
	screen.await("press/unmapped", "103")
	awaitNoModbusProblem(t, screen.daemon)
	for point, value := range map[string]string{"a": "100", "past-a-hole": "102", "b": "104"} {
		screen.await("press/"+point, value)
		screen.wantOnly("press/"+point, value)
	}
	// The outage gave a bad reading of its own.
	if got := slices.Compact(screen.of("press/unmapped")); got[0] != "bad" || slices.ContainsFunc(got, func(r string) bool { return r != "bad" && r != "103" }) {
		t.Errorf("the unmapped point gave %v", got)
	}
}

func TestModbusReadingsThatFindNoRoomAreCountedAndStillReachSubscribers(t *testing.T) {
	t.Parallel()
	server := startPLC(t, plc.Libmodbus, plc.TCP, plc.Units{1: farApartValues(1)})
	absentKafka, err := loopback.Addr()
	must(t, err)
	full := forwarding(absentKafka, "at_least_once", `max_size = "8MiB"`)
	daemon := startDaemon(t, sluice.Options{TOML: full})
	fleet := load.NewFleet("factory/filler", 1)
	for _, size := range []int{4000, load.MinSize} {
		run := startLoad(t, fleet, daemon, load.Options{InFlight: 16, Size: size, V5: true})
		awaitMore(t, daemon, 20, "refusals", fleet.Refused)
		must(t, run.Finish())
	}
	unstored := func() int {
		account := readLosses(t, daemon)
		return account.count("lost") + account.count("refused")
	}
	lostBefore, storedBefore := unstored(), statusOf(t, daemon).Stream("telemetry").Records

	screen := subscribeModbus(t, daemon)
	edit(t, daemon, full+modbusSource("press", server.URL, `interval = "50ms"`, `timeout = "1m"`, farApartPoints("uint16")))
	awaitMore(t, daemon, 30, "losses", unstored)
	edit(t, daemon, full)

	must(t, daemon.Await("each reading to be heard, and stored or counted", func() error {
		heard := 0
		for _, address := range farApart {
			heard += len(screen.of(fmt.Sprint("press/at-", address)))
		}
		lost, stored := unstored()-lostBefore, int(statusOf(t, daemon).Stream("telemetry").Records-storedBefore)
		if heard != lost+stored {
			return fmt.Errorf("%d were heard, %d stored and %d counted", heard, stored, lost)
		}
		return nil
	}))
	screen.wantOnly("press/at-1000", "1001")
}

// The sources share a serial port, which must stay usable as each comes and goes.
func TestModbusReloadChangesOnlyTheSourcesThatItEdits(t *testing.T) {
	t.Parallel()
	server := startPLC(t, plc.Pymodbus, plc.RTU, plc.Units{1: farApartValues(1), 2: farApartValues(2)})
	source := func(name string, keys ...string) string {
		return modbusSource(name, server.URL, append(keys, `interval = "50ms"`, `timeout = "1m"`, farApartPoints("uint16"))...)
	}
	steady := source("steady", "on_change = true")
	screen := watchModbus(t, steady+source("edited"))
	screen.awaitFarApart("steady", 1)
	screen.awaitFarApart("edited", 1)

	edit(t, screen.daemon, steady+source("edited", "unit = 2"))
	screen.awaitFarApart("edited", 2)
	if refusal := tryEdit(t, screen.daemon, steady+source("edited", "unit = 999")); !strings.Contains(refusal, "unit") {
		t.Errorf("unit 999 gives %q", refusal)
	}
	screen.awaitGood("edited/at-0", 2)

	edit(t, screen.daemon, "")
	edit(t, screen.daemon, source("added", "unit = 2"))
	screen.awaitFarApart("added", 2)
	if got := screen.of("steady/at-0"); !slices.Equal(got, []string{"1"}) {
		t.Errorf("the source that was left alone gave %v, want its one value", got)
	}
	if got := slices.Compact(screen.of("edited/at-0")); !slices.Equal(got, []string{"1", "2"}) {
		t.Errorf("the edited source gave %v", got)
	}
}
