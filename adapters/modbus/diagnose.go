package modbus

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sluice-mq/sluice/adapters/source"
)

const (
	// diagnoseFor caps the time in which doctor reads Points.
	diagnoseFor = 30 * time.Second
	// maxListed caps the bad Points that it lists.
	maxListed = 5
)

// Diagnose opens a source's line and reads each Point once, taking turns with the sources that are running.
func Diagnose(ctx context.Context, o Options, nameOf func(point int) string) []source.Step {
	c := NewClient(o.Endpoint, o.Unit, o.Timeout)
	defer c.Close()
	return diagnose(ctx, c, o, nameOf)
}

func diagnose(ctx context.Context, c *Client, o Options, nameOf func(point int) string) []source.Step {
	e := o.Endpoint
	line := source.Step{Name: "tcp", Subject: e.Address, Outcome: source.Passed, Detail: "connected"}
	if e.Scheme == RTU {
		line.Name, line.Detail = "serial", fmt.Sprintf("open at %d baud, parity %s, stop bits %d", e.Baud, e.Parity, e.StopBits)
	}
	if err := c.Connect(ctx); err != nil {
		return []source.Step{failed(line, err.Error())}
	}

	ctx, cancel := context.WithTimeout(ctx, max(diagnoseFor, 4*o.Timeout))
	defer cancel()
	began := time.Now()
	readings, err := readOnce(ctx, c, o)
	took := time.Since(began)
	unit := source.Step{Name: "unit", Subject: fmt.Sprint(o.Unit), Outcome: source.Passed, Detail: "answers"}
	isCutShort := errors.Is(err, context.DeadlineExceeded) && slices.ContainsFunc(readings, func(r source.Reading) bool { return r.Quality != "" })
	if err != nil && !isCutShort {
		return []source.Step{line, failed(unit, err.Error())}
	}

	steps := []source.Step{line, unit}
	values, bad := 0, 0
	for i, r := range readings {
		if r.Quality == source.Bad {
			bad++
		} else if r.Quality != "" {
			values++
		}
		if r.Quality == source.Bad && bad <= maxListed {
			steps = append(steps, failed(source.Step{Name: "point", Subject: nameOf(i)}, r.Reason))
		}
	}
	all := source.Step{Name: "points", Outcome: source.Passed, Detail: fmt.Sprintf("%d of %d read in %v", values, len(readings), took.Round(time.Millisecond))}
	switch {
	case bad > 0:
		all.Outcome, all.Remedy = source.Failed, "correct or remove those that failed"
	case isCutShort:
		all.Outcome, all.Remedy = source.Warning, "there was no time for the others; sluice status shows any that are bad"
	}
	return append(steps, all)
}

// failed takes text that has a cause and, after a semicolon, a remedy.
func failed(s source.Step, text string) source.Step {
	s.Outcome = source.Failed
	s.Detail, s.Remedy, _ = strings.Cut(text, "; ")
	return s
}
