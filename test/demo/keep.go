package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"path/filepath"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice-mq/sluice/test/rig/kafka"
	"github.com/sluice-mq/sluice/test/rig/load"
)

// stayUp prints the user's own messages as they reach Kafka, and lets Enter cut and restore the link.
func stayUp(ctx context.Context, p *plant, in io.Reader, out io.Writer) error {
	consumer, err := kgo.NewClient(kgo.SeedBrokers(p.link.Addr()), kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	if err != nil {
		return err
	}
	defer consumer.Close()

	host, port, _ := net.SplitHostPort(p.gateway.Addr)
	fmt.Fprintf(out, `
Still running, with MQTT at %s and Kafka at %s. In another terminal:
  mosquitto_pub -h %s -p %s -q 1 -t factory/hello -m 'first message'
  %s status --config %s
The oven stays off, which status shows as a problem.
What you publish under factory/ shows here once it is in Kafka.
Enter cuts or restores the link. Ctrl-C ends the demo and removes its files.
`, p.gateway.Addr, p.link.Addr(), host, port, filepath.Join(p.dir, "sluice"), p.gateway.Config)

	// A read from a terminal cannot be interrupted, so this ends with its input or the program.
	go toggleLink(p, in, out)

	for ctx.Err() == nil {
		// Fetches fail while the link is cut, and the client retries them.
		for record := range consumer.PollFetches(ctx).RecordsAll() {
			if _, _, simulated := load.Identify(record.Value); !simulated {
				fmt.Fprintf(out, "in Kafka: %q %.200q (%s)\n", kafka.Header(record, "sluice-topic"), record.Value, kafka.Header(record, "sluice-id"))
			}
		}
	}
	return nil
}

func toggleLink(p *plant, in io.Reader, out io.Writer) {
	for lines, up := bufio.NewScanner(in), true; lines.Scan(); up = !up {
		if up {
			p.link.Cut()
			fmt.Fprintln(out, "The link is cut.")
		} else {
			p.link.Restore()
			fmt.Fprintln(out, "The link is up.")
		}
	}
}
