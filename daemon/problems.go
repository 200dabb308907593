package daemon

import (
	"cmp"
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
)

// A problem is something that needs a person. Each component adds its own as it reports.
type problem struct {
	severity severity
	text     string
}

func (s *Status) addProblemAt(level severity, format string, args ...any) {
	s.problems = append(s.problems, problem{level, fmt.Sprintf(format, args...)})
}

func (s *Status) addProblem(format string, args ...any) { s.addProblemAt(major, format, args...) }

func (s *Status) addProblemIf(is bool, format string, args ...any) {
	if is {
		s.addProblem(format, args...)
	}
}

func (s *Status) sortedProblems() []string {
	slices.SortStableFunc(s.problems, func(a, b problem) int { return cmp.Compare(a.severity, b.severity) })
	texts := []string{}
	for _, p := range s.problems {
		texts = append(texts, p.text)
	}
	return texts
}

func some[N int | int64 | uint64](n N, noun string) string { return english.Plural(int(n), noun, "") }
