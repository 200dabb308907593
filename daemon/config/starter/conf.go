package starter

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/router/access/lines"
)

// A line is one setting of a mosquitto.conf.
type line struct {
	file       string
	number     int
	key, value string
}

func (l line) isSet() bool  { return l.key != "" }
func (l line) isTrue() bool { return l.value == "true" }

// wrap names the line in an error.
func (l line) wrap(err error) error { return fmt.Errorf("%s:%d: %s: %w", l.file, l.number, l.key, err) }

// A remark says something of a line.
type remark struct {
	line
	text string
}

// String names only the key, as a value may be a password.
func (r remark) String() string {
	text := fmt.Sprintf("%s:%d: %s", r.file, r.number, r.key)
	if r.text != "" {
		text += " (" + r.text + ")"
	}
	return text
}

func (l line) int() int {
	n, _ := strconv.Atoi(l.value) // normalize has checked it
	return n
}

// A connection is one of Mosquitto's bridges.
type connection struct {
	start line
	// lines are its settings, in order. Each value is the rest of its line, with any comment.
	lines []line
}

// A conf is a mosquitto.conf with the files that it includes.
type conf struct {
	path        string
	listeners   []*listener
	connections []*connection
	// plugins are all that are loaded, and globalPlugins those that serve every listener.
	plugins, globalPlugins []*plugin
	// unnamed is the default listener, which port and bind_address describe.
	unnamed *listener
	// global has the lines that hold for every listener.
	global                   map[string]line
	perListener, sawSecurity bool
	// is21 says that a setting is one that Mosquitto 2.0 refuses.
	is21 bool
	// notes are of lines that change nothing for any device.
	notes       []remark
	differences []string
	files       []File
}

// readConf fails on a file that Mosquitto would refuse, or would read otherwise than it looks.
func readConf(path string) (*conf, error) {
	if isDatabase(path) {
		return nil, fmt.Errorf("%s is Mosquitto's database, not its config; give mosquitto.conf to --from-mosquitto, and this file to --mosquitto-db", path)
	}
	c := &conf{path: path, unnamed: &listener{port: defaultPort, settings: map[string]line{}}, global: map[string]line{}}
	if err := c.read(&confFile{path: path}); err != nil {
		return nil, err
	}
	c.addDefaultListener()
	for _, l := range c.listeners {
		l.plugins = slices.Concat(c.globalPlugins, l.plugins)
		for key, setting := range c.global {
			l.settings[key] = cmp.Or(l.settings[key], setting)
		}
	}
	return c, nil
}

// differ says which devices a line makes behave differently.
func (c *conf) differ(at line, text string) {
	c.differences = append(c.differences, fmt.Sprintf("%s. (%s)", text, remark{line: at}))
}

func (c *conf) note(l line, text string) {
	if l.isSet() {
		c.notes = append(c.notes, remark{l, text})
	}
}

// A confFile is what Mosquitto forgets between files: each starts at the default listener.
type confFile struct {
	path       string
	included   bool
	current    *listener
	connection *connection
	// port is a port or bind_address line since the last listener line.
	port   line
	plugin *plugin
}

func (c *conf) read(f *confFile) error {
	text, err := config.ReadText(f.path)
	if err != nil {
		return fmt.Errorf("%s: %w", f.path, err)
	}
	f.current = c.unnamed
	for i, raw := range strings.Split(string(text), "\n") {
		l := line{file: f.path, number: i + 1}
		if err := l.parse(raw); err != nil {
			return fmt.Errorf("%s:%d: %w", l.file, l.number, err)
		}
		if !l.isSet() {
			continue
		}
		if err := c.take(f, l); err != nil {
			return l.wrap(err)
		}
	}
	return nil
}

var (
	keyword = regexp.MustCompile(`^([a-z][a-z0-9_.]*|(auth|plugin)_opt_.+)$`)
	// decimal has no leading zero, which Mosquitto 2.1 takes for octal and 2.0 does not.
	decimal = regexp.MustCompile(`^(0|-?[1-9][0-9]*)$`)
)

// blanks are what Mosquitto trims. It takes any other space, such as a no-break one, for part of a word.
const blanks = " \t\r\v\f"

const bareCRAdvice = "a line ends in a bare CR, which Mosquitto does not take for a line end; save the file with LF line ends, and check what it then allows"

// parse leaves the key empty for a comment or an empty line.
func (l *line) parse(raw string) error {
	raw = strings.TrimRight(raw, blanks)
	if strings.Contains(raw, "\r") {
		return errors.New(bareCRAdvice)
	}
	if err := lines.Check(withoutComment(raw)); err != nil {
		return err
	}
	words := strings.Fields(raw)
	if len(words) == 0 || words[0][0] == '#' {
		return nil
	}
	if !keyword.MatchString(words[0]) {
		return errors.New("this is not a setting, which is a word in lower case and then a space; check that the file is a mosquitto.conf")
	}
	_, value, _ := strings.Cut(raw, words[0])
	l.key, l.value = words[0], strings.TrimLeftFunc(value, unicode.IsSpace)
	return nil
}

// withoutComment keeps a whole line that is a comment.
func withoutComment(text string) string {
	before, _, _ := strings.Cut(text, " #")
	return before
}

// normalize gives a value one spelling. Like Mosquitto, it reads only the first word
// of a number or a choice, which is all that makes a comment after one harmless.
func (f form) normalize(value string) (string, error) {
	if strings.TrimSpace(value) == "" {
		return "", errors.New("the value is missing; write it after the key")
	}
	word := strings.Fields(value)[0]
	switch f {
	case boolean:
		if !slices.Contains([]string{"true", "false", "1", "0"}, word) {
			return "", errors.New("write true or false, with no quotes, and a space before any comment")
		}
		return strconv.FormatBool(word == "true" || word == "1"), nil
	case number:
		if _, err := strconv.ParseInt(word, 10, 32); err != nil || !decimal.MatchString(word) {
			return "", errors.New("write a plain decimal number, with a space before any comment")
		}
		return word, nil
	case period:
		_, err := parsePeriod(word)
		return word, err
	case choice:
		return word, nil
	case list:
		items := strings.FieldsFunc(withoutComment(value), func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
		return strings.Join(slices.Compact(slices.Sorted(slices.Values(items))), ","), nil
	default:
		return value, nil
	}
}

func (c *conf) take(f *confFile, l line) (err error) {
	c.is21 = c.is21 || slices.Contains(newIn21, l.key)
	if isPluginKey(l.key) {
		return c.takePlugin(f, l)
	}
	if l.key == "connection" {
		f.connection = &connection{start: l}
		c.connections = append(c.connections, f.connection)
		return nil
	}
	if slices.Contains(bridgeKeys, l.key) {
		if f.connection == nil {
			return errors.New("it is a bridge's setting, and no connection line comes before it in this file; move it there, or remove it")
		}
		f.connection.lines = append(f.connection.lines, l)
		return nil
	}
	if slices.Contains(unrelated, l.key) {
		c.note(l, "")
		return nil
	}
	l.key = cmp.Or(synonyms[l.key], l.key)
	rule, known := rules[l.key]
	if !known {
		return errors.New("there is no such setting in Mosquitto 2.0 or 2.1, so whom it keeps out is unknown; correct it, or remove it")
	}
	if l.value, err = rule.form.normalize(l.value); err != nil {
		return err
	}
	switch l.key {
	case "include_dir":
		return c.include(f, l)
	case "listener":
		f.current, f.port = &listener{start: l, settings: map[string]line{}}, line{}
		c.listeners = append(c.listeners, f.current)
		return f.current.parseAddress(l.value)
	case "port", "bind_address":
		c.describeUnnamed(l)
		f.port = l
	case "per_listener_settings":
		if c.perListener != l.isTrue() && (c.perListener || c.sawSecurity) {
			return errors.New("it changes the meaning of earlier lines; set it once, at the top")
		}
		c.perListener = l.isTrue()
	case "websockets_origin":
		f.current.origins = append(f.current.origins, strings.TrimSuffix(l.value, "/"))
	case "log_dest":
		if l.value == "topic" {
			c.differ(l, "Subscribers to $SYS/broker/log/# get nothing, as Sluice logs only to standard error")
		}
		c.note(l, "")
	default:
		c.store(f, l, rule.scope)
	}
	return nil
}

func (c *conf) describeUnnamed(l line) {
	c.unnamed.start = cmp.Or(c.unnamed.start, l)
	if l.key == "port" {
		c.unnamed.port = l.value
	} else {
		c.unnamed.host = withoutComment(l.value)
	}
}

func (c *conf) store(f *confFile, l line, s scope) {
	c.sawSecurity = c.sawSecurity || s == security
	if s == global || s == security && !c.perListener {
		c.global[l.key] = l
		return
	}
	c.checkOwner(f, l)
	f.current.settings[strings.TrimPrefix(l.key, "listener_")] = l
}

// checkOwner leaves out both listeners that a line could belong to.
func (c *conf) checkOwner(f *confFile, l line) {
	if f.port.isSet() && f.current != c.unnamed {
		why := fmt.Sprintf("after the %s on line %d, Mosquitto 2.0 and 2.1 give it to different listeners; use only listener lines", f.port.key, f.port.number)
		f.current.fail(l, why)
		c.unnamed.fail(l, why)
	}
}

func (l *listener) parseAddress(value string) error {
	words := strings.FieldsFunc(value, func(r rune) bool { return r == ' ' })
	if l.port = words[0]; !decimal.MatchString(l.port) {
		return errors.New("write a port, then a space and an address if there is one; Mosquitto takes no tab or colon between them")
	}
	if len(words) > 1 && words[1][0] != '#' {
		l.host = strings.TrimSpace(words[1])
	}
	return nil
}

func (c *conf) include(f *confFile, l line) error {
	if f.included {
		c.note(l, "Mosquitto follows it only in the main file")
		return nil
	}
	dir, err := c.locate(l)
	if err != nil {
		return err
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return fmt.Errorf("%w; its files may restrict any listener, so run this where they can be read", err)
	}
	slices.SortFunc(entries, func(a, b os.DirEntry) int { return slices.Compare(includeOrder(a.Name()), includeOrder(b.Name())) })
	for _, e := range entries {
		if !strings.HasSuffix(e.Name(), ".conf") || e.Name() == ".conf" {
			continue
		}
		if err := c.read(&confFile{path: filepath.Join(dir, e.Name()), included: true}); err != nil {
			return err
		}
	}
	return nil
}

// includeOrder sorts as Mosquitto does, letter by letter: A, a, B, b.
func includeOrder(name string) (key []byte) {
	for _, b := range []byte(name) {
		upper := b
		if 'a' <= b && b <= 'z' {
			upper -= 'a' - 'A'
		}
		key = append(key, upper, b)
	}
	return key
}

// locate gives the absolute path that a line names. Mosquitto starts a relative one
// at its working folder, which is unknown, so only one of the likely folders may have it.
func (c *conf) locate(l line) (string, error) {
	candidates := []string{l.value}
	if !filepath.IsAbs(l.value) {
		candidates = []string{filepath.Join(filepath.Dir(l.file), l.value), filepath.Join(filepath.Dir(c.path), l.value), l.value}
	}
	path, found := candidates[0], os.FileInfo(nil)
	for _, candidate := range candidates {
		info, err := os.Stat(candidate)
		switch {
		case err != nil:
		case found == nil:
			path, found = candidate, info
		case !os.SameFile(found, info):
			return "", fmt.Errorf("it could be %s or %s; write the full path", path, candidate)
		}
	}
	if found == nil && strings.ContainsAny(l.value, `#"'`) {
		return "", errors.New("there is no such file, as quotes and comments count as part of a path; remove them")
	}
	return filepath.Abs(path)
}
