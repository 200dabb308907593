package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sluice-mq/sluice/test/rig/loopback"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

// consoleRequests are those of every view of the console at once, and a scraper's.
var consoleRequests = []string{
	"/", "/api/v1/status", "/api/v1/history", "/api/v1/clients", "/metrics", "/api/v1/tap?filter=%23&max_payload=2048",
	"/api/v1/streams/messages?name=telemetry&last=50&max_payload=2048", "/api/v1/streams/messages?name=sluice.ledger&last=200",
}

// measureConsole shows what an open console costs a gateway under full load.
func measureConsole(ctx context.Context, b *bench) error {
	runs := []struct {
		shape
		requests  []string
		rate, rss samples
	}{{shape: pipelined}, {shape: pipelined, requests: consoleRequests}, {shape: crowd}, {shape: crowd, requests: consoleRequests}}
	err := b.alternate(ctx, len(runs), func(i int) error {
		return b.inScratch(func(dir string) error {
			rate, rss, err := loadWhileAsked(ctx, b, dir, runs[i].shape, runs[i].requests)
			runs[i].rate.add(rate)
			runs[i].rss.add(float64(rss) / mib)
			return err
		})
	})
	if err != nil {
		return err
	}
	table, worst := [][]string{{"Clients × in flight", "Console", "Acks a second", "Peak RSS, MiB"}}, 0.0
	for _, r := range runs {
		console := "closed"
		if r.requests != nil {
			console, worst = "open, with a tap on #", max(worst, r.rss.median())
		}
		b.higher(fmt.Sprintf("Acks a second at %v: %s", r.shape, console), r.rate...)
		b.lower(fmt.Sprintf("Peak RSS at %v, MiB: %s", r.shape, console), r.rss...)
		table = append(table, []string{r.String(), console, r.rate.text(0), r.rss.text(1)})
	}
	printTable(table)
	wantAtMost("peak RSS with the console open in MiB", worst, maxRSSInMiB)
	return nil
}

func loadWhileAsked(ctx context.Context, b *bench, dir string, s shape, requests []string) (rate float64, rss int64, err error) {
	addr, err := loopback.Addr()
	if err != nil {
		return 0, 0, err
	}
	daemon, err := sluice.New(dir, sluice.Options{Command: []string{b.binary}, TOML: streamConfig + fmt.Sprintf("[admin]\nlisten = ['tcp://%s']\n", addr)})
	if err != nil {
		return 0, 0, err
	}
	defer daemon.Close()
	if err := daemon.Start(); err != nil {
		return 0, 0, err
	}
	if err := daemon.Await("the HTTP listener", func() error { return loopback.Answers(addr) }); err != nil {
		return 0, 0, err
	}
	fleet, began := s.fleet(), time.Now()
	run, err := fleet.Start(daemon.Addr, s.options(0))
	if err != nil {
		return 0, 0, err
	}
	ctx, stop := context.WithTimeout(ctx, scaled(b, 2*runTime))
	defer stop()
	var askers errgroup.Group
	for _, path := range requests {
		askers.Go(func() error { return keepAsking(ctx, "http://"+addr+path) })
	}
	<-ctx.Done()
	rate = float64(fleet.Acked()) / time.Since(began).Seconds()
	rss, err = daemon.PeakRSS()
	return rate, rss, errors.Join(err, askers.Wait(), run.Finish())
}

// keepAsking asks twice as often as the console does.
func keepAsking(ctx context.Context, url string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	for ; err == nil && ctx.Err() == nil; time.Sleep(time.Second) {
		var response *http.Response
		if response, err = http.DefaultClient.Do(request); err != nil {
			break
		}
		_, err = io.Copy(io.Discard, response.Body)
		response.Body.Close()
		if response.StatusCode != http.StatusOK {
			return fmt.Errorf("%s: %s", url, response.Status)
		}
	}
	if ctx.Err() != nil {
		return nil
	}
	return err
}
