package client_test

import (
	"testing"

	"github.com/sluice-mq/sluice/client"
)

const sharded = "[streams.all]\nfilters = ['factory/#']\nshards = 3\n"

func read(t *testing.T, c *client.Client, options *client.ReadOptions) *client.Reader {
	t.Helper()
	r, err := c.Read(longContext(t), "all", options)
	must(t, err)
	return r
}

func take(t *testing.T, r *client.Reader) *client.Delivery {
	t.Helper()
	for d, err := range r.All(longContext(t)) {
		must(t, err)
		return d
	}
	panic("the loop ended with no error")
}

func wantNumbers(t *testing.T, r *client.Reader, from, to int) {
	t.Helper()
	for want := from; want < to; want++ {
		if got := number(t, take(t, r)); got != want {
			t.Fatalf("got %d, want %d", got, want)
		}
	}
}

func TestAReaderMissesAndRepeatsNothingOverOutages(t *testing.T) {
	const total = 600
	g := startGateway(t, sharded)
	l, url := newLink(t, g)
	producer := open(t, g.url(), nil)
	sendNumbers(t, producer, "factory/a", -20, 0)
	r := read(t, open(t, url, nil), nil)
	l.Cut() // before it has had a record to tell its place by
	sendNumbers(t, producer, "factory/a", 0, total)
	l.Restore()

	seen := map[int]bool{}
	for len(seen) < total {
		n := number(t, take(t, r))
		if n < 0 || seen[n] {
			t.Fatalf("got %d after %d others", n, len(seen))
		}
		seen[n] = true
		if len(seen)%200 == 10 {
			l.Cut()
			l.Restore()
		}
	}
}

func TestSeekDropsWhatWasFetchedAhead(t *testing.T) {
	ctx, c := longContext(t), open(t, startGateway(t, plant).url(), nil)
	sendNumbers(t, c, "factory/a", 0, 150)
	sendNumbers(t, c, "factory/a", 150, 300)
	for i, o := range []client.ReadOptions{{}, {Group: "auto"}, {Group: "manual", ManualCommit: true}} {
		o.Start = client.Earliest()
		r := read(t, c, &o)
		wantNumbers(t, r, 0, 5)
		must(t, r.Seek(ctx, client.AtOffset(149)))
		wantNumbers(t, r, 149, 150)
		halfway := take(t, r)
		must(t, r.Seek(ctx, client.Earliest()))
		wantNumbers(t, r, 0, 100)
		must(t, r.Seek(ctx, client.AtTime(halfway.Time)))
		wantNumbers(t, r, 150, 160)
		must(t, r.Seek(ctx, client.Latest()))
		sendNumbers(t, c, "factory/a", 300+i, 301+i)
		wantNumbers(t, r, 300+i, 301+i)
		must(t, r.Close())
		wantError(t, r.Seek(ctx, client.Earliest()), client.ErrClosed, "")
	}
}

func TestAGroupCommitsWhatTheLoopWentOnFrom(t *testing.T) {
	ctx, c := longContext(t), open(t, startGateway(t, plant).url(), nil)
	sendNumbers(t, c, "factory/a", 0, 200)
	options := &client.ReadOptions{Group: "g", Start: client.Earliest()}
	r := read(t, c, options)
	wantNumbers(t, r, 0, 100)
	must(t, r.Close())

	r = read(t, c, options)
	wantNumbers(t, r, 99, 110)
	must(t, r.Commit(ctx, take(t, r)))
	must(t, r.Close())
	wantNumbers(t, read(t, c, options), 111, 112)
}

func TestManualCommitsMayBeFarApartAndOutlastARestart(t *testing.T) {
	g := startGateway(t, plant)
	ctx, c := longContext(t), open(t, g.url(), nil)
	sendNumbers(t, c, "factory/a", 0, 1200)
	options := &client.ReadOptions{Group: "g", ManualCommit: true, Start: client.Earliest()}
	r := read(t, c, options)
	wantNumbers(t, r, 0, 1100)
	d := take(t, r)
	wantNumbers(t, r, 1101, 1200)
	must(t, r.Commit(ctx, d))
	g.stop()
	g.start()
	wantNumbers(t, r, 1101, 1200)
}

func TestReadersOfOneClientEachHaveTheirShard(t *testing.T) {
	c := open(t, startGateway(t, sharded).url(), nil)
	readers := []*client.Reader{read(t, c, &client.ReadOptions{Shard: new(0)}), read(t, c, &client.ReadOptions{Shard: new(1)})}
	sendNumbers(t, c, "factory/a", 0, 100)
	for shard, r := range readers {
		for offset := range uint64(10) {
			if d := take(t, r); d.Shard != shard || d.Offset != offset {
				t.Fatalf("got %d/%d, want %d/%d", d.Shard, d.Offset, shard, offset)
			}
		}
	}
}

func TestALoopEndsWithWhyItDid(t *testing.T) {
	ctx, c := longContext(t), open(t, startGateway(t, plant).url(), nil)
	r := read(t, c, nil)
	sendNumbers(t, c, "factory/a", 0, 1)
	var last error
	for d, err := range r.All(ctx) {
		last = err
		if err != nil {
			continue
		}
		wantError(t, r.Commit(ctx, d), client.ErrInvalid, "Group")
		for _, err := range r.All(ctx) {
			wantError(t, err, client.ErrInvalid, "one loop")
		}
		must(t, c.Close())
	}
	wantError(t, last, client.ErrClosed, "")
}

func TestALimitOfTheGatewayIsErrFull(t *testing.T) {
	c := open(t, startGateway(t, plant+"[limits]\nmax_groups = 1\n").url(), nil)
	read(t, c, &client.ReadOptions{Group: "first"})
	_, err := c.Read(longContext(t), "all", &client.ReadOptions{Group: "second"})
	wantError(t, err, client.ErrFull, "max_groups")
}
