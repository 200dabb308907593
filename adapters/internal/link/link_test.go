package link

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func newLink() (*Link, *strings.Builder) {
	log := new(strings.Builder)
	return New(Options{Log: slog.New(slog.NewTextHandler(log, nil))}), log
}

func TestDelaysGrowToTheirCapAndAnOutageIsLoggedOnce(t *testing.T) {
	down := errors.New("no route")
	for longest, err := range map[time.Duration]error{
		MaxDelay: down, MaxRefusedDelay: &RefusedError{Err: down}, time.Minute: &RefusedError{Err: down, RetryAfter: time.Minute},
	} {
		synctest.Test(t, func(t *testing.T) {
			l, log := newLink()
			var tries []time.Time
			l.Start(func(context.Context) error { tries = append(tries, time.Now()); return err })
			time.Sleep(5 * time.Minute)
			s := l.Status()
			l.Close()
			if last := tries[len(tries)-1].Sub(tries[len(tries)-2]); last < longest*3/4 || last > longest*5/4 {
				t.Errorf("the last delay was %s, with a cap of %s", last, longest)
			}
			if s != (Status{Down, 300, "no route"}) || strings.Count(log.String(), "the link is down") != 1 {
				t.Errorf("status %+v, log:\n%s", s, log)
			}
		})
	}
}

func TestOnlyALinkThatIsUpGetsTheGrace(t *testing.T) {
	for up, want := range map[bool]time.Duration{true: StopGrace, false: 0} {
		synctest.Test(t, func(t *testing.T) {
			l, _ := newLink()
			l.Start(func(ctx context.Context) error {
				if up {
					l.SetUp()
				}
				<-ctx.Done()
				return ctx.Err()
			})
			synctest.Wait()
			began := time.Now()
			l.Close()
			if took := time.Since(began); took != want {
				t.Errorf("with up = %t, Close took %s", up, took)
			}
		})
	}
}

func TestCausesThatTakeTurnsAreLoggedOnceEach(t *testing.T) {
	l, log := newLink()
	defer l.Close()
	for _, cause := range []string{"a", "b", "a", "b", "", "a"} {
		l.Fault.Set(cause)
	}
	count := func(text string) int { return strings.Count(log.String(), text) }
	if count("cause=a") != 2 || count("cause=b") != 1 || count("event=link state=up") != 1 {
		t.Error(log)
	}
}
