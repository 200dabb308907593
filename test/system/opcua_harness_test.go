//go:build system

package system

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sluice-mq/sluice/test/rig/process"
	"github.com/sluice-mq/sluice/test/rig/sluice"
	"github.com/sluice-mq/sluice/test/rig/uaserver"
)

// uaEpoch is long past, so a source timestamp cannot be mistaken for the gateway's own time.
var uaEpoch = time.UnixMilli(1_600_000_000_123)

// uaPeers hold the servers of all tests that neither kill nor pause them. They end with this process.
var uaPeers = map[uaserver.Stack]func() (*uaserver.Peer, error){
	uaserver.Asyncua: sync.OnceValues(func() (*uaserver.Peer, error) { return uaserver.Start(uaserver.Asyncua, buildDir) }),
	uaserver.Milo:    sync.OnceValues(func() (*uaserver.Peer, error) { return uaserver.Start(uaserver.Milo, buildDir) }),
}

// uaIdentities are shared, since RSA keys take long to make.
type uaIdentities struct {
	ca, otherCA, signed, selfSigned, user, gateway *uaserver.Identity
}

var makeUAIdentities = sync.OnceValues(func() (ids uaIdentities, err error) {
	var errs [6]error
	ids.ca, errs[0] = uaserver.NewCA(buildDir, "ua-ca")
	ids.otherCA, errs[1] = uaserver.NewCA(buildDir, "ua-other-ca")
	ids.signed, errs[2] = uaserver.NewIdentity(buildDir, "ua-signed", ids.ca)
	ids.selfSigned, errs[3] = uaserver.NewIdentity(buildDir, "ua-self-signed", nil)
	ids.user, errs[4] = uaserver.NewIdentity(buildDir, "user-1", nil)
	ids.gateway, errs[5] = uaserver.NewIdentity(buildDir, "ua-gateway", nil)
	return ids, errors.Join(errs[:]...)
})

func uaIDs(t *testing.T) uaIdentities {
	t.Helper()
	ids, err := makeUAIdentities()
	must(t, err)
	return ids
}

func eachUAStack(t *testing.T, test func(*testing.T, uaserver.Stack)) {
	t.Helper()
	for stack := range uaPeers {
		t.Run(string(stack), func(t *testing.T) {
			t.Parallel()
			test(t, stack)
		})
	}
}

// newUAServer makes a server on a shared peer. It does not listen yet, and is self-signed unless the options say otherwise.
func newUAServer(t *testing.T, stack uaserver.Stack, options uaserver.Options) *uaserver.Server {
	t.Helper()
	peer, err := uaPeers[stack]()
	must(t, err)
	if options.Identity == nil {
		options.Identity = uaIDs(t).selfSigned
	}
	server, err := peer.New(options)
	must(t, err)
	t.Cleanup(func() {
		if err := server.Stop(); err != nil {
			t.Error(err)
		}
		if t.Failed() {
			t.Logf("the log of %s ends:\n%s", stack, process.LogTail(peer.Log))
		}
	})
	return server
}

// startUAServer is newUAServer with the variable n at 1, listening.
func startUAServer(t *testing.T, stack uaserver.Stack, options uaserver.Options) *uaserver.Server {
	t.Helper()
	server := newUAServer(t, stack, options)
	setUACount(t, server, "n", 1)
	must(t, server.Listen())
	return server
}

// setUACount stamps the value n with uaEpoch and n ms, so each reading shows whether its value and its time belong together.
func setUACount(t *testing.T, server *uaserver.Server, node string, n int) {
	t.Helper()
	must(t, server.Burst(node, uaEpoch, n, 1))
}

func uaCount(n int) uaReading {
	return uaReading{Value: json.RawMessage(fmt.Sprint(n)), Quality: "good", Ms: uaEpoch.UnixMilli() + int64(n)}
}

const (
	uaStream = "[streams.all]\nfilters = ['opcua/#']\n"
	// uaPatient keeps a busy test machine from looking like a server that hangs.
	uaPatient = "interval = '100ms'\ntimeout = '1m'"
)

var uaPassword = fmt.Sprintf("username = %q\npassword = %q", uaserver.User, uaserver.Password)

func uaPin(id *uaserver.Identity) string {
	return fmt.Sprintf("server_fingerprint = %q", id.Fingerprint)
}

// uaSource is a source's table, with a point for each of the nodes, which are separated by spaces.
func uaSource(name string, server *uaserver.Server, nodes string, lines ...string) string {
	table := fmt.Sprintf("\n[opcua.%s]\nurl = %q\n%s\npoints = [\n", name, server.URL, strings.Join(lines, "\n"))
	for node := range strings.FieldsSeq(nodes) {
		table += fmt.Sprintf("{ name = %q, node = 'nsu=%s;s=%[1]s' },\n", node, uaserver.Namespace)
	}
	return table + "]\n"
}

type uaReading struct {
	Value           json.RawMessage
	Quality, Reason string
	Ms              int64 `json:"timestamp_ms"`
}

func (r uaReading) String() string {
	return fmt.Sprintf("%s %s at %d %s", r.Quality, r.Value, r.Ms, r.Reason)
}

func (r uaReading) isBad() bool {
	return r.Quality == "bad" && string(r.Value) == "null" && r.Reason != ""
}

// uaReadings are those of each Topic, in order.
type uaReadings map[string][]uaReading

func (all uaReadings) add(topic string, payload []byte) error {
	var r uaReading
	err := json.Unmarshal(payload, &r)
	all[topic] = append(all[topic], r)
	return err
}

func (all uaReadings) last(topic string) uaReading {
	if len(all[topic]) == 0 {
		return uaReading{}
	}
	return all[topic][len(all[topic])-1]
}

// awaitUAReadings waits until the last reading in the Stream satisfies ok, for each "source/point".
func awaitUAReadings(t *testing.T, daemon *sluice.Daemon, what string, ok func(uaReading) bool, points ...string) (all uaReadings) {
	t.Helper()
	must(t, daemon.Await(what, func() error {
		out, err := daemon.Run("tail", "--stream", "all", "--offset", "0", "--no-follow", "--json")
		all = uaReadings{}
		for records := json.NewDecoder(strings.NewReader(out)); err == nil; {
			var record sluice.Record
			if err = records.Decode(&record); err == nil {
				err = all.add(strings.TrimPrefix(record.Topic, "opcua/"), record.Bytes())
			}
		}
		if !errors.Is(err, io.EOF) {
			return err
		}
		for _, point := range points {
			if !ok(all.last(point)) {
				return fmt.Errorf("%s has %v", point, all[point])
			}
		}
		return nil
	}))
	return all
}

func awaitUACount(t *testing.T, daemon *sluice.Daemon, n int, points ...string) uaReadings {
	t.Helper()
	return awaitUAReadings(t, daemon, fmt.Sprint("the value ", n), func(r uaReading) bool { return r.String() == uaCount(n).String() }, points...)
}

func uaLogins(t *testing.T, server *uaserver.Server) []string {
	t.Helper()
	logins, err := server.Logins()
	must(t, err)
	return logins
}

func awaitNoUAProblem(t *testing.T, daemon *sluice.Daemon) {
	t.Helper()
	awaitStatus(t, daemon, "the problem to end", func(s sluice.Status) bool { return !s.HasProblem("opcua") })
}
