package surface

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/sluice-mq/sluice/test/rig/process"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

var (
	update      = flag.Bool("update", false, "add what is new to the lists in testdata")
	otherBinary = flag.String("binary", "", "test this binary, such as a release, instead of building one")
)

const (
	root    = "../.."
	promise = "This is a promise to users, whose configs, scripts, programs and data folders depend on it."
)

var buildDir string

func TestMain(m *testing.M) {
	var err error
	if buildDir, err = os.MkdirTemp("", "surface"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(buildDir)
	m.Run()
}

var build = sync.OnceValues(func() (string, error) {
	if *otherBinary != "" {
		return *otherBinary, nil
	}
	return sluice.Build(buildDir)
})

func binary(t *testing.T) string {
	t.Helper()
	path, err := build()
	must(t, err)
	return path
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type outcome struct {
	stdout, stderr string
	code           int
}

func run(t *testing.T, stdin string, args ...string) outcome {
	t.Helper()
	var stdout, stderr strings.Builder
	cmd := process.Command(append([]string{binary(t)}, args...)...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &stdout, &stderr
	err := cmd.Run()
	if cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return outcome{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// A list is what a test has seen. A line that maps to false keeps a promise, but -update makes none of it.
type list map[string]bool

func (l list) add(format string, args ...any) { l[fmt.Sprintf(format, args...)] = true }

func (l list) addIf(seen bool, format string, args ...any) {
	if seen {
		l.add(format, args...)
	}
}

func (l list) imply(line string) {
	if _, ok := l[line]; !ok {
		l[line] = false
	}
}

// addJSON adds the path and type of all that is in a series of JSON values. It reports whether text is one.
func (l list) addJSON(what, text string) bool {
	var values []any
	for decoder := json.NewDecoder(strings.NewReader(text)); ; {
		var value any
		if err := decoder.Decode(&value); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return false
		}
		values = append(values, value)
	}
	for _, value := range values {
		l.addValue(what+": $", value)
	}
	return len(values) > 0
}

func (l list) addValue(path string, value any) {
	l.imply(path + " any")
	switch value := value.(type) {
	case nil:
		l.add("%s any", path)
	case bool:
		l.add("%s boolean", path)
	case float64:
		l.add("%s number", path)
	case string:
		l.add("%s string", path)
	case []any:
		l.add("%s array", path)
		for _, item := range value {
			l.addValue(path+"[]", item)
		}
	case map[string]any:
		l.add("%s object", path)
		for key, member := range value {
			l.addValue(path+"."+general(key), member)
		}
	}
}

var (
	randomText = regexp.MustCompile(`\b[A-Z2-7]{10,}\b`)
	longNumber = regexp.MustCompile(`\b[0-9a-f]{10,}\b`)
	number     = regexp.MustCompile(`(^|[/-])\d+\b`)
	keyID      = regexp.MustCompile(`^[\w-]{24}(/[0-9A-Fa-f]+)?$`)
	notKeyID   = regexp.MustCompile(`^[a-z_]+$`)
)

// general replaces the parts of a name that differ from run to run. <16> is 16 decimal or hex digits.
func general(name string) string {
	if m := keyID.FindStringSubmatch(name); m != nil && !notKeyID.MatchString(name) {
		return "ID" + strings.Repeat("/SERIAL", min(1, len(m[1])))
	}
	name = randomText.ReplaceAllString(name, "ID")
	name = longNumber.ReplaceAllStringFunc(name, func(digits string) string { return fmt.Sprintf("<%d>", len(digits)) })
	return number.ReplaceAllString(name, "${1}N")
}

func listFile(name string) string { return filepath.Join("testdata", name+".txt") }

func pinned(t *testing.T, name string) []string {
	t.Helper()
	text, err := os.ReadFile(listFile(name))
	if !*update || !errors.Is(err, fs.ErrNotExist) {
		must(t, err)
	}
	return strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' })
}

// incidental matches what only some machines or some runs show.
var incidental = regexp.MustCompile(`hardware_(temperature|emmc)|^(status|doctor|hw): .*(in_ram|(lines|leds|temperatures|emmc)\[\])` +
	`|^forward: |^control session: ..note |^state end/wal/default/(streams/moved|queues/shifted)`)

// check fails unless l has each line of the list of that name.
func (l list) check(t *testing.T, name string) {
	t.Helper()
	lines := pinned(t, name)
	var gone []string
	for _, line := range lines {
		if _, ok := l[line]; !ok {
			gone = append(gone, line)
		}
	}
	if len(gone) > 0 {
		t.Errorf("Of %s, the following has gone or changed:\n\t%s\n%s Put it back.", listFile(name), strings.Join(gone, "\n\t"), promise)
	}
	if *update {
		for line, wanted := range l {
			if wanted && !incidental.MatchString(line) {
				lines = append(lines, line)
			}
		}
		slices.Sort(lines)
		must(t, os.WriteFile(listFile(name), []byte(strings.Join(slices.Compact(lines), "\n")+"\n"), 0o644))
	}
}
