package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sluice-mq/sluice/daemon"
	"github.com/sluice-mq/sluice/daemon/admin"
	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/route"
)

type routesCommand struct {
	List routesListCommand `cmd:"" default:"withargs" help:"List routes with their counts."`
	Try  routeTryCommand   `cmd:"" help:"Show what sample messages become at each stage. It needs no daemon, and sends nothing."`
}

type routesListCommand struct{ liveFlags }

func (c routesListCommand) Run(ctx context.Context, p Process) error {
	return get(ctx, p, c.liveFlags, daemon.RoutesPath, nil, printRoutes)
}

func printRoutes(p Process, routes []daemon.RouteStatus) {
	printTable(p, "ROUTE\tRECEIVED\tSENT\tDROPPED\tDEAD\tBACKLOG\tOPEN SETS\tSTATE\tEVICTED", routes, func(r daemon.RouteStatus) []any {
		return []any{r.Name, r.Received, r.Sent, r.Dropped, r.DeadLetters, r.Backlog, r.OpenSets, size(r.StateBytes), r.Evicted}
	})
	for _, r := range routes {
		if r.Error != "" {
			p.printf("%s is held up: %s\n", r.Name, plain(r.Error))
		}
		if r.LastFailure != "" {
			p.printf("%s has dead letters in %s; the last failed at %s\n", r.Name, r.DeadLettersIn, plain(r.LastFailure))
		}
	}
}

type routeTryCommand struct {
	configFlag
	Name    string    `arg:"" help:"The route."`
	Samples []string  `arg:"" name:"topic-and-payload" help:"A Topic and a payload. Give more pairs to try a stage that remembers."`
	Key     *string   `help:"The samples' key."`
	Tag     []string  `sep:"none" help:"A tag. It may be given again."`
	Header  []string  `short:"H" sep:"none" placeholder:"NAME=VALUE" help:"A header. It may be given again."`
	Row     *string   `placeholder:"PAYLOAD" help:"The row that enrich finds. Without it there is none."`
	Answer  *string   `placeholder:"PAYLOAD" help:"The answer that rpc gets. Without it none comes."`
	At      time.Time `placeholder:"TIME" help:"When the samples arrive, as in 2026-07-01T10:00:00Z. Without it, now."`
	JSON    bool      `help:"Print JSON."`
}

// A triedStep is a [route.Step] in JSON.
type triedStep struct {
	Sample  int            `json:"sample"`
	Stage   string         `json:"stage"`
	Outcome string         `json:"outcome"`
	Reason  string         `json:"reason,omitempty"`
	Message *admin.Message `json:"message,omitempty"`
}

func (c routeTryCommand) Run(ctx context.Context, p Process) error {
	config, err := c.load()
	if err != nil {
		return err
	}
	routes := config.RouteOptions()
	i := slices.IndexFunc(routes, func(o route.Options) bool { return o.Name == c.Name })
	if i < 0 {
		return fmt.Errorf("the config has no route %q; give the NAME of a [routes.NAME], and the file with --config", c.Name)
	}
	samples, err := c.samples()
	if err != nil {
		return err
	}
	for _, m := range samples {
		if err := config.Limits.Topic().Check(m.Topic); err != nil {
			return fmt.Errorf("%q: %w", m.Topic, err)
		}
	}
	steps, err := route.DryRun{Row: bytesOf(c.Row), Answer: bytesOf(c.Answer)}.Run(ctx, routes[i], config.Limits.Topic(), samples)
	if err != nil {
		return err
	} else if !c.JSON {
		printSteps(p, routes[i], samples, steps)
		return nil
	}
	var shown []triedStep
	for _, s := range steps {
		shown = append(shown, triedStep{s.Sample, s.Stage, s.Outcome, s.Reason, nil})
		if s.Message != nil {
			shown[len(shown)-1].Message = new(admin.Show(s.Message, 0))
		}
	}
	return p.printJSON(shown)
}

func bytesOf(text *string) []byte {
	if text == nil {
		return nil
	}
	return append([]byte{}, *text...)
}

func (c routeTryCommand) samples() (all []*router.Message, err error) {
	if len(c.Samples)%2 != 0 {
		return nil, errors.New("a Topic has no payload; give them in pairs, with each payload in 'quotes'")
	}
	if c.At.IsZero() {
		c.At = time.Now()
	}
	for pair := range slices.Chunk(c.Samples, 2) {
		m := &router.Message{Topic: pair[0], Payload: []byte(pair[1]), Key: bytesOf(c.Key), Tags: slices.Clone(c.Tag), Arrived: c.At.UnixMicro()}
		for _, header := range c.Header {
			name, value, ok := strings.Cut(header, "=")
			if !ok {
				return nil, fmt.Errorf("the header %q has no =; write NAME=VALUE", header)
			}
			m.AddHeader(name, value)
		}
		all = append(all, m)
	}
	return all, nil
}

func printSteps(p Process, o route.Options, samples []*router.Message, steps []route.Step) {
	sample, last := -1, ""
	for _, s := range steps {
		if s.Sample != sample {
			heading := "when the window ends"
			if sample = s.Sample; sample > 0 {
				heading = describeMessage(samples[sample-1])
			}
			p.printf("%s\n", heading)
			last = heading
		}
		outcome := s.Outcome
		switch {
		case s.Reason != "":
			outcome += ": " + plain(s.Reason)
		case s.Message != nil && s.Stage == "to":
			outcome = targetOf(o) + describeMessage(s.Message)
		case s.Message != nil && describeMessage(s.Message) != last:
			outcome = describeMessage(s.Message)
			last = outcome
		}
		p.printf("  %-12s %s\n", s.Stage, outcome)
	}
}

func targetOf(o route.Options) (text string) {
	if o.ToNamespace != o.Namespace {
		text = "namespace " + o.ToNamespace + ": "
	}
	if o.ToStream != "" {
		return text + "stream " + o.ToStream + ": "
	} else if o.ToQueue != "" {
		return text + "queue " + o.ToQueue + ": "
	}
	return text
}

func describeMessage(m *router.Message) string {
	words := []string{plain(m.Topic), plain(string(m.Payload))}
	if m.Key != nil {
		words = append(words, "key="+plain(string(m.Key)))
	}
	for _, tag := range m.Tags {
		words = append(words, "tag="+plain(tag))
	}
	for _, h := range m.Headers {
		words = append(words, plain(h.Name)+":"+plain(h.Value))
	}
	return strings.Join(words, " ")
}
