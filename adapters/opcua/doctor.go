package opcua

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/gopcua/opcua/ua"

	"github.com/sluice-mq/sluice/adapters/opcua/internal/wire"
	"github.com/sluice-mq/sluice/adapters/source"
)

const (
	// maxListed caps the bad points that get a Step of their own.
	maxListed = 10
	// shortQueue is too little to outlast a restart of the network, or a busy moment of the gateway.
	shortQueue = 3 * time.Second
)

// Diagnose connects as the source does, reads each point, and tries a subscription.
func Diagnose(ctx context.Context, o Options) []source.Step {
	var d diagnosis
	s, err := connect(ctx, o.Connection, d.pass)
	if err != nil {
		d.fail("connect", err)
		d.steps[len(d.steps)-1].Subject = o.URL
		return d.steps
	}
	good, err := d.readPoints(ctx, s, o.Points)
	if err != nil {
		d.fail("points", explain(err))
	} else if good != nil {
		if err = d.subscribe(ctx, s, &o, good); err != nil {
			d.fail("subscribe", explain(err))
		}
	}
	s.closeAfter(err)
	return d.steps
}

type diagnosis struct{ steps []source.Step }

func (d *diagnosis) add(name, subject string, outcome source.Outcome, detail, remedy string) {
	d.steps = append(d.steps, source.Step{Name: name, Subject: subject, Outcome: outcome, Detail: detail, Remedy: remedy})
}

func (d *diagnosis) pass(name, detail string) { d.add(name, "", source.Passed, detail, "") }

func (d *diagnosis) fail(name string, err error) {
	cause, remedy, _ := strings.Cut(err.Error(), "; ")
	d.add(name, "", source.Failed, cause, remedy)
}

// readPoints returns one that has a value, if any has.
func (d *diagnosis) readPoints(ctx context.Context, s *Session, points []Point) (good *ua.NodeID, err error) {
	bad := 0
	noteBad := func(name, reason string) {
		bad++
		if bad > maxListed {
			return
		}
		cause, remedy, _ := strings.Cut(reason, "; ")
		switch reason {
		case noNamespace, "BadNodeIdUnknown", "BadNodeIdInvalid", "BadAttributeIdInvalid":
			remedy = "correct its node; sluice opcua browse lists the server's variables"
		case "BadUserAccessDenied", "BadNotReadable":
			remedy = "let this login read it, at the server"
		}
		d.add("point", name, source.Failed, cause, remedy)
	}
	var nodes []*ua.NodeID
	var names []string
	for _, p := range points {
		if node, ok := p.Node.Resolve(s.namespaces); ok {
			nodes, names = append(nodes, node), append(names, p.Name)
		} else {
			noteBad(p.Name, noNamespace)
		}
	}
	err = s.readEach(ctx, nodes, ua.AttributeIDValue, func(i int, r source.Reading) {
		if r.Quality == source.Bad {
			noteBad(names[i], r.Reason)
		} else if good == nil {
			good = nodes[i]
		}
	})
	if err != nil {
		return nil, err
	}
	outcome := source.Passed
	if bad > 0 {
		outcome = source.Failed
	}
	d.add("points", "", outcome, fmt.Sprintf("%d of %d have a value", len(points)-bad, len(points)), "")
	return good, nil
}

func (d *diagnosis) subscribe(ctx context.Context, s *Session, o *Options, node *ua.NodeID) error {
	sub, err := s.subscribe(ctx, o.Interval)
	if err != nil {
		return err
	}
	results, err := s.monitor(ctx, sub, []*ua.MonitoredItemCreateRequest{o.itemRequest(node, 0)})
	if err != nil {
		return err
	}
	granted := results[0]
	if err := wire.ErrorOf(granted.status); err != nil {
		return err
	}
	sampling := max(granted.sampling, o.Interval)
	detail := fmt.Sprintf("the server samples every %s, sends every %s, and queues %d values for each point", sampling, sub.publishing, granted.queueSize)
	switch {
	case sampling > o.Interval:
		d.add("subscribe", "", source.Warning, detail, "that is less often than interval asks; raise interval, or lower the server's limit")
	case granted.queueSize < o.queueSize() && float64(granted.queueSize)*sampling.Seconds() < shortQueue.Seconds():
		d.add("subscribe", "", source.Warning, detail, "a short pause of the gateway can lose values; raise interval, or the server's limit on queues")
	default:
		d.pass("subscribe", detail)
	}
	return nil
}
