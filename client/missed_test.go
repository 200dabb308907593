package client_test

import (
	"testing"

	"github.com/sluice-mq/sluice/client"
	"github.com/sluice-mq/sluice/wal/shardtest"
)

const (
	rolling  = "[streams.all]\nfilters = ['factory/#']\nmax_size = '4MiB'\n"
	overflow = 400
)

// overflowStream sends half as much again as the Stream holds. Every third record is on factory/b.
func overflowStream(t *testing.T, c *client.Client) {
	t.Helper()
	ctx := longContext(t)
	var sent []*client.Pending
	for n := range overflow {
		m := client.Message{Topic: "factory/a", Payload: shardtest.Noise(uint64(n), 16<<10)}
		if n%3 == 0 {
			m.Topic = "factory/b"
		}
		sent = append(sent, c.SendAsync(ctx, m))
	}
	for _, p := range sent {
		must(t, p.Wait(ctx))
	}
}

// wantAccounted reads to the end, and checks that each record came or was reported.
func wantAccounted(t *testing.T, r *client.Reader) {
	t.Helper()
	var next, missed uint64
	for next < overflow {
		d := take(t, r)
		if d.Offset != next+d.Missed {
			t.Fatalf("%d came when %d was due, with %d missed", d.Offset, next, d.Missed)
		}
		next, missed = d.Offset+1, missed+d.Missed
	}
	if missed == 0 {
		t.Fatal("retention did not overtake the Reader")
	}
}

func TestAReaderIsToldWhatRetentionTookUnderIt(t *testing.T) {
	g := startGateway(t, rolling)
	l, url := newLink(t, g)
	c := open(t, g.url(), nil)
	slow, grouped, away := read(t, c, nil), read(t, c, &client.ReadOptions{Group: "slow"}), read(t, open(t, url, nil), nil)
	absent := &client.ReadOptions{Group: "absent"}
	must(t, read(t, c, absent).Close())
	l.Cut()
	overflowStream(t, c)
	l.Restore()
	wantAccounted(t, slow)
	wantAccounted(t, grouped)
	wantAccounted(t, away)

	// A member that leaves at the gap has not dealt with it.
	first := read(t, c, absent)
	take(t, first)
	must(t, first.Close())
	wantAccounted(t, read(t, c, absent))

	// Neither starting at the oldest nor a Filter misses anything.
	r := read(t, c, &client.ReadOptions{Start: client.Earliest(), Filter: "factory/b"})
	for range 10 {
		if d := take(t, r); d.Missed != 0 {
			t.Fatalf("%d missed before %d", d.Missed, d.Offset)
		}
	}
}
