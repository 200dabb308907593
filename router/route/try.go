package route

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/clock"
	"github.com/sluice-mq/sluice/router/topic"
)

// A DryRun runs samples through a Route's stages. It stores and sends nothing.
type DryRun struct {
	// Row stands for any row of a Table, and Answer for any responder's. Either is nil for none.
	Row, Answer []byte
}

// A Step is what one stage made of one Message.
type Step struct {
	// Sample counts from 1, and is 0 for what happens when the windows end.
	Sample int
	Stage  string
	// Outcome is "passed", "dropped", "held" or "dead letter". Reason may say why.
	Outcome, Reason string
	// Message is nil unless it passed.
	Message *router.Message
}

// Run takes the samples as arriving at one instant, and then ends every window.
func (t DryRun) Run(ctx context.Context, o Options, limits topic.Limits, samples []*router.Message) (steps []Step, err error) {
	p, err := newPipeline(&o, limits, t)
	if err != nil {
		return nil, err
	}
	var sample int
	p.watch = func(title string, it *item, verdict error) {
		s := Step{Sample: sample, Stage: title}
		switch {
		case errors.Is(verdict, errTaken):
			return
		case verdict == nil:
			s.Outcome, s.Message = "passed", new(it.Message)
		case errors.Is(verdict, errHeld):
			s.Outcome = "held"
		case errors.Is(verdict, errDropped):
			s.Outcome = "dropped"
			_, s.Reason, _ = strings.Cut(verdict.Error(), ": ")
		default:
			s.Outcome, s.Reason = "dead letter", verdict.Error()
		}
		steps = append(steps, s)
	}
	var y output
	releaseAll := func() (err error) {
		for more := true; more && err == nil; {
			more, err = p.release(ctx, &y)
		}
		return err
	}
	for _, m := range samples {
		sample++
		if len(o.From) > 0 && !slices.ContainsFunc(o.From, func(f string) bool { return topic.Match(f, m.Topic) }) {
			steps = append(steps, Step{sample, "from", "dropped", "its Topic matches none of " + strings.Join(o.From, ", "), nil})
		} else if err := cmp.Or(p.run(ctx, 0, []*item{newItem(m, 0)}, &y), releaseAll()); err != nil {
			return nil, err
		}
	}
	sample = 0
	for more := true; more && err == nil; {
		more, err = p.expire(ctx, never/2, &y) // with room for a skew
		err = cmp.Or(err, releaseAll())
	}
	return steps, err
}

func given(payload []byte) (*router.Message, error) {
	if payload == nil {
		return nil, nil
	}
	return &router.Message{Payload: payload}, nil
}

func (DryRun) settings() []clock.Era { return nil }

func (t DryRun) row(context.Context, string, string) (*router.Message, error) { return given(t.Row) }

func (t DryRun) call(context.Context, *RPC, router.Message) (*router.Message, error) {
	return given(t.Answer)
}
