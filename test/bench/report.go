package main

import (
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/sluice-mq/sluice/test/rig/process"
)

const mib = 1 << 20

func inMiB(bytes int64, err error) (float64, error) { return float64(bytes) / mib, err }

// output takes the sections' tables and targets.
var output io.Writer = os.Stdout

// samples holds one figure from each round.
type samples []float64

func (s *samples) add(value float64) { *s = append(*s, value) }

// addPeak adds the most MiB that were ever resident in a process.
func (s *samples) addPeak(p *process.Process) error {
	peak, err := inMiB(p.PeakRSS())
	s.add(peak)
	return err
}

// median is NaN for a peer that was left out.
func (s samples) median() float64 {
	if len(s) == 0 {
		return math.NaN()
	}
	sorted := slices.Sorted(slices.Values(s))
	return (sorted[(len(s)-1)/2] + sorted[len(s)/2]) / 2
}

// quantile gives the value that the share q of the samples do not exceed.
func (s samples) quantile(q float64) float64 {
	return slices.Sorted(slices.Values(s))[int(q*float64(len(s)-1))]
}

// text gives the median and the spread, with that many decimals.
func (s samples) text(decimals int) string {
	if len(s) == 0 {
		return ""
	}
	return fmt.Sprintf("%.*f (%.*f-%.*f)", decimals, s.median(), decimals, slices.Min(s), decimals, slices.Max(s))
}

// printTable prints Markdown that also reads well in a terminal. The first row is the heading.
func printTable(rows [][]string) {
	fmt.Fprintln(output)
	table := tabwriter.NewWriter(output, 0, 0, 1, ' ', 0)
	for _, row := range slices.Insert(rows, 1, slices.Repeat([]string{"---"}, len(rows[0]))) {
		fmt.Fprintf(table, "| %s\t|\n", strings.Join(row, "\t| "))
	}
	table.Flush()
	fmt.Fprintln(output)
}

func wantAtMost(what string, got, limit float64) {
	printTarget(got <= limit, what, got, "at most", limit)
}

func wantAtLeast(what string, got, limit float64) {
	printTarget(got >= limit, what, got, "at least", limit)
}

func printTarget(met bool, what string, got float64, relation string, limit float64) {
	verdict := "MISSED"
	if met {
		verdict = "met"
	}
	fmt.Fprintf(output, "- %s: %s is %.2f (target: %s %g)\n", verdict, what, got, relation, limit)
}
