// Bench measures Sluice beside other brokers; docs/benchmarks.md gives the method.
// Each section is one file, and is listed in sections.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/sluice-mq/sluice/test/rig/sluice"
)

// payloadBytes is the size of every message, unless a section says otherwise.
const payloadBytes = 200

// endurance takes half an hour, so it runs only when asked for.
const endurance = "endurance"

type section struct {
	name    string
	measure func(context.Context, *bench) error
}

var sections = []section{
	{"throughput", measureThroughput},
	{"latency", measureLatency},
	{"slowdisk", measureSlowDisk},
	{"memory", measureMemory},
	{"scaling", measureScaling},
	{"fanout", measureFanOut},
	{"destinations", measureDestinations},
	{"routes", measureRoutes},
	{"kafka", measureKafka},
	{"sdk", measureSDK},
	{"backlog", measureBacklog},
	{"lookup", measureLookup},
	{"console", measureConsole},
	{"drain", measureDrain},
	{"producer", withKafka(measureProducer)},
	{"farlink", withKafka(measureFarLink)},
	{"drainacks", withKafka(measureDrainAcks)},
	{"failover", measureFailover},
	{"topics", measureTopics},
	{"wear", measureWear},
	{"pacing", withKafka(measurePacing)},
	{"senders", measureSenders},
	{"capacity", measureCapacity},
	{"sources", measureSources},
	{endurance, measureEndurance},
}

// run gives the section a folder of its own, in its copy of the bench.
func (s section) run(ctx context.Context, b bench) error {
	return b.inScratch(func(dir string) error {
		b.dir = dir
		return s.measure(ctx, &b)
	})
}

// bench is what every section works with.
type bench struct {
	dir    string // empty when a section begins, and removed when it ends
	binary string
	chart  string
	rounds int
	scale  float64

	cloud      *distantKafka
	comparison *comparison // nil without -released
}

func main() {
	if len(os.Args) == 4 && os.Args[1] == bareWord {
		exit(serveBare(os.Args[2], os.Args[3]))
	}
	var names []string
	for _, s := range sections {
		names = append(names, s.name)
	}
	b := bench{cloud: &distantKafka{}}
	only := flag.String("only", strings.Replace(strings.Join(names, ","), ","+endurance, "", 1), "the sections to run; also "+endurance)
	parent := flag.String("dir", "/var/tmp", "a folder on the disk to measure, with 3 GiB free; not on tmpfs")
	flag.IntVar(&b.rounds, "rounds", 3, "how often to repeat each measurement")
	flag.Float64Var(&b.scale, "scale", 1, "multiplies every duration, count and backlog; below 1, only a smoke test")
	flag.StringVar(&b.chart, "chart", "", "an SVG file to draw the throughput in")
	released := flag.Bool("released", false, "set Sluice's own figures beside those of the last release, and run no other broker")
	flag.Parse()

	chosen := strings.Split(*only, ",")
	for _, name := range chosen {
		if !slices.Contains(names, name) {
			exit(fmt.Errorf("there is no section %q; choose from %s", name, strings.Join(names, ", ")))
		}
	}
	if b.rounds < 1 || b.scale <= 0 {
		exit(fmt.Errorf("-rounds (%d) and -scale (%g) must be above 0", b.rounds, b.scale))
	}
	if *released {
		if b.chart != "" || slices.Contains(chosen, endurance) {
			exit(fmt.Errorf("-released goes with neither -chart nor the section %s", endurance))
		}
		b.comparison = &comparison{}
	}
	if err := b.run(*parent, chosen); err != nil {
		exit(err)
	}
}

func exit(err error) {
	fmt.Fprintln(os.Stderr, "bench:", err)
	os.Exit(1)
}

func (b *bench) run(parent string, chosen []string) (err error) {
	// Ctrl-C must not leave gigabytes of backlog or a mounted disk behind.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if b.dir, err = os.MkdirTemp(parent, "sluice-bench"); err != nil {
		return err
	}
	defer os.RemoveAll(b.dir)
	if b.binary, err = sluice.Build(b.dir); err != nil {
		return err
	}
	if c := b.comparison; c != nil {
		c.binaries[0] = b.binary
		if c.binaries[1], err = sluice.BuildReleased(b.dir); err != nil {
			return err
		}
	}
	defer b.cloud.close()
	// A gateway reads its program from flash. As the linker leaves it in the page cache, 2 MiB more count as resident.
	if err := evict(b.dir); err != nil {
		return err
	}
	fmt.Printf("%s/%s, %d cores, %s. %d-byte QoS 1 messages. Median (lowest-highest) of %d rounds at scale %g.\n",
		runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), runtime.Version(), payloadBytes, b.rounds, b.scale)
	for _, s := range sections {
		if !slices.Contains(chosen, s.name) {
			continue
		}
		began := time.Now()
		fmt.Printf("\n## %s\n", s.name)
		if b.comparison != nil {
			err = b.compare(ctx, s)
		} else {
			err = s.run(ctx, *b)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
		fmt.Printf("(took %v)\n", time.Since(began).Round(time.Second))
	}
	return nil
}

// scaled applies -scale to a count, a size or a duration.
func scaled[N ~int | ~int64](b *bench, n N) N { return max(1, N(float64(n)*b.scale)) }

// inScratch calls use with an empty folder, and removes it afterwards.
func (b *bench) inScratch(use func(dir string) error) error {
	dir, err := os.MkdirTemp(b.dir, "")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	return use(dir)
}

// alternate gives each of n contenders a turn in every round, with a different one first each
// time, so that a drift in the machine's speed favours none.
func (b *bench) alternate(ctx context.Context, n int, turn func(contender int) error) error {
	for round := range b.rounds {
		for i := range n {
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			if err := turn((round + i) % n); err != nil {
				return err
			}
		}
	}
	return nil
}
