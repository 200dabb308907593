package client_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"go.uber.org/goleak"

	"github.com/sluice-mq/sluice/client"
	"github.com/sluice-mq/sluice/daemon"
	"github.com/sluice-mq/sluice/test/rig/loopback"
	"github.com/sluice-mq/sluice/test/rig/wait"
)

// gateway is the URL of the daemon that the examples share. Each has Topics of its own.
var gateway string

const exampleConfig = `
[queues.labels]
[queues.orders]
filters = ["erp/orders/#"]
[queues.retries]
[queues.tickets]
[queues.invoices]
[queues.welding]
[queues.painting]
[queues.sealed]
dead_letter = "refused"
[queues.refused]
[streams.telemetry]
filters = ["factory/#"]
[streams.shifts]
filters = ["shifts/#"]
[streams.alarms]
filters = ["alarms/#"]
[streams.audits]
filters = ["audits/#"]
`

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	log.SetOutput(os.Stderr)
	dir, err := os.MkdirTemp("", "sluice")
	check(err)
	g := newGateway(dir, exampleConfig)
	gateway = g.url()
	goleak.VerifyTestMain(runner(func() int {
		defer os.RemoveAll(dir)
		defer g.stop()
		return m.Run()
	}))
}

type runner func() int

func (r runner) Run() int { return r() }

// check and connect keep the examples short.
func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func connect() *client.Client {
	c, err := client.Open(context.Background(), gateway, nil)
	check(err)
	return c
}

// A testGateway is the real daemon, in this process.
type testGateway struct {
	*daemon.Daemon
	dir, addr string
}

// newGateway takes the config from after the listener of [mqtt].
func newGateway(dir, config string) *testGateway {
	addr, err := loopback.Addr()
	check(err)
	g := &testGateway{dir: dir, addr: addr}
	g.configure(config)
	g.start()
	return g
}

func (g *testGateway) url() string  { return "sluice://" + g.addr }
func (g *testGateway) file() string { return filepath.Join(g.dir, "sluice.toml") }

func (g *testGateway) configure(config string) {
	check(os.WriteFile(g.file(), fmt.Appendf(nil, "[gateway]\nid = 'line-1'\ndata_dir = 'data'\n[mqtt]\nlisten = ['tcp://%s']\n%s", g.addr, config), 0o600))
}

func (g *testGateway) start() {
	var err error
	g.Daemon, err = daemon.Start(g.file(), io.Discard)
	check(err)
}

func (g *testGateway) stop() {
	if g.Daemon != nil {
		check(g.Stop())
		g.Daemon = nil
	}
}

// startGateway gives a test a daemon of its own.
func startGateway(t *testing.T, config string) *testGateway {
	dir, err := os.MkdirTemp("", "sluice")
	must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	g := newGateway(dir, config)
	t.Cleanup(g.stop)
	return g
}

func open(t *testing.T, url string, options *client.Options) *client.Client {
	t.Helper()
	c, err := client.Open(longContext(t), url, options)
	must(t, err)
	t.Cleanup(func() { c.Close() })
	return c
}

// patient returns a context that only a hang outlasts.
func longContext(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), wait.Timeout)
	t.Cleanup(cancel)
	return ctx
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
