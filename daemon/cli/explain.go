package cli

import (
	"cmp"
	"context"
	"strings"

	"github.com/sluice-mq/sluice/daemon"
)

type explainCommand struct {
	liveFlags
	daemon.Question
}

func (c explainCommand) Run(ctx context.Context, p Process) error {
	return get(ctx, p, c.liveFlags, daemon.ExplainPath, c.Question, c.print)
}

func (c explainCommand) print(p Process, e daemon.Explanation) {
	p.printf("%s, in the namespace %s\n", plain(c.Topic), e.Namespace)
	if len(e.Destinations) == 0 {
		p.printf("  is stored in no Stream, Queue or Table; only subscribers get it\n")
	}
	for _, d := range e.Destinations {
		p.printf("  -> %s %s, by the filter %s\n", d.Kind, d.Name, plain(d.Filter))
		for _, o := range d.Onward {
			p.printf("       -> %s %s, as %s\n", o.Kind, o.Name, plain(o.Topic))
		}
	}
	who := plain(cmp.Or(c.Account, "an anonymous client"))
	if e.Listener != "" {
		who += ", through the listener " + e.Listener + ","
	}
	if e.Refusal == "" {
		p.printf("%s may send it\n", who)
	} else {
		p.printf("%s may not send it: %s\n", who, e.Refusal)
	}
	if e.MayRead {
		p.printf("%s may read it\n", who)
	} else {
		p.printf("%s may not read it\n", who)
	}
	if strings.Contains(c.Topic, ".") && !strings.Contains(c.Topic, "/") {
		p.printf("as a Kafka topic or an AMQP routing key this is the Topic %s, so ask about that\n", plain(strings.ReplaceAll(c.Topic, ".", "/")))
	}
}
