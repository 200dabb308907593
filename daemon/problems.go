package daemon

import (
	"fmt"
	"slices"

	"github.com/dustin/go-humanize/english"
)

// A severity puts a problem in its place in the list.
type severity int

const (
	grave  severity = iota // Messages cannot be stored, or the config is not in force
	urgent                 // that is about to happen
	major                  // a part does not work
	minor
	severities
)

// addProblemAt adds something that needs a person. Each component adds its own as it reports.
func (s *Status) addProblemAt(level severity, format string, args ...any) {
	s.problems[level] = append(s.problems[level], fmt.Sprintf(format, args...))
}

func (s *Status) addProblem(format string, args ...any) { s.addProblemAt(major, format, args...) }

func (s *Status) addProblemIf(is bool, format string, args ...any) {
	if is {
		s.addProblem(format, args...)
	}
}

func (s *Status) sortedProblems() []string {
	return append([]string{}, slices.Concat(s.problems[:]...)...)
}

func some[N int | int64 | uint64](n N, noun string) string { return english.Plural(int(n), noun, "") }
