//go:build system

package system

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/eclipse/paho.golang/packets"
	"github.com/eclipse/paho.golang/paho"

	"github.com/sluice-mq/sluice/test/rig/install"
	"github.com/sluice-mq/sluice/test/rig/loopback"
	"github.com/sluice-mq/sluice/test/rig/process"
	"github.com/sluice-mq/sluice/test/rig/sluice"
	"github.com/sluice-mq/sluice/test/rig/wait"
)

func bridgeAddr(t *testing.T) string {
	t.Helper()
	addr, err := loopback.Addr()
	must(t, err)
	return addr
}

// startRemote runs Mosquitto with a listener at addr, which more lines of its config follow.
func startRemote(t *testing.T, addr, more string) *process.Process {
	t.Helper()
	must(t, install.Programs("mosquitto"))
	dir := scratchDir(t)
	host, port, _ := net.SplitHostPort(addr)
	config, log := filepath.Join(dir, "mosquitto.conf"), filepath.Join(dir, "log")
	must(t, os.WriteFile(config, fmt.Appendf(nil,
		"user root\nallow_anonymous true\nset_tcp_nodelay true\nmax_queued_messages 0\nlistener %s %s\n%s\n", port, host, more), 0o600))
	remote, err := process.Start(log, "mosquitto", "-c", config)
	must(t, err)
	t.Cleanup(func() {
		remote.Kill()
		if t.Failed() {
			t.Logf("Mosquitto's log ends:\n%s", process.LogTail(log))
		}
	})
	must(t, remote.Await("Mosquitto", func() error { return loopback.Answers(addr) }))
	return remote
}

// bridgeStatus is the part of a bridge's status that the tests look at.
type bridgeStatus struct {
	State, Error string
	Refused      int
	Forwards     []struct {
		Backlog, Sent, Looped int
		SetAside              int `json:"set_aside"`
		Paused                string
		Gaps                  []struct{ First, Next int }
	}
	Subscriptions []struct {
		Filter, Error                string
		Identifier, Received, Looped int
	}
}

func (s bridgeStatus) ready() bool {
	for _, one := range s.Subscriptions {
		if one.Error != "" {
			return false
		}
	}
	return s.State == "up"
}

func (s bridgeStatus) drained() bool { return s.Forwards[0].Backlog == 0 }

// awaitBridge waits for a condition of the daemon's one bridge.
func awaitBridge(t *testing.T, daemon *sluice.Daemon, what string, ok func(bridgeStatus) bool) bridgeStatus {
	t.Helper()
	var status struct{ Bridges []bridgeStatus }
	must(t, daemon.Await(what, func() error {
		out, err := process.Output(daemon.CLI("status", "--json", "--config", daemon.Config))
		if err == nil {
			err = json.Unmarshal(out, &status)
		}
		if err == nil && !ok(status.Bridges[0]) {
			return fmt.Errorf("the status is %+v", status.Bridges[0])
		}
		return err
	}))
	return status.Bridges[0]
}

// bridgePublish sends each line as a message at QoS 1, with mosquitto_pub.
func bridgePublish(t *testing.T, addr, topic string, lines ...string) {
	t.Helper()
	must(t, install.Programs("mosquitto_pub"))
	host, port, _ := net.SplitHostPort(addr)
	cmd := process.Command("mosquitto_pub", "-h", host, "-p", port, "-q", "1", "-t", topic, "-l")
	cmd.Stdin = strings.NewReader(strings.Join(lines, "\n") + "\n")
	_, err := process.Output(cmd)
	must(t, err)
}

// counting lists the numbers below n, each after a prefix.
func counting(prefix string, n int) (list []string) {
	for i := range n {
		list = append(list, fmt.Sprint(prefix, i))
	}
	return list
}

// A recorder is a subscriber that lists what it gets as topic=payload.
type recorder struct {
	mu   sync.Mutex
	seen []string
}

func startRecorder(t *testing.T, addr, filter string) *recorder {
	t.Helper()
	conn, err := net.Dial("tcp", addr)
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	o := &recorder{}
	client := paho.NewClient(paho.ClientConfig{Conn: packets.NewThreadSafeConn(conn), OnPublishReceived: []func(paho.PublishReceived) (bool, error){
		func(r paho.PublishReceived) (bool, error) {
			o.mu.Lock()
			defer o.mu.Unlock()
			o.seen = append(o.seen, r.Packet.Topic+"="+string(r.Packet.Payload))
			return true, nil
		},
	}})
	_, err = client.Connect(t.Context(), &paho.Connect{CleanStart: true})
	must(t, err)
	_, err = client.Subscribe(t.Context(), &paho.Subscribe{Subscriptions: []paho.SubscribeOptions{{Topic: filter, QoS: 1}}})
	must(t, err)
	return o
}

// until waits for a message, and returns all that has come.
func (o *recorder) until(t *testing.T, last string) (seen []string) {
	t.Helper()
	must(t, wait.Until(last, func() error {
		o.mu.Lock()
		defer o.mu.Unlock()
		if seen = slices.Clone(o.seen); !slices.Contains(seen, last) {
			return fmt.Errorf("%d others came", len(seen))
		}
		return nil
	}))
	return seen
}

// withoutRepeats keeps the first of each.
func withoutRepeats(list []string) []string {
	seen := map[string]bool{}
	return slices.DeleteFunc(list, func(item string) (repeat bool) {
		repeat, seen[item] = seen[item], true
		return repeat
	})
}

func wantList(t *testing.T, what string, got, want []string) {
	t.Helper()
	for i := range max(len(got), len(want)) {
		if i >= len(got) || i >= len(want) || got[i] != want[i] {
			t.Fatalf("%s has %d messages and should have %d; from number %d on it has %.60q and should have %.60q",
				what, len(got), len(want), i, got[i:min(i+5, len(got))], want[i:min(i+5, len(want))])
		}
	}
}

// streamOf stops a daemon and lists a Stream as topic=payload.
func streamOf(t *testing.T, daemon *sluice.Daemon, stream string) (list []string) {
	t.Helper()
	must(t, daemon.Stop())
	must(t, daemon.Export(stream, func(r sluice.Record) { list = append(list, r.Topic+"="+string(r.Bytes())) }))
	return list
}
