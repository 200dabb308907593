// Package sluice builds and runs the real daemon, and sees it only as a user does: through its
// config file, its sockets and its command line.
package sluice

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/sluice-mq/sluice/hw/ram"
	"github.com/sluice-mq/sluice/test/rig/loopback"
	"github.com/sluice-mq/sluice/test/rig/process"
)

// Options describe a gateway.
type Options struct {
	Command []string // the binary, after an emulator and its flags if there is one
	ID      string   // "line-1" by default
	DataDir string   // a folder beside the config file by default
	TOML    string   // the rest of the config file

	NeedsFlash bool // otherwise the config allows a data folder that is in RAM
}

// Daemon is one gateway, whose address, config and data outlast its restarts.
type Daemon struct {
	*process.Process // of the latest start; nil before the first

	Addr    string // host:port of the MQTT listener
	Config  string // path of the config file
	DataDir string
	Log     string // path of the log of all its starts

	options Options
}

// New writes a config file into dir, which it makes if need be, and starts nothing.
func New(dir string, options Options) (*Daemon, error) {
	addr, err := loopback.Addr()
	if err != nil {
		return nil, err
	}
	d := &Daemon{
		Addr:    addr,
		Config:  filepath.Join(dir, "sluice.toml"),
		DataDir: cmp.Or(options.DataDir, filepath.Join(dir, "data")),
		Log:     filepath.Join(dir, "sluice.log"),
		options: options,
	}
	return d, errors.Join(os.MkdirAll(dir, 0o755), d.Configure(options.TOML))
}

// Configure writes the config file again, with toml in the place of Options.TOML.
func (d *Daemon) Configure(toml string) error {
	inRAM := ""
	if !d.options.NeedsFlash && ram.Backing(d.DataDir) != "" {
		inRAM = "data_in_ram = true\n"
	}
	return os.WriteFile(d.Config, fmt.Appendf(nil, "[gateway]\nid = %q\ndata_dir = %q\n%s\n[mqtt]\nlisten = [%q]\n\n%s\n",
		cmp.Or(d.options.ID, "line-1"), d.DataDir, inRAM, "tcp://"+d.Addr, toml), 0o600)
}

// Launch starts the daemon and does not wait for it.
func (d *Daemon) Launch() (err error) {
	d.Process, err = process.Start(d.Log, d.argv("run", "--config", d.Config)...)
	return err
}

// Start starts the daemon, and waits until it takes connections and answers `sluice status`.
func (d *Daemon) Start() error {
	if err := d.Launch(); err != nil {
		return err
	}
	return d.Await("the daemon to start", func() error {
		if err := loopback.Answers(d.Addr); err != nil {
			return err
		}
		_, err := d.Status()
		return err
	})
}

// Close kills the daemon if it runs.
func (d *Daemon) Close() { d.Kill() }

// CLI prepares a command of the same binary.
func (d *Daemon) CLI(args ...string) *exec.Cmd { return process.Command(d.argv(args...)...) }

// Run runs a command on the daemon's config, and returns what it printed. An error has its standard error.
func (d *Daemon) Run(args ...string) (string, error) {
	out, err := process.Output(d.CLI(slices.Concat(args, []string{"--config", d.Config})...))
	return string(out), err
}

// UseBinary sets the program for later starts and commands, as an upgrade does.
func (d *Daemon) UseBinary(path string) { d.options.Command = []string{path} }

func (d *Daemon) argv(args ...string) []string { return slices.Concat(d.options.Command, args) }

// Audit runs `sluice audit` and returns what it printed.
func (d *Daemon) Audit() (string, error) { return d.Run("audit") }

// Accounts are the totals of an audit.
type Accounts struct {
	Arrived, Pending, Unexplained, Duplicates int
	InGaps                                    int `json:"in_gaps"`
}

// AuditTotals runs `sluice audit --json` on a gateway with one uplink. An audit that fails gives
// both its totals and an error.
func (d *Daemon) AuditTotals() (Accounts, error) {
	out, err := d.Run("audit", "--json")
	var uplinks [1]struct{ Total Accounts }
	err = errors.Join(err, json.Unmarshal([]byte(out), &uplinks))
	return uplinks[0].Total, err
}

// Verify runs `sluice verify` on the data folder and returns what it printed.
func (d *Daemon) Verify() (string, error) {
	out, err := process.Output(d.CLI("verify", "--data-dir", d.DataDir))
	return string(out), err
}
