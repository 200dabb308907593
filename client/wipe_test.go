package client_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/sluice-mq/sluice/client"
	"github.com/sluice-mq/sluice/test/rig/link"
)

// wipe gives the gateway an empty disk and the numbers from 100 to 119, while the link is down.
func wipe(t *testing.T, g *testGateway, line *link.Link) {
	t.Helper()
	line.Cut()
	g.stop()
	must(t, os.RemoveAll(filepath.Join(g.dir, "data")))
	g.start()
	producer := open(t, g.url(), nil)
	sendNumbers(t, producer, "factory/a", 100, 120)
	must(t, producer.Close())
	line.Restore()
}

func TestAReaderSkipsNothingOfAStreamThatWasWiped(t *testing.T) {
	g := startGateway(t, plant)
	l, url := newLink(t, g)
	c := open(t, url, nil)
	sendNumbers(t, c, "factory/a", 0, 10)
	idle, busy := read(t, c, nil), read(t, c, &client.ReadOptions{Start: client.Earliest()})
	wantNumbers(t, busy, 0, 10)
	wipe(t, g, l)
	wantNumbers(t, idle, 100, 120)
	wantNumbers(t, busy, 100, 120)
}

func TestACommitFromBeforeAWipeIsRefused(t *testing.T) {
	g := startGateway(t, plant)
	l, url := newLink(t, g)
	c := open(t, url, nil)
	sendNumbers(t, c, "factory/a", 0, 10)
	options := &client.ReadOptions{Group: "g", ManualCommit: true, Start: client.Earliest()}
	r := read(t, c, options)
	wantNumbers(t, r, 0, 9)
	old := take(t, r)
	wipe(t, g, l)
	wantError(t, r.Commit(longContext(t), old), client.ErrInvalid, "another record")
	must(t, r.Close())
	wantNumbers(t, read(t, c, options), 100, 120)
}
