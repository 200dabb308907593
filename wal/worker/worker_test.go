package worker_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-mq/sluice/wal/worker"
)

func TestStepsComeWhenTheyAreDue(t *testing.T) {
	for name, c := range map[string]struct {
		options worker.Options
		step    func(w *worker.Worker, n int) error
		want    []string
	}{
		"wakes do not put off ticks": {options: worker.Options{Every: 4 * time.Second}, want: []string{"0s false", "1s false", "4s true", "8s true"}},
		"a rest holds back a wake":   {options: worker.Options{Rest: 3 * time.Second}, want: []string{"0s false", "3s false"}},
		"a failure is tried again after a pause": {
			options: worker.Options{Retry: 3 * time.Second},
			step:    func(_ *worker.Worker, n int) error { return map[bool]error{true: errors.New("failed")}[n < 3] },
			want:    []string{"0s false", "3s false", "6s false"},
		},
		"a step changes the pace": {
			options: worker.Options{Every: time.Hour},
			step:    func(w *worker.Worker, _ int) error { w.SetEvery(4 * time.Second); return nil },
			want:    []string{"0s false", "1s false", "4s true", "8s true"},
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			var got []string
			var w *worker.Worker
			began := time.Now()
			w = worker.New(c.options, func(_ context.Context, tick bool) error {
				got = append(got, fmt.Sprint(time.Since(began), tick))
				if c.step == nil {
					return nil
				}
				return c.step(w, len(got))
			})
			w.Wake()
			w.Start()
			w.Start()
			time.Sleep(time.Second)
			w.Wake()
			time.Sleep(9 * time.Second)
			w.Stop()
			if !slices.Equal(got, c.want) {
				t.Errorf("%s: got %q, want %q", name, got, c.want)
			}
		})
	}
}

func TestStopEndsAStepAndPreventsAStart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		steps := 0
		step := func(ctx context.Context, _ bool) error { <-ctx.Done(); steps++; return nil }
		started, late := worker.New(worker.Options{}, step), worker.New(worker.Options{}, step)
		started.Start()
		late.Stop()
		late.Start()
		started.Wake()
		late.Wake()
		synctest.Wait()
		started.Stop()
		if steps != 1 {
			t.Errorf("%d steps ended", steps)
		}
	})
}

func TestSleepEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var got []bool
		stop := worker.Go(func(ctx context.Context) {
			got = append(got, worker.Sleep(ctx, time.Second), worker.Sleep(ctx, time.Hour))
		})
		time.Sleep(time.Minute)
		stop()
		if !slices.Equal(got, []bool{true, false}) {
			t.Errorf("got %v", got)
		}
	})
}
