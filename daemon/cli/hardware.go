package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"text/tabwriter"
	"time"

	"github.com/sluice-mq/sluice/hw"
	"github.com/sluice-mq/sluice/wal/worker"
)

const blinkEvery = 500 * time.Millisecond

type hardwareCommands struct {
	List  listHardwareCommand `cmd:"" default:"withargs" help:"List GPIO lines, kernel LEDs and sensors. Plain \"sluice hw\" does this."`
	Watch watchLineCommand    `cmd:"" help:"Print an input's state, and each change."`
	Blink blinkLineCommand    `cmd:"" help:"Switch an LED or an output on and off, once a second."`
}

type listHardwareCommand struct {
	JSON bool `help:"Print JSON."`
}

func (c listHardwareCommand) Run(p Process, b hw.Board) error {
	lines, trouble := b.Lines()
	if trouble != nil {
		p.errorf("warning: %v\n", trouble)
	}
	leds, temperatures, chips := b.LEDs(), b.Temperatures(), b.EMMCs()
	if c.JSON {
		return p.printJSON(map[string]any{
			"lines": append([]hw.Line{}, lines...), "leds": append([]hw.LED{}, leds...),
			"temperatures": append([]hw.Temperature{}, temperatures...), "emmc": append([]hw.EMMC{}, chips...),
		})
	}
	w := tabwriter.NewWriter(p.Stdout, 0, 0, 2, ' ', 0)
	p.Stdout = w
	cell := func(s string) string { return cmp.Or(plain(s), "-") }
	heading := func(rows int, columns, none string) {
		if rows == 0 {
			columns = none
		}
		p.printf("%s\n", columns)
	}
	heading(len(lines), "LINE\tNAME\tCHIP LABEL\tUSED BY", "No GPIO lines.")
	for _, l := range lines {
		p.printf("%s\t%s\t%s\t%s\n", cell(l.Address()), cell(l.Name), cell(l.Label), cell(l.UsedBy))
	}
	heading(len(leds), "\nLED\tTRIGGER", "\nNo kernel LEDs.")
	for _, l := range leds {
		p.printf("%s\t%s\n", cell(l.Name), cell(l.Trigger))
	}
	heading(len(temperatures)+len(chips), "\nSENSOR\tREADING", "\nNo sensors.")
	for _, t := range temperatures {
		p.printf("%s\t%.1f C\n", t.Sensor, t.Celsius)
	}
	for _, e := range chips {
		p.printf("%s\tup to %d%% of its life used, reserve %s\n", e.Device, e.LifeUsedPercent, e.Reserve)
	}
	return w.Flush()
}

type lineFlags struct {
	Line      string `arg:"" help:"A name or CHIP:OFFSET from the list."`
	ActiveLow bool   `help:"Take a low level for on."`
}

type watchLineCommand struct {
	lineFlags
	Pull     string        `enum:"keep,up,down" default:"keep" help:"The line's bias: keep, up or down."`
	Debounce time.Duration `default:"20ms" help:"How long a level must hold."`
	For      time.Duration `help:"Stop after this long, instead of at Ctrl-C."`
}

func (c watchLineCommand) Run(ctx context.Context, p Process, b hw.Board) error {
	in, err := b.Input(c.Line, hw.InputOptions{ActiveLow: c.ActiveLow, Pull: c.Pull, Debounce: c.Debounce})
	if err != nil {
		return err
	}
	defer in.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if c.For > 0 {
		defer time.AfterFunc(c.For, cancel).Stop()
	}
	var gone error
	err = in.Watch(ctx, func(on bool) {
		if gone = p.printState(on); gone != nil {
			cancel()
		}
	})
	return cmp.Or(err, gone)
}

type blinkLineCommand struct {
	lineFlags
	For time.Duration `default:"5s" help:"Stop after this long; 0 waits for Ctrl-C."`
}

func (c blinkLineCommand) Run(ctx context.Context, p Process, b hw.Board) (err error) {
	before := b.LEDs()
	out, err := b.Output(c.Line, c.ActiveLow, false)
	if err != nil {
		return err
	}
	defer func() {
		err = errors.Join(err, out.Close())
		for _, led := range before {
			if led.Name == c.Line {
				err = errors.Join(err, led.Restore())
			}
		}
	}()
	for on, left := true, c.For; left > 0 || c.For <= 0; on, left = !on, left-blinkEvery {
		if err := cmp.Or(out.Set(on), p.printState(on)); err != nil {
			return err
		}
		wait := blinkEvery
		if c.For > 0 {
			wait = min(wait, left)
		}
		if !worker.Sleep(ctx, wait) {
			return nil
		}
	}
	return nil
}

func (p Process) printState(on bool) error {
	state := "off"
	if on {
		state = "on"
	}
	_, err := fmt.Fprintln(p.Stdout, time.Now().Format("15:04:05.000"), state)
	return err
}
