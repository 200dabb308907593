package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"path/filepath"
	"time"

	"github.com/sluice-mq/sluice/test/rig/load"
	"github.com/sluice-mq/sluice/test/rig/loopback"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

const (
	indexedConfig = "[streams.parts]\nfilters = ['parts/#']\nmax_size = '8GiB'\nindex_keys = true\n[admin]\nlisten = ['tcp://%s']\n"
	// Smaller than the other sections', so that eleven million fit in 2 GiB.
	keyedPayloadBytes = 80
)

// An indexedGateway holds records that each have a key of their own.
type indexedGateway struct {
	*sluice.Daemon
	api          string
	fleet        *load.Fleet
	rate         float64
	cached, cold samples
}

// measureLookup shows that neither a lookup's time nor memory follows the size of the Stream.
func measureLookup(ctx context.Context, b *bench) error {
	var gateways []*indexedGateway
	for _, records := range []int{1_000_000, 10_000_000} {
		g, err := startIndexedGateway(b, filepath.Join(b.dir, fmt.Sprint(records)))
		if err != nil {
			return err
		}
		defer g.Close()
		if err := g.fill(scaled(b, records)); err != nil {
			return err
		}
		gateways = append(gateways, g)
	}
	rng := rand.New(rand.NewPCG(1, 0))
	// The cold rounds come last, as they empty the cache.
	for _, cold := range []bool{false, true} {
		if err := b.alternate(ctx, len(gateways), func(i int) error { return gateways[i].time(b, rng, cold) }); err != nil {
			return err
		}
	}
	table, worst := [][]string{{"Records", "Acks a second while filling", "Lookup from the page cache, ms", "Lookup from the disk, ms", "Peak RSS, MiB"}}, 0.0
	for _, g := range gateways {
		peak, err := inMiB(g.PeakRSS())
		if err != nil {
			return err
		}
		records := fmt.Sprintf("%d records: ", g.fleet.Acked())
		b.higher(records+"acks a second while filling", g.rate)
		b.lower(records+"lookup from the page cache, ms", g.cached...)
		b.lower(records+"lookup from the disk, ms", g.cold...)
		b.lower(records+"peak RSS, MiB", peak)
		worst = max(worst, peak)
		table = append(table, []string{fmt.Sprint(g.fleet.Acked()), fmt.Sprintf("%.0f", g.rate), g.cached.text(3), g.cold.text(2), fmt.Sprintf("%.1f", peak)})
	}
	fmt.Fprintf(output, "\nThe payloads here are %d bytes.\n", keyedPayloadBytes)
	printTable(table)
	small, large := gateways[0], gateways[1]
	wantAtMost("a cached lookup's time among ten times the records, as a ratio", large.cached.median()/small.cached.median(), 2)
	wantAtMost("the same from the disk", large.cold.median()/small.cold.median(), 2)
	wantAtMost("peak RSS in MiB", worst, maxRSSInMiB)
	return nil
}

func startIndexedGateway(b *bench, dir string) (*indexedGateway, error) {
	addr, err := loopback.Addr()
	if err != nil {
		return nil, err
	}
	daemon, err := b.startDaemon(dir, sluice.Options{TOML: fmt.Sprintf(indexedConfig, addr)})
	return &indexedGateway{Daemon: daemon, api: "http://" + addr + "/api/v1/", fleet: load.NewFleet("parts", pipelined.clients)}, err
}

func (g *indexedGateway) fill(records int) error {
	options, began := pipelined.options(records), time.Now()
	options.V5, options.Keyed, options.Size = true, true, keyedPayloadBytes
	if err := g.fleet.Publish(g.Addr, options); err != nil {
		return err
	}
	g.rate = float64(g.fleet.Acked()) / time.Since(began).Seconds()
	return g.Await("the index to catch up", func() error { _, err := g.lookUp(0, 0); return err })
}

// time adds the median of one round, in which each lookup is of another record.
func (g *indexedGateway) time(b *bench, rng *rand.Rand, cold bool) error {
	lookups, into := scaled(b, 2000), &g.cached
	if cold {
		lookups, into = scaled(b, 50), &g.cold
	}
	var round samples
	for range lookups {
		if cold {
			if err := evict(g.DataDir); err != nil {
				return err
			}
		}
		took, err := g.lookUp(rng.IntN(pipelined.clients), rng.IntN(g.fleet.Acked()/pipelined.clients))
		if err != nil {
			return err
		}
		round.add(took.Seconds() * 1000)
	}
	into.add(round.median())
	return nil
}

// lookUp fails unless the answer is that one record.
func (g *indexedGateway) lookUp(device, seq int) (time.Duration, error) {
	key, began := g.fleet.Key(device, seq), time.Now()
	response, err := http.Get(g.api + "streams/lookup?name=parts&key=" + url.QueryEscape(key))
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	took := time.Since(began)
	var found struct{ Key, Topic string }
	if err == nil && (json.Unmarshal(body, &found) != nil || found.Key != key || found.Topic != g.fleet.Topic(device)) {
		err = fmt.Errorf("the lookup of %s gave %s: %s", key, response.Status, body)
	}
	return took, err
}
