package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice-mq/sluice/test/rig/kafka"
	"github.com/sluice-mq/sluice/test/rig/load"
	"github.com/sluice-mq/sluice/test/rig/sluice"
	"github.com/sluice-mq/sluice/test/rig/wait"
)

const (
	machines     = 20
	stepsInScene = 3
	// Each machine publishes about 50 times a step, so the story has one shape at any pace.
	messagesInStep = 50
	// The restored line carries a few times what the machines send, slow enough to watch it drain.
	lineBytesInStep = 1 << 20
	messagesInBlock = 200
)

// A story is the demo's script, with one line of progress at each step.
type story struct {
	*plant
	out  io.Writer
	step time.Duration

	fleet *load.Fleet
	line  *load.Run
	// pollsAtKill counts the oven's answers to the daemon that was killed, and pollsOnFlash those that it had surely stored.
	pollsAtKill, pollsOnFlash int
}

func (s *story) tell(ctx context.Context) error {
	s.fleet = load.NewFleet("factory/press", machines)
	fmt.Fprintf(s.out, "%d machines publish over MQTT at QoS 1. Sluice stores each message and forwards it to a stand-in for Kafka.\n", machines)
	fmt.Fprintln(s.out, "An oven speaks only Modbus. Sluice polls it, and forwards its readings and their aggregates for each second.")
	fmt.Fprintf(s.out, "\n%14s %11s %6s %9s\n", "acknowledged", "oven polls", "link", "backlog")
	if err := s.startLine(); err != nil {
		return err
	}
	defer func() { _ = s.line.Stop() }() // by then the outcome has been reported

	is := func(state string) func(sluice.Status) bool {
		return func(status sluice.Status) bool { return status.Uplinks[0].State == state }
	}
	caughtUp := func(status sluice.Status) bool {
		return is("up")(status) && status.Backlog() < machines*messagesInStep/2
	}

	if err := s.scene(ctx, "The link is up.", is("up")); err != nil {
		return err
	}
	s.link.Cut()
	pollsAtCut, ackedAtCut := s.oven.Reads(cycleRegister), s.fleet.Acked()
	if err := s.scene(ctx, "The link is cut. The machines notice nothing, and the backlog grows on disk.", is("down")); err != nil {
		return err
	}
	if s.fleet.Acked() > ackedAtCut+machines { // so a later message is on flash
		s.pollsOnFlash = pollsAtCut - 1
	}
	if err := s.crash(); err != nil {
		return err
	}
	if err := s.scene(ctx, "The daemon is killed (SIGKILL) and started again.", is("down")); err != nil {
		return err
	}
	s.link.Throttle(int(lineBytesInStep / s.step.Seconds()))
	s.link.Restore()
	if err := s.scene(ctx, "The link is back, and the backlog drains.", caughtUp); err != nil {
		return err
	}
	s.link.Throttle(0)
	if err := s.count(); err != nil {
		return err
	}
	return s.countOven()
}

func (s *story) startLine() error {
	line, err := s.fleet.Start(s.gateway.Addr, load.Options{Pause: s.step / messagesInStep})
	if err == nil {
		s.line = line
	}
	return err
}

func (s *story) crash() error {
	s.gateway.Kill()
	s.oven.HangUp()
	s.pollsAtKill = s.oven.Reads(cycleRegister)
	if err := errors.Join(s.line.Stop(), s.gateway.Start()); err != nil {
		return err
	}
	return s.startLine()
}

// scene shows progress for a few steps, and then until over holds.
func (s *story) scene(ctx context.Context, title string, over func(sluice.Status) bool) error {
	fmt.Fprintln(s.out, title)
	ctx, cancel := context.WithTimeout(ctx, wait.Timeout)
	defer cancel()
	for step := 1; ; step++ {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(s.step):
		}
		status, err := s.show()
		if err != nil || step >= stepsInScene && over(status) {
			return err
		}
	}
}

func (s *story) show() (sluice.Status, error) {
	status, err := s.gateway.Status()
	if err != nil {
		return status, errors.Join(err, s.gateway.Alive())
	}
	bar := strings.Repeat("#", min(status.Backlog()/messagesInBlock, 48))
	fmt.Fprintf(s.out, "%14d %11d %6s %9d %s\n", s.fleet.Acked(), s.oven.Reads(cycleRegister), status.Uplinks[0].State, status.Backlog(), bar)
	return status, nil
}

func (s *story) count() error {
	fmt.Fprintln(s.out, "The line stops, and the oven is switched off.")
	s.oven.Close()
	if err := errors.Join(s.line.Finish(), s.gateway.AwaitDrained()); err != nil {
		return err
	}
	if _, err := s.show(); err != nil {
		return err
	}
	tally := s.fleet.Tally()
	if err := kafka.Read(s.link.Addr(), topic, func(record *kgo.Record) { tally.Add(record.Value) }); err != nil {
		return err
	}
	counts := tally.Counts()
	fmt.Fprintf(s.out, "\nRead back from Kafka:\n  acknowledged %7d\n  delivered    %7d\n  lost         %7d\n  duplicated   %7d\n",
		counts.Acked, counts.Delivered, counts.Lost, counts.Duplicated)
	if extra := counts.Delivered - counts.Acked; extra > 0 {
		fmt.Fprintf(s.out, "(Stored just as the daemon was killed, too late for an acknowledgement: %d.)\n", extra)
	}
	return counts.ExactlyOnce()
}
