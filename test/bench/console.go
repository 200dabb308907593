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

// A consoleRun is a load, what is asked meanwhile, and the figures taken.
type consoleRun struct {
	shape
	requests  []string
	rate, rss samples
}

// measureConsole shows what an open console costs a gateway under full load.
func measureConsole(ctx context.Context, b *bench) error {
	runs := []consoleRun{{shape: pipelined}, {shape: pipelined, requests: consoleRequests}, {shape: crowd}, {shape: crowd, requests: consoleRequests}}
	if err := b.alternate(ctx, len(runs), func(i int) error {
		r := &runs[i]
		addr, err := loopback.Addr()
		if err != nil {
			return err
		}
		return b.withDaemon(streamConfig+fmt.Sprintf("[admin]\nlisten = ['tcp://%s']\n", addr), func(daemon *sluice.Daemon) error {
			return r.loadWhileAsked(ctx, daemon, addr, scaled(b, 2*runTime))
		})
	}); err != nil {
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

func (r *consoleRun) loadWhileAsked(ctx context.Context, daemon *sluice.Daemon, addr string, duration time.Duration) error {
	if err := daemon.Await("the HTTP listener", func() error { return loopback.Answers(addr) }); err != nil {
		return err
	}
	fleet, began := r.fleet(), time.Now()
	run, err := fleet.Start(daemon.Addr, r.options(0))
	if err != nil {
		return err
	}
	ctx, stop := context.WithTimeout(ctx, duration)
	defer stop()
	var askers errgroup.Group
	for _, path := range r.requests {
		askers.Go(func() error { return keepAsking(ctx, "http://"+addr+path) })
	}
	<-ctx.Done()
	r.rate.add(float64(fleet.Acked()) / time.Since(began).Seconds())
	return errors.Join(r.rss.addPeak(daemon.Process), askers.Wait(), run.Finish())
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
