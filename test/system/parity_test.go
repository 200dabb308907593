//go:build system

package system

import (
	"bytes"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/sluice-mq/sluice/test/rig/kafka"
	"github.com/sluice-mq/sluice/test/rig/load"
	"github.com/sluice-mq/sluice/test/rig/sluice"
	"github.com/sluice-mq/sluice/wal/shardtest"
)

// sealedSegment stops and starts a gateway between two loads, and returns the largest segment of the first. It leaves the gateway stopped.
func sealedSegment(t *testing.T, daemon *sluice.Daemon, engine string, fleet *load.Fleet) (path string, content []byte) {
	t.Helper()
	must(t, fleet.Publish(daemon.Addr, load.Options{Each: 1000, InFlight: 32}))
	must(t, daemon.Stop())
	for _, name := range shardtest.Files(filepath.Join(daemon.DataDir, engine, "default/streams/telemetry")) {
		if data, err := os.ReadFile(name); err == nil && len(bytes.TrimRight(data, "\x00")) > len(content) {
			path, content = name, bytes.TrimRight(data, "\x00")
		}
	}
	must(t, daemon.Start())
	must(t, fleet.Publish(daemon.Addr, load.Options{Each: 10}))
	must(t, daemon.Stop())
	content, err := os.ReadFile(path)
	must(t, err)
	return path, content
}

// silentBroker is the address of one that hangs up.
func silentBroker(t *testing.T) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_ = conn.Close()
		}
	}()
	return listener.Addr().String()
}

// sendBacklog starts the gateway with a broker that answers, and counts what arrives there.
func sendBacklog(t *testing.T, daemon *sluice.Daemon, streamKeys string, fleet *load.Fleet) load.Counts {
	t.Helper()
	cloud, err := kfake.NewCluster(kfake.NumBrokers(1))
	must(t, err)
	t.Cleanup(cloud.Close)
	must(t, daemon.Configure(forwarding(cloud.ListenAddrs()[0], "at_least_once", streamKeys)))
	must(t, daemon.Start())
	return drained(t, daemon, &kafka.Broker{Addr: cloud.ListenAddrs()[0]}, fleet)
}

func TestOneBadByteOrPageInASealedSegmentIsRepairedAndReported(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		engine string
		spoil  func(segment []byte)
	}{
		"a byte on wal":  {"wal", func(segment []byte) { segment[9000] ^= 0x10 }},
		"a page on wal":  {"wal", func(segment []byte) { clear(segment[:4096]) }},
		"a page on file": {"file", func(segment []byte) { copy(segment[8192:], shardtest.Noise(1, 4096)) }},
	} {
		t.Run(name, func(t *testing.T) {
			keys := "engine = '" + c.engine + "'"
			daemon := startDaemon(t, sluice.Options{TOML: forwarding(silentBroker(t), "at_least_once", keys)})
			fleet := load.NewFleet("factory", 4)
			path, good := sealedSegment(t, daemon, c.engine, fleet)
			bad := bytes.Clone(good)
			c.spoil(bad)
			must(t, os.WriteFile(path, bad, 0o600))

			report, err := daemon.Verify()
			must(t, err)
			if now, _ := os.ReadFile(path); strings.Count(report, "parity rebuilds it") != 1 || !bytes.Equal(now, bad) {
				t.Errorf("verify must name the page and change nothing; it says:\n%s", report)
			}
			must(t, exported(t, daemon, "telemetry", fleet).Counts().ExactlyOnce())

			must(t, sendBacklog(t, daemon, keys, fleet).ExactlyOnce())
			wantGap(t, daemon, 0)
			must(t, daemon.Stop())
			repairs := 0
			must(t, daemon.Export("sluice.ledger", func(r sluice.Record) { repairs += strings.Count(r.Payload, "repaired from parity") }))
			log, err := os.ReadFile(daemon.Log)
			must(t, err)
			if now, _ := os.ReadFile(path); repairs != 1 || !bytes.Contains(log, []byte("repaired from parity")) || !bytes.Equal(now, good) {
				t.Errorf("the ledger has %d repairs; the segment is as it was: %t", repairs, bytes.Equal(now, good))
			}
		})
	}
}

func TestTwoBadPagesInASealedSegmentCostTheirBlocksAsADeclaredGap(t *testing.T) {
	t.Parallel()
	daemon := startDaemon(t, sluice.Options{TOML: forwarding(silentBroker(t), "at_least_once", "")})
	fleet := load.NewFleet("factory", 4)
	path, segment := sealedSegment(t, daemon, "wal", fleet)
	clear(segment[8192:16384])
	must(t, os.WriteFile(path, segment, 0o600))
	_, err := daemon.Verify()
	wantExitCode(t, 1, err)

	got := sendBacklog(t, daemon, "", fleet)
	// The pages can touch two blocks, each of up to 48 KiB of records of over 200 bytes.
	if got.Lost == 0 || got.Lost > 2*48<<10/200 || got != (load.Counts{Acked: fleet.Acked(), Delivered: fleet.Acked() - got.Lost, Lost: got.Lost}) {
		t.Errorf("want only the damaged blocks lost; got %+v", got)
	}
	wantGap(t, daemon, got.Lost)
}
