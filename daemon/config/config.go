// Package config owns the config file: it reads it strictly, applies defaults and
// hands over plain resolved values.
//
// Each section is a struct, and each key is a field whose tags
// say all that holds for that key alone (decode.go lists the tags). Rules
// that join several keys go in the section's check method.
package config

import (
	"bytes"
	"fmt"
	"path/filepath"
	"reflect"
	"slices"
)

// Config is the effective settings. Sections are read in this order, so each
// may be checked against those above it.
type Config struct {
	Gateway        Gateway        `toml:"gateway"`
	Log            Log            `toml:"log"`
	Storage        Storage        `toml:"storage"`
	Ledger         Ledger         `toml:"ledger"`
	Limits         Limits         `toml:"limits"`
	Auth           Auth           `toml:"auth" reload:"true"`
	MQTT           MQTT           `toml:"mqtt"`
	Kafka          Kafka          `toml:"kafka"`
	Namespaces     []Namespace    `toml:"namespaces" named:"true" reload:"true"`
	Accounts       []Account      `toml:"accounts" named:"freely" reload:"true"`
	Admin          Admin          `toml:"admin" reload:"true"`
	AMQP           AMQP           `toml:"amqp"`
	HTTP           HTTP           `toml:"http"`
	Heartbeat      Heartbeat      `toml:"heartbeat" reload:"true"`
	Hardware       Hardware       `toml:"hardware"`
	Streams        []Stream       `toml:"streams" named:"true" reload:"true"` // sorted by name
	Queues         []Queue        `toml:"queues" named:"true" reload:"true"`  // sorted by name
	Tables         []Table        `toml:"tables" named:"true" reload:"true"`  // sorted by name
	RuntimeQueues  RuntimeQueues  `toml:"runtime_queues" reload:"true"`
	RuntimeStreams RuntimeStreams `toml:"runtime_streams" reload:"true"`
	Retained       Retained       `toml:"retained"`
	Transactions   Transactions   `toml:"transactions"`
	Routes         []Route        `toml:"routes" named:"true" reload:"true"`  // sorted by name
	Uplinks        []Uplink       `toml:"uplinks" named:"true" reload:"true"` // sorted by name
	Bridges        []Bridge       `toml:"bridges" named:"true" reload:"true"` // sorted by name
	Modbus         []Modbus       `toml:"modbus" named:"true" reload:"true"`  // sorted by name
	OPCUA          []OPCUA        `toml:"opcua" named:"true" reload:"true"`   // sorted by name
	Sparkplug      *Sparkplug     `toml:"sparkplug" reload:"true"`

	// File is the absolute path that was loaded, or empty if there is no file.
	File string `json:"-"`

	warnings []string
	files    []string
	stamps   fileStamps
	text     Secret // the file, as it was loaded
}

// Load reads the file at path. Its error has one line for each problem. With an empty path
// the daemon listens on loopback and keeps every Topic in the Stream "all", in the user's state folder.
func Load(path string) (*Config, error) {
	if path == "" {
		return loadText(&document{name: "default config"}, []byte(`streams.all.filters = ["#"]`))
	}
	root, err := open(path)
	if err != nil {
		return nil, err
	}
	return resolve(root)
}

// LoadText is Load for a file that would have a text, and need not exist.
func LoadText(path, text string) (*Config, error) {
	abs, err := filepath.Abs(path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return loadText(&document{name: path, path: abs}, []byte(text))
}

func loadText(doc *document, text []byte) (*Config, error) {
	root, err := parse(doc, text)
	if err != nil {
		return nil, err
	}
	return resolve(root)
}

// Files lists the file at path and those that it names, whether or not it loads.
func Files(path string) []string {
	root, err := open(path)
	if err != nil {
		abs, _ := filepath.Abs(path)
		return []string{abs}
	}
	_, _ = resolve(root)
	return root.doc.files
}

// DataDir returns the data folder of the file at path, or the default one if path is
// empty. It reads only [gateway], so it needs no secret or certificate. If that
// cannot be read, it is the folder that the file last ran with.
func DataDir(path string) (string, error) {
	if path == "" {
		return stateDir()
	}
	dir, err := namedDataDir(path)
	if err != nil {
		if last := LastDataDir(path); last != "" {
			return last, nil
		}
	}
	return dir, err
}

func namedDataDir(path string) (string, error) {
	root, err := open(path)
	if err != nil {
		return "", err
	}
	var g Gateway
	at := root.child("gateway")
	at.child("id").ignoreProblems()
	decode(&Config{File: root.doc.path}, at, reflect.ValueOf(&g).Elem(), "")
	if err := root.doc.err(); err != nil {
		return "", err
	}
	return string(g.DataDir), nil
}

func open(path string) (place, error) {
	abs, err := filepath.Abs(path)
	if err != nil {
		return place{}, fmt.Errorf("%s: %w", path, err)
	}
	text, err := ReadText(abs)
	if err != nil {
		return place{}, fmt.Errorf("%s: %w", path, err)
	}
	if len(bytes.TrimSpace(text)) == 0 { // as a save that was cut short leaves it
		return place{}, fmt.Errorf("%s: the file is empty; write one with sluice init", path)
	}
	return parse(&document{name: path, path: abs, files: []string{abs}, text: Secret{new(string(text))}}, text)
}

func resolve(root place) (*Config, error) {
	c := &Config{File: root.doc.path}
	exemptRoutedStreams(root)
	decode(c, root, reflect.ValueOf(c).Elem(), "")
	c.checkDeadLetters(root)
	c.checkRoutes(root)
	c.checkSparkplugCycles(root)
	if len(c.Streams)+len(c.Queues)+len(c.Tables) == 0 {
		root.child("streams").warn("there is no Stream, so nothing is stored; add [streams.NAME] with filters")
	}
	c.checkListenerNamespaces(root)
	c.checkACLs(root)
	if err := root.doc.err(); err != nil {
		return nil, err
	}
	c.files, c.stamps, c.text = root.doc.files, root.doc.stamps, root.doc.text
	c.warnings = root.doc.format(root.doc.warnings)
	return c, nil
}

// Files lists the config's file and those that it names.
func (c *Config) Files() []string { return slices.Clone(c.files) }

// Warnings lists what is legal but probably not meant, in the form of errors.
func (c *Config) Warnings() []string { return slices.Clone(c.warnings) }
