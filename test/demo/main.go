// Demo takes the real daemon through an outage and a crash, between a simulated production line
// and a stand-in for Kafka, and then counts what arrived.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"
)

func main() {
	keep := flag.Bool("keep", false, "stay up afterwards, for your own messages")
	step := flag.Duration("step", time.Second, "time between lines of progress")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Stdin, os.Stdout, *step, *keep)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, in io.Reader, out io.Writer, step time.Duration, keep bool) error {
	fmt.Fprintln(out, "Building Sluice...")
	plant := new(plant)
	defer plant.close()
	if err := plant.start(step); err != nil {
		return err
	}

	if err := (&story{plant: plant, out: out, step: step}).tell(ctx); err != nil {
		return err
	}
	if !keep {
		fmt.Fprintln(out, "\nTo publish your own messages: make demo ARGS=-keep")
		return nil
	}
	return stayUp(ctx, plant, in, out)
}
