//go:build system

package system

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice-mq/sluice/test/rig/install"
	"github.com/sluice-mq/sluice/test/rig/kafka"
	"github.com/sluice-mq/sluice/test/rig/load"
	"github.com/sluice-mq/sluice/test/rig/process"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

func TestJavaConsumerReadsEverythingAfterOutageAndKill(t *testing.T) {
	t.Parallel()
	broker := newKafka(t)
	daemon := startDaemon(t, sluice.Options{TOML: forwarding(broker.Link.Addr(), "at_least_once", "shards = 4") + `
[streams.private]
filters = ["office/#"]
`})
	fleet := load.NewFleet("factory", 100)

	run := startLoad(t, fleet, daemon, load.Options{InFlight: 8})
	awaitMore(t, daemon, 100_000, "acks", fleet.Acked)
	daemon.Kill()
	must(t, run.Stop())
	must(t, daemon.Start())
	must(t, fleet.Publish(daemon.Addr, load.Options{Each: 1000, InFlight: 8}))

	var notes []string
	for _, version := range []string{"mqttv31", "mqttv311", "mqttv5"} {
		for _, qos := range []string{"1", "2"} {
			note := fmt.Sprintf("note by %s at QoS %s", version, qos)
			publishWithMosquitto(t, daemon, "-V", version, "-q", qos, "-t", "factory/notes", "-m", note)
			notes = append(notes, note)
		}
	}
	publishWithMosquitto(t, daemon, "-q", "1", "-t", "office/wages", "-m", "stays on site")
	daemon.Kill()
	must(t, daemon.Start())

	must(t, broker.Start())
	must(t, daemon.AwaitDrained())

	count := 0
	must(t, kafka.Read(broker.Addr, "telemetry", func(record *kgo.Record) {
		count++
		checkRecordFormat(t, fleet, record)
	}))
	values, err := broker.ConsoleConsume("telemetry", count)
	must(t, err)
	tally := fleet.Tally()
	var gotNotes []string
	for _, value := range values {
		if !bytes.HasPrefix(value, []byte("note ")) {
			tally.Add(value)
		} else if !slices.Contains(gotNotes, string(value)) {
			gotNotes = append(gotNotes, string(value))
		}
	}
	t.Logf("read by the Java consumer: %+v", tally.Counts())
	must(t, tally.Counts().AtLeastOnce())
	if !slices.Equal(gotNotes, notes) {
		t.Errorf("from mosquitto_pub came %q, want %q", gotNotes, notes)
	}

	// The tally has shown that the private message is not among the telemetry.
	topics, err := broker.Topics()
	must(t, err)
	if others := slices.DeleteFunc(topics, func(s string) bool { return s == "telemetry" || s == "sluice.state" }); len(others) > 0 {
		t.Errorf("Kafka has topics %q that nothing is forwarded to", others)
	}
	status, err := daemon.Status()
	must(t, err)
	if n := status.Stream("private").Records; n != 1 {
		t.Errorf("the Stream that is not forwarded holds %d records, want 1", n)
	}
	must(t, daemon.Stop())
}

var recordID = regexp.MustCompile(`^line-1/default/telemetry/[0-3]/[0-9a-f]+/\d+$`)

func checkRecordFormat(t *testing.T, fleet *load.Fleet, record *kgo.Record) {
	t.Helper()
	topic := "factory/notes"
	if device, _, ok := load.Identify(record.Value); ok {
		topic = fleet.Topic(device)
	}
	var micros int64
	_, _ = fmt.Sscan(kafka.Header(record, "sluice-time"), &micros) // a bad header leaves 0, which fails below
	if string(record.Key) != topic || kafka.Header(record, "sluice-topic") != topic ||
		!recordID.MatchString(kafka.Header(record, "sluice-id")) ||
		time.UnixMicro(micros).UnixMilli() != record.Timestamp.UnixMilli() {
		t.Fatalf("a record from %s has key %q, time %v and headers %q", topic, record.Key, record.Timestamp, record.Headers)
	}
}

func publishWithMosquitto(t *testing.T, daemon *sluice.Daemon, args ...string) {
	t.Helper()
	must(t, install.Programs("mosquitto_pub"))
	host, port, err := net.SplitHostPort(daemon.Addr)
	must(t, err)
	must(t, process.Run(append([]string{"mosquitto_pub", "-h", host, "-p", port}, args...)...))
}

func TestSecondDaemonOnOneDataFolderIsRefused(t *testing.T) {
	t.Parallel()
	options := sluice.Options{TOML: "[streams.telemetry]\nfilters = ['factory/#']"}
	first := startDaemon(t, options)
	fleet := load.NewFleet("factory", 2)
	must(t, fleet.Publish(first.Addr, load.Options{Each: 10}))

	options.DataDir = first.DataDir
	second := newDaemon(t, options)
	must(t, second.Launch())
	ended := second.Await("the second daemon to end", func() error { return errors.New("it still runs") })
	if message := ended.Error(); !strings.Contains(message, "exit status 1") || !strings.Contains(message, first.DataDir) {
		t.Errorf("want exit status 1 and a message that names the data folder; got %s", message)
	}

	_, err := first.Status()
	must(t, err)
	must(t, fleet.Publish(first.Addr, load.Options{Each: 10}))
	must(t, first.Stop())
	must(t, exported(t, first, "telemetry", fleet).Counts().ExactlyOnce())
}
