package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/sluice-mq/sluice/test/rig/sluice"
)

// A figure is one of Sluice's own, as this build and the last release gave it in each round.
type figure struct {
	name   string
	better float64 // 1 if higher is, and -1 if lower is
	builds [2]samples
}

// A comparison runs sections on two builds, and no other broker.
type comparison struct {
	binaries [2]string // this build's, and the release's
	running  int       // which of them
	figures  []*figure // of the section under way
}

// higher gives a comparison a figure of which more is better, and lower one of which less is.
func (b *bench) higher(name string, values ...float64) { b.comparison.add(name, 1, values) }
func (b *bench) lower(name string, values ...float64)  { b.comparison.add(name, -1, values) }

func (c *comparison) add(name string, better float64, values samples) {
	if c == nil {
		return
	}
	i := slices.IndexFunc(c.figures, func(f *figure) bool { return f.name == name })
	if i < 0 {
		i = len(c.figures)
		c.figures = append(c.figures, &figure{name: name, better: better})
	}
	c.figures[i].builds[c.running].add(values.median())
}

// withPeers is how many of n contenders take turns, where the first is Sluice and the rest are its peers.
func (b *bench) withPeers(n int) int {
	if b.comparison != nil {
		return 1
	}
	return n
}

// compare gives each build the whole section, with one round of its own, in every round.
// So even the figures that a section takes only once have a spread.
func (b *bench) compare(ctx context.Context, s section) error {
	c, once := b.comparison, *b
	c.figures, once.rounds = nil, 1
	output = io.Discard
	err := b.alternate(ctx, len(c.binaries), func(i int) error {
		c.running, once.binary = i, c.binaries[i]
		return named("with "+once.binary, s.run(ctx, once))
	})
	output = os.Stdout
	if err != nil {
		return err
	}
	table := [][]string{{"", "This build", sluice.Released, "Change", ""}}
	for _, f := range c.figures {
		table = append(table, f.row())
	}
	printTable(table)
	return nil
}

// row has a verdict where the medians are further apart than the release's own rounds are.
func (f *figure) row() []string {
	now, released := f.builds[0], f.builds[1]
	change, spread := now.median()-released.median(), slices.Max(released)-slices.Min(released)
	verdict := ""
	switch gain := change * f.better; {
	case gain < -spread:
		verdict = "WORSE"
	case gain > spread:
		verdict = "better"
	}
	decimals := 2
	if released.median() >= 1000 {
		decimals = 0
	}
	return []string{f.name, now.text(decimals), released.text(decimals), fmt.Sprintf("%+.1f%%", 100*change/cmp.Or(released.median(), 1)), verdict}
}
