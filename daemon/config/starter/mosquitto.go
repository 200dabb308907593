package starter

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice-mq/sluice/router/sorted"
)

// An ImportedListener says what became of one of Mosquitto's.
type ImportedListener struct {
	Port int // 0 for a Unix socket
	// Name is that of its [mqtt.listeners.NAME], or empty if its address is in mqtt.listen.
	Name    string
	LeftOut bool
}

// importedBridges is what the connection blocks become.
type importedBridges struct {
	toml  string // whole tables, for the end of the config
	files []File
	// notes are for settings that were left and change nothing for any device.
	notes []remark
	// leftOut and differences are whole sentences.
	leftOut, differences []string
}

// FromMosquitto takes listeners, accounts, limits and bridges from a mosquitto.conf.
// It leaves out a listener that would admit more than it did.
func FromMosquitto(path string) (Settings, error) {
	c, err := readConf(path)
	if err != nil {
		return Settings{}, err
	}
	var s Settings
	if s.Database, err = c.database(); err != nil {
		return Settings{}, err
	}
	for _, l := range c.listeners {
		c.translate(l)
	}
	c.compareRevocations()
	s.listeners = c.nameListeners()
	for _, l := range c.listeners {
		port, _ := strconv.Atoi(l.port)
		s.Imported = append(s.Imported, ImportedListener{port, l.name, !l.isKept()})
		if !l.isKept() {
			s.LeftOut = append(s.LeftOut, c.explain(l)...)
		}
	}
	if len(s.listeners) == 0 {
		return Settings{}, fmt.Errorf("%s has no listener that Sluice could run as safely; change these lines in a copy, and import that:\n%s",
			path, strings.Join(s.LeftOut, "\n"))
	}
	s.Limits, s.Unknown = c.limits(s.listeners)
	s.Unknown = append(s.Unknown, c.unknownCiphers()...)
	b := c.bridges()
	s.Bridges, s.Files = b.toml, append(c.filesInUse(), b.files...)
	s.Differences = slices.Concat(b.leftOut, c.listenerDifferences(), c.differences, b.differences)
	s.Notes, s.Unneeded = sortNotes(append(c.notes, b.notes...))
	return s, nil
}

// sortNotes gives only the key of a note that has no text.
func sortNotes(all []remark) (notes, keys []string) {
	var explained []remark
	for _, r := range all {
		if r.text == "" {
			keys = append(keys, r.key)
		} else {
			explained = append(explained, r)
		}
	}
	slices.Sort(keys)
	return inOrder(explained), slices.Compact(keys)
}

// explain names a listener that is left out, and under it each line that is a reason.
func (c *conf) explain(l *listener) []string {
	text := []string{c.path + ": the default listener, on port " + l.port}
	if l.start.isSet() {
		text[0] = remark{l.start, "port " + l.port}.String()
	}
	for _, fault := range inOrder(l.faults) {
		text = append(text, "  "+fault)
	}
	return text
}

func sortRemarks(remarks []remark) {
	sorted.InPlace(remarks, func(a, b remark) int {
		return cmp.Or(cmp.Compare(a.file, b.file), cmp.Compare(a.number, b.number), cmp.Compare(a.text, b.text))
	})
}

func inOrder(remarks []remark) (text []string) {
	sortRemarks(remarks)
	for _, r := range slices.Compact(remarks) {
		text = append(text, r.String())
	}
	return text
}
