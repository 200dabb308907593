package surface

import (
	"archive/zip"
	"encoding/json"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/pelletier/go-toml/v2"

	"github.com/sluice-mq/sluice/hw/ram"
)

// everyTable has each table of the config, with no more than its required keys.
const everyTable = `
gateway = {id = "line-1", data_dir = "data"}
storage.mysql = {address = "REMOTE", username = "u", password = "p", tls = {}}
namespaces.NAME = {}
accounts.NAME = {}
streams.NAME.filters = ["a/#"]
queues.NAME = {}
tables.NAME.filters = ["a/#"]

[hardware]
leds.NAME.line = "A"
inputs.NAME = {line = "B", topic = "in"}
outputs.NAME = {line = "C", topic = "out"}
power_fail.line = "D"
watchdog = {}

[routes.NAME]
from = ["from/#"]
to = "to"
stage = [
  {where = "true"},
  {map = {payload = "payload"}},
  {deduplicate = {by = "payload", window = "1m"}},
  {deadband = {value = "json"}},
  {join = {topics = ["from/a", "from/b"], window = "1m"}},
  {enrich = {table = "NAME"}},
  {rpc = {topic = "rpc"}},
  {split = "json"},
]

[uplinks.NAME]
brokers = ["REMOTE"]
tls = {}
sasl = {mechanism = "plain", username = "u", password = "p"}
data_cap.size = "2GB"
forward = [{stream = "NAME"}]
downlink = [{topic = "down"}]

[bridges.NAME]
url = "tcp://REMOTE"
forward = [{stream = "NAME"}]
subscribe = [{filter = "remote/#"}]

[modbus.NAME]
url = "tcp://REMOTE"
points = [{name = "p", holding = 0}]

[opcua.NAME]
url = "opc.tcp://REMOTE"
points = [{name = "p", node = "ns=2;s=p"}]

[sparkplug]
`

// aggregateStage raises its route's default max_state, so it is added only for its own keys.
const aggregateStage = `{aggregate = {value = "json", window = "1m"}}`

// A setting is a line of config.txt: "KEY is TYPE", "KEY default VALUE" or "KEY takes VALUE".
type setting struct{ key, verb, value string }

func (s setting) String() string { return s.key + " " + s.verb + " " + s.value }

type configFile struct {
	*testing.T
	path, base string
}

func TestConfigKeys(t *testing.T) {
	t.Parallel()
	byVerb := map[string][]setting{}
	for _, line := range pinned(t, "config") {
		words := strings.SplitN(line, " ", 3)
		byVerb[words[1]] = append(byVerb[words[1]], setting{words[0], words[1], words[2]})
	}
	if *update {
		for _, s := range documentedSettings(t) {
			byVerb[s.verb] = append(byVerb[s.verb], s)
		}
	}
	f := configFile{t, filepath.Join(t.TempDir(), "sluice.toml"), strings.ReplaceAll(everyTable, "REMOTE", deadEnd(t))}
	if got := f.check(nil); got.code != 0 {
		t.Fatalf("A config that was valid is refused. %s\n%s", promise, got.stderr)
	}

	seen := list{}
	f.addTypes(seen, byVerb["is"])
	unset := f.effective(nil)
	addHolding(seen, byVerb["default"], func(some []setting) bool { return f.effective(some) == unset })
	addHolding(seen, byVerb["takes"], func(some []setting) bool { return f.check(some).code == 0 })
	seen.check(t, "config")
}

// deadEnd returns the address of a server that hangs up at once.
func deadEnd(t *testing.T) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = l.Close() })
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			_ = conn.Close()
		}
	}()
	return l.Addr().String()
}

// addHolding adds the settings for which holds is true. It tries many in one config, and halves those that fail.
func addHolding(seen list, settings []setting, holds func([]setting) bool) {
	var try func([]setting)
	try = func(some []setting) {
		if holds(some) {
			for _, s := range some {
				seen.add("%s", s)
			}
		} else if len(some) > 1 {
			try(some[:len(some)/2])
			try(some[len(some)/2:])
		}
	}
	for len(settings) > 0 {
		var now, later []setting
		for _, s := range settings {
			if slices.ContainsFunc(now, func(other setting) bool { return other.key == s.key }) {
				later = append(later, s)
			} else {
				now = append(now, s)
			}
		}
		try(now)
		settings = later
	}
}

var (
	wrongType = regexp.MustCompile(`(?m)^\S+ (\S+): expected (.+?), found a date`)
	itemIndex = regexp.MustCompile(`\[\d+\]`)
)

// addTypes gives each key a date, which none takes, and reads what was expected instead.
func (f configFile) addTypes(seen list, settings []setting) {
	for some := range slices.Chunk(settings, 50) { // check lists only so many problems
		for i := range some {
			some[i].value = "2000-01-01"
		}
		for _, m := range wrongType.FindAllStringSubmatch(f.check(some).stderr, -1) {
			seen.add("%s is %s", itemIndex.ReplaceAllString(m[1], ""), m[2])
		}
	}
}

func (f configFile) check(settings []setting) outcome {
	f.write(settings)
	return run(f.T, "", "check", "--config", f.path)
}

// effective returns the settings that would be in force, or nothing if the config is refused.
func (f configFile) effective(settings []setting) string {
	f.write(settings)
	path := filepath.Join(f.TempDir(), "bundle.zip")
	got := run(f.T, "", "doctor", "--config", f.path, "--bundle", path)
	bundle, err := zip.OpenReader(path)
	if err != nil && settings != nil {
		return ""
	} else if err != nil {
		f.Fatalf("%v: %s", err, got.stderr)
	}
	defer bundle.Close()
	text, err := fs.ReadFile(bundle, "doctor.json")
	must(f.T, err)
	var findings struct{ Settings json.RawMessage }
	must(f.T, json.Unmarshal(text, &findings))
	if len(findings.Settings) == 0 {
		f.Fatalf("The bundle has no settings. %s", promise)
	}
	return string(findings.Settings)
}

func (f configFile) write(settings []setting) {
	base := f.base
	if slices.ContainsFunc(settings, func(s setting) bool { return strings.Contains(s.key, ".aggregate.") }) {
		base = strings.Replace(base, `{split = "json"},`, `{split = "json"}, `+aggregateStage, 1)
	}
	var config map[string]any
	must(f.T, toml.Unmarshal([]byte(base), &config))
	if ram.Backing(f.path) != "" {
		set(config, []string{"gateway", "data_in_ram"}, true)
	}
	for _, s := range settings {
		var parsed struct{ Value any }
		if err := toml.Unmarshal([]byte("value = "+s.value), &parsed); err != nil {
			f.Fatalf("%s: %v", s, err)
		}
		set(config, strings.Split(s.key, "."), parsed.Value)
	}
	text, err := toml.Marshal(config)
	must(f.T, err)
	must(f.T, os.WriteFile(f.path, text, 0o600))
}

// set goes into a list of tables by the one that has the next key, or else by the first.
func set(table map[string]any, path []string, value any) {
	if len(path) == 1 {
		table[path[0]] = value
		return
	}
	switch inner := table[path[0]].(type) {
	case map[string]any:
		set(inner, path[1:], value)
	case []any:
		i := slices.IndexFunc(inner, func(item any) bool { return item.(map[string]any)[path[1]] != nil })
		set(inner[max(i, 0)].(map[string]any), path[1:], value)
	default:
		table[path[0]] = map[string]any{}
		set(table, path, value)
	}
}

var (
	tableHeading = regexp.MustCompile("^#+ `\\[+([\\w.]+)\\]+`")
	keyRow       = regexp.MustCompile("^\\| `(\\w+)` \\| (?:`(\"[^`]*\"|\\[[^`]*\\]|\\d+|true|false)`|(off) )?")
)

// documentedSettings reads the keys and defaults in the reference tables of the docs.
func documentedSettings(t *testing.T) (settings []setting) {
	pages, err := filepath.Glob(filepath.Join(root, "docs", "*.md"))
	must(t, err)
	for _, page := range pages {
		text, err := os.ReadFile(page)
		must(t, err)
		var table []string
		all := string(text)
		if strings.Contains(all, "[SOURCE.") { // the keys of both kinds
			all = strings.ReplaceAll(all, "[SOURCE.", "[modbus.") + strings.ReplaceAll(all, "[SOURCE.", "[opcua.")
		}
		for line := range strings.Lines(all) {
			if strings.HasPrefix(line, "#") {
				table = tableHeading.FindStringSubmatch(line)
			} else if m := keyRow.FindStringSubmatch(line); m != nil && table != nil {
				key := table[1] + "." + m[1]
				settings = append(settings, setting{key: key, verb: "is"})
				if m[3] != "" {
					m[2] = fmt.Sprintf("%q", m[3])
				}
				if m[2] != "" && key != "gateway.data_dir" { // doctor would write there
					settings = append(settings, setting{key, "default", m[2]})
				}
			}
		}
	}
	return settings
}
