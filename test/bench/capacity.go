package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/sync/errgroup"

	"github.com/sluice-mq/sluice/test/rig/load"
	"github.com/sluice-mq/sluice/test/rig/loopback"
	"github.com/sluice-mq/sluice/test/rig/readings"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

const (
	// smallStream is the least max_size, which a lone sender fills in a minute or two.
	smallStream = 4 * mib
	largeStream = 32 * mib
	// slowFillTime is how long readings come at 50 a second.
	slowFillTime = 4 * time.Minute
	// fillsAtOnce is how many Streams are filled at full speed at the same time. A lone sender mostly waits for the disk.
	fillsAtOnce = 3
)

// A payloadKind is what a Stream is filled with.
type payloadKind struct {
	name     string
	readings readings.Kind // or 0, and then size counts
	size     int
}

var payloadKinds = []payloadKind{
	{name: "readings of one value", readings: readings.One},
	{name: "readings of eight values", readings: readings.Eight},
	{name: "200 random bytes", size: 200},
	{name: "8 KiB of random bytes", size: 8 << 10},
}

func (p payloadKind) fleet(clients int) *load.Fleet {
	if p.readings == 0 {
		return load.NewRandomFleet("factory", clients)
	}
	return load.NewPlant(p.readings, clients)
}

// A fill is one way of filling a Stream, and the records that this build and the last release then hold.
type fill struct {
	payloadKind
	engine  string
	maxSize int64
	shape   shape
	// basis is set if the readings come at 50 a second. That would take hours, so the figure is extrapolated from this other fill.
	basis *fill

	held [2]float64
}

func (f *fill) arrival() string {
	if f.basis != nil {
		return "50 a second"
	}
	return f.shape.String()
}

func (f *fill) String() string { return fmt.Sprintf("%s at %s on %s", f.name, f.arrival(), f.engine) }

// measureCapacity counts the records that a Stream takes before it refuses one, beside the last release. It runs once.
func measureCapacity(ctx context.Context, b *bench) error {
	binaries := []string{b.binary}
	if b.comparison == nil {
		released, err := sluice.BuildReleased(b.dir)
		if err != nil {
			return err
		}
		binaries = append(binaries, released)
	}
	var fills []*fill
	for _, engine := range []string{"wal", "file"} {
		for _, kind := range payloadKinds {
			fast := &fill{payloadKind: kind, engine: engine, maxSize: max(smallStream, scaled(b, int64(largeStream))), shape: pipelined}
			fills = append(fills, fast)
			if b.scale >= 1 { // its Stream cannot be scaled down
				fills = append(fills, &fill{payloadKind: kind, engine: engine, maxSize: smallStream, shape: lone})
			}
			if kind.readings != 0 {
				fills = append(fills, &fill{payloadKind: kind, engine: engine, maxSize: fast.maxSize, basis: fast})
			}
		}
	}
	if err := runFills(ctx, b, fills, binaries); err != nil {
		return err
	}
	reportCapacity(b, fills)
	return nil
}

func runFills(ctx context.Context, b *bench, fills []*fill, binaries []string) error {
	group, ctx := errgroup.WithContext(ctx)
	turns := make(chan struct{}, fillsAtOnce)
	for build, binary := range binaries {
		b := *b
		b.binary = binary
		for _, f := range fills {
			group.Go(func() (err error) {
				if f.basis != nil {
					f.held[build], err = f.shareAtSlowRate(ctx, &b)
				} else {
					turns <- struct{}{}
					f.held[build], err = f.untilRefused(ctx, &b)
					<-turns
				}
				return named(fmt.Sprintf("%v, with %s", f, binary), err)
			})
		}
	}
	if err := group.Wait(); err != nil {
		return err
	}
	for _, f := range fills {
		if f.basis != nil {
			f.held = [2]float64{f.held[0] * f.basis.held[0], f.held[1] * f.basis.held[1]}
		}
	}
	return nil
}

func reportCapacity(b *bench, fills []*fill) {
	table := [][]string{{"Payloads", "Arriving at", "Engine", "max_size", "Records held", "By " + sluice.Released, "Times as many", "Bytes of max_size a record"}}
	for _, f := range fills {
		b.higher("Records held: "+f.String(), f.held[0])
		table = append(table, []string{
			f.name, f.arrival(), f.engine, humanize.IBytes(uint64(f.maxSize)), fmt.Sprintf("%.0f", f.held[0]), fmt.Sprintf("%.0f", f.held[1]),
			fmt.Sprintf("%.2f", f.held[0]/f.held[1]), fmt.Sprintf("%.1f", float64(f.maxSize)/f.held[0]),
		})
	}
	fmt.Fprintln(output, "\nThe figures at 50 a second are extrapolated.")
	printTable(table)
	for _, f := range fills {
		if f.readings != 0 {
			wantAtLeast(fmt.Sprintf("the number of %v, over the release's,", f), f.held[0]/f.held[1], 4)
		} else {
			wantAtMost(fmt.Sprintf("the space for %v, over the release's,", f), f.held[1]/f.held[0], 1.05)
		}
	}
}

// withStream calls use with a gateway whose uplink is down, so that its Stream keeps every record. Then it reads the Stream back.
func (f *fill) withStream(ctx context.Context, b *bench, fleet *load.Fleet, use func(cardGateway) error) error {
	nowhere, err := loopback.Addr()
	if err := errors.Join(err, context.Cause(ctx)); err != nil {
		return err
	}
	config := fmt.Sprintf("[streams.telemetry]\nfilters = ['factory/#']\nengine = %q\nmax_size = '%dKiB'\n"+
		"[uplinks.cloud]\nbrokers = [%q]\nforward = [{ stream = 'telemetry' }]\n", f.engine, f.maxSize/1024, nowhere)
	return b.onCard(sluice.Options{TOML: config}, func(g cardGateway) error {
		if err := use(g); err != nil {
			return err
		}
		return g.checkStream("telemetry", fleet)
	})
}

func (f *fill) untilRefused(ctx context.Context, b *bench) (float64, error) {
	fleet := f.fleet(f.shape.clients)
	err := f.withStream(ctx, b, fleet, func(g cardGateway) error {
		return runToEnd(ctx, fleet, g.Addr, load.Options{InFlight: f.shape.inFlight, Size: f.size, V5: true, UntilRefused: true}, nil)
	})
	return float64(fleet.Acked()), err
}

// shareAtSlowRate gives the bytes of some readings that came at the basis's speed, over those of as many that came at 50 a second.
func (f *fill) shareAtSlowRate(ctx context.Context, b *bench) (float64, error) {
	each := max(1, int(scaled(b, slowFillTime)/time.Second))
	slow, err := f.bytesForEach(ctx, b, readings.Devices, load.Options{Each: each, Every: time.Second, RandomPhases: true})
	if err != nil {
		return 0, err
	}
	fast, err := f.bytesForEach(ctx, b, f.basis.shape.clients, f.basis.shape.options(each*readings.Devices))
	return fast / slow, err
}

// bytesForEach publishes, and gives the bytes that a record then takes. A clean stop first moves all records into segments.
func (f *fill) bytesForEach(ctx context.Context, b *bench, clients int, options load.Options) (each float64, err error) {
	fleet := f.fleet(clients)
	options.V5 = true
	err = f.withStream(ctx, b, fleet, func(g cardGateway) error {
		if err := runToEnd(ctx, fleet, g.Addr, options, nil); err != nil {
			return err
		}
		if err := g.Stop(); err != nil {
			return err
		}
		used, err := usedBytes(g.DataDir, "telemetry")
		each = float64(used) / float64(fleet.Acked())
		return err
	})
	return each, err
}

// usedBytes sums a Stream's files without the zeros at their ends. Status counts those too, in steps that would swamp so few records.
func usedBytes(dataDir, stream string) (used int, err error) {
	err = filepath.WalkDir(dataDir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() || !strings.Contains(path, "/streams/"+stream+"/") {
			return err
		}
		data, err := os.ReadFile(path)
		used += len(bytes.TrimRight(data, "\x00"))
		return err
	})
	if err == nil && used == 0 {
		err = fmt.Errorf("%s has no file of the Stream %s", dataDir, stream)
	}
	return used, err
}
