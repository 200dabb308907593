// Package cli owns the sluice command line.
package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"unicode/utf8"

	"github.com/alecthomas/kong"
	"github.com/dustin/go-humanize/english"

	"github.com/sluice-mq/sluice/daemon"
	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/hw"
)

const (
	exitFailure = 1
	exitUsage   = 2
)

// A Process is a command's surroundings.
type Process struct {
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	Hangups        <-chan os.Signal
}

type runOnly struct {
	Run runCommand `cmd:"" help:"Run the gateway until SIGTERM or Ctrl-C. It reloads when its files change, and on SIGHUP."`
}

type commands struct {
	runOnly
	Init       initCommand       `cmd:"" help:"Write a commented config file, also from a mosquitto.conf."`
	Import     importCommand     `cmd:"" help:"Bring over Mosquitto's retained messages and sessions, at the next start."`
	Check      checkCommand      `cmd:"" help:"Check a config file without running it."`
	Status     statusCommand     `cmd:"" help:"Show problems, links, backlog, clients, losses and disk."`
	Losses     lossesCommand     `cmd:"" help:"List the messages that were refused, lost or set aside, or acknowledge them."`
	Streams    streamsCommand    `cmd:"" aliases:"stream" help:"List, show, migrate or delete Streams."`
	Queues     queuesCommand     `cmd:"" aliases:"queue" help:"List, show, purge, migrate or delete Queues, and requeue dead letters."`
	Tables     tablesCommand     `cmd:"" help:"List Tables, or show their rows or the retained messages."`
	Routes     routesCommand     `cmd:"" aliases:"route" help:"List routes, or try one on sample messages."`
	Groups     groupsCommand     `cmd:"" help:"List, move or delete consumer groups."`
	Clients    clientsCommand    `cmd:"" help:"List clients, and why recent ones left."`
	Sessions   sessionsCommand   `cmd:"" aliases:"session" help:"List MQTT sessions, or hand them over to another account."`
	Pub        pubCommand        `cmd:"" help:"Publish a message, and wait until it is on flash."`
	Tail       tailCommand       `cmd:"" help:"Show live messages, or those in a Stream."`
	Lookup     lookupCommand     `cmd:"" help:"Show a Stream's messages that have a key or a tag, newest first."`
	Explain    explainCommand    `cmd:"" help:"Show where a Topic would go, and whether an account may send it."`
	Doctor     doctorCommand     `cmd:"" help:"Test the disk, each uplink and each source step by step, and estimate buffer and flash life."`
	Reload     reloadCommand     `cmd:"" help:"Reload the config now, and report the outcome."`
	Audit      auditCommand      `cmd:"" help:"Read Kafka back and account for every stored record."`
	Resend     resendCommand     `cmd:"" help:"Send a range of a Stream to Kafka again."`
	Aside      asideCommands     `cmd:"" help:"List, retry or discard the records that Kafka, or a bridge's remote, refused."`
	Hardware   hardwareCommands  `cmd:"" name:"hw" help:"List the board's lines and sensors, or try a line."`
	Modbus     modbusCommands    `cmd:"" help:"Read a Modbus machine's registers, to find its points."`
	OPCUA      opcuaCommands     `cmd:"" name:"opcua" help:"Browse an OPC UA server, to find its points."`
	Passwd     passwdCommand     `cmd:"" help:"Add, change or remove an account in a password file."`
	Verify     verifyCommand     `cmd:"" help:"Check every record in the data folder of a stopped gateway."`
	Export     exportCommand     `cmd:"" help:"Write a Stream of a stopped gateway as JSON Lines."`
	Completion completionCommand `cmd:"" help:"Print a completion script for bash, zsh or fish."`
	Version    versionCommand    `cmd:"" help:"Show the version, commit and storage format."`
}

// Main runs a command line, and returns its exit code.
func Main(ctx context.Context, args []string, p Process) int {
	var grammar any = &commands{}
	if len(args) > 0 && args[0] == "run" { // to parse for every command would take a sixth of the time to the first ack
		grammar = &runOnly{}
	}
	helped, engines := false, config.Engines()
	parser := kong.Must(grammar,
		kong.Name("sluice"),
		kong.Description("Keeps factory messages on flash and forwards them to Kafka."),
		kong.Writers(p.Stdout, p.Stderr),
		kong.Exit(func(int) { helped = true }),
		kong.ConfigureHelp(kong.HelpOptions{Compact: true}),
		kong.BindTo(ctx, (*context.Context)(nil)),
		kong.Bind(p, hw.Local()),
		kong.Vars{"engines": strings.Join(engines, ","), "engines_in_words": english.WordSeries(engines, "or")},
		kong.KindMapper(reflect.String, kong.MapperFunc(keepBytes)),
	)
	if len(args) > 0 && args[0] == completeWord {
		p.printf("%s", completions(parser.Model.Node, args[1:]))
		return 0
	}
	switch {
	case len(args) == 0:
		args = []string{"--help"}
	case args[0] == "help":
		args = slices.Concat(args[1:], []string{"--help"})
	case args[0] == "--version":
		args = []string{"version"}
	case len(args) > 2 && (args[0] == "--config" || args[0] == "-c"):
		args = slices.Concat(args[2:], args[:2])
	}
	command, err := parser.Parse(args)
	if helped {
		return 0
	} else if err != nil {
		remedy := "see sluice --help"
		if strings.HasPrefix(err.Error(), "unknown flag") && (args[0] == "pub" || slices.Contains(args, "try")) {
			remedy = "put -- before a payload that starts with -"
		}
		p.errorf("sluice: %v; %s\n", err, remedy)
		return exitUsage
	}
	if err := command.Run(); err != nil {
		if !errors.Is(err, errReported) && !errors.Is(err, syscall.EPIPE) { // the latter as when piped into head
			p.errorf("%s\n", plainLines(err.Error()))
		}
		return exitFailure
	}
	return 0
}

// errReported fails a command that has said why.
var errReported = errors.New("see above")

// keepBytes takes the place of the parser's own way with text, which replaces bytes that are not UTF-8.
func keepBytes(ctx *kong.DecodeContext, target reflect.Value) error {
	token, err := ctx.Scan.PopValue("string")
	if err == nil {
		target.SetString(token.String())
	}
	return err
}

func (p Process) printf(format string, args ...any) { _, _ = fmt.Fprintf(p.Stdout, format, args...) }
func (p Process) errorf(format string, args ...any) { _, _ = fmt.Fprintf(p.Stderr, format, args...) }

func (p Process) printJSON(v any) error {
	e := json.NewEncoder(p.Stdout)
	e.SetIndent("", "  ")
	e.SetEscapeHTML(false)
	return e.Encode(v)
}

// plain quotes text from elsewhere if it could move a terminal's cursor, or is not UTF-8.
func plain(s string) string {
	if !utf8.ValidString(s) || strings.ContainsFunc(s, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return strconv.Quote(s)
	}
	return s
}

func plainLines(text string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = plain(line)
	}
	return strings.Join(lines, "\n")
}

type configFlag struct {
	Config string `short:"c" placeholder:"FILE" env:"SLUICE_CONFIG" help:"The config file. Without one, Sluice uses loopback and your state folder."`
}

func (f configFlag) load() (*config.Config, error) { return config.Load(f.Config) }

// folderFlags find a data folder, without needing the config's secrets.
type folderFlags struct {
	configFlag
	DataDir string `placeholder:"DIR" help:"The data folder, instead of the config's."`
}

func (f folderFlags) dataDir() (string, error) {
	if f.DataDir != "" {
		return f.DataDir, nil
	}
	return config.DataDir(f.Config)
}

type versionCommand struct {
	JSON bool `help:"Print JSON."`
}

func (c versionCommand) Run(p Process) error {
	b := daemon.Build()
	if c.JSON {
		return p.printJSON(b)
	}
	p.printf("sluice %s, commit %s, storage format %d\n", b.Version, b.Commit, b.StorageFormat)
	if b.Core {
		p.printf("this is the core build\n")
	}
	return nil
}
