package opcua

import (
	"errors"
	"log/slog"
	"time"

	"github.com/sluice-mq/sluice/adapters/internal/link"
	"github.com/sluice-mq/sluice/adapters/opcua/internal/channel"
	"github.com/sluice-mq/sluice/adapters/opcua/internal/wire"
	"github.com/sluice-mq/sluice/adapters/source"
)

// loginPauses follow the first, the second and each later refusal of a password. A directory commonly
// locks an account at five wrong ones, and forgets them once there has been none for up to 30 minutes.
var loginPauses = [...]time.Duration{time.Minute, 10 * time.Minute, 35 * time.Minute}

// steadyAfter is how long a session must last for the back-off to start anew.
const steadyAfter = 10 * time.Second

// Options define a source.
type Options struct {
	Connection
	// Points are in the order of the source.Source's.
	Points []Point
	// Interval is how often the server samples each Point.
	Interval time.Duration
	// QueueSize is how many values the server is asked to keep for each. Zero leaves it to the Interval.
	QueueSize int
	// TimeScale divides the delays between tries, for tests.
	TimeScale time.Duration
}

// A Point is a variable of the server.
type Point struct {
	Name string
	Node Node
}

// Start subscribes in the background, and again after each failure, until stop returns.
func Start(o Options, to *source.Source) (stop func()) {
	r := &runner{options: o, to: to, link: link.New(link.Options{Log: slog.New(slog.DiscardHandler), TimeScale: o.TimeScale})}
	r.link.Go(r.run)
	return r.link.Close
}

// A runner makes one session after another.
type runner struct {
	options Options
	to      *source.Source
	link    *link.Link
	// wrongPasswords counts those since the last login.
	wrongPasswords int
}

func (r *runner) run() {
	for {
		err := r.session()
		if r.link.Stopping().Err() != nil {
			return
		}
		r.link.Sleep(r.delayAfter(err))
	}
}

func (r *runner) session() error {
	ctx := r.link.Stopping()
	s, err := Connect(ctx, r.options.Connection)
	if err != nil {
		r.fail(err)
		return err
	}
	r.wrongPasswords = 0
	began := time.Now()
	err = newSubscriber(s, r.options, r.to, r.link.Scaled(firstRetry)).run(ctx)
	r.fail(explain(err)) // before the wait for the session's end
	s.closeAfter(err)
	if time.Since(began) > steadyAfter {
		r.link.ResetBackoff()
	}
	// What the server sent it will most likely send again, and each round costs a bad reading for each point.
	if errors.Is(err, wire.ErrMalformed) || errors.Is(err, channel.ErrTooLarge) || errors.As(err, new(*StatusError)) {
		return refused(err)
	}
	return err
}

func (r *runner) fail(err error) {
	if r.link.Stopping().Err() == nil {
		r.to.Fail(err.Error())
	}
}

func (r *runner) delayAfter(err error) time.Duration {
	if !errors.Is(err, errWrongPassword) {
		return r.link.NextDelay(err)
	}
	r.wrongPasswords++
	return r.link.Scaled(loginPauses[min(r.wrongPasswords, len(loginPauses))-1])
}
