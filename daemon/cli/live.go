package cli

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/term"

	"github.com/sluice-mq/sluice/daemon"
	"github.com/sluice-mq/sluice/daemon/admin"
	"github.com/sluice-mq/sluice/daemon/config"
)

// getWait is how long a daemon may take to say what it knows.
const getWait = 30 * time.Second

// liveFlags are those of a command that talks to a running daemon.
type liveFlags struct {
	folderFlags
	JSON bool `help:"Print JSON."`
}

// dataDir is where the daemon runs, which is not what the config says while a new data_dir waits for a restart.
func (f liveFlags) dataDir() (string, error) {
	dir, err := f.folderFlags.dataDir()
	if err == nil && f.DataDir == "" && f.Config != "" && !admin.HasSocket(dir) {
		if last := config.LastDataDir(f.Config); last != "" && admin.HasSocket(last) {
			return last, nil
		}
	}
	return dir, err
}

func (f liveFlags) call(ctx context.Context, method, path string, in, out any) error {
	dir, err := f.dataDir()
	if err != nil {
		return err
	}
	if method == http.MethodGet {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, getWait)
		defer cancel()
	}
	return admin.Call(ctx, dir, method, path, in, out)
}

func (f liveFlags) status(ctx context.Context) (s *daemon.Status, err error) {
	err = f.call(ctx, http.MethodGet, daemon.StatusPath, nil, &s)
	return s, err
}

// report prints a result as JSON, or else as a line.
func (f liveFlags) report(p Process, result any, format string, args ...any) error {
	if f.JSON {
		return p.printJSON(result)
	}
	p.printf(format+"\n", args...)
	return nil
}

// messages prints each Message that a route gives.
func (f liveFlags) messages(ctx context.Context, p Process, path string, in any) error {
	dir, err := f.dataDir()
	if err != nil {
		return err
	}
	lines := json.NewEncoder(p.Stdout)
	lines.SetEscapeHTML(false)
	return admin.Follow(ctx, dir, path, in, func(m admin.Message) error {
		if f.JSON {
			return lines.Encode(m)
		}
		if m.Damaged > 0 {
			p.errorf("(%s here could not be read: damaged on flash, or changed in the database)\n", count(m.Damaged))
		}
		place := ""
		if m.Offset != nil {
			place = fmt.Sprintf(" %d:%d", *m.Shard, *m.Offset)
		}
		body := string(m.Body())
		if m.Payload == nil {
			body = fmt.Sprintf("%q", body)
		}
		_, err := fmt.Fprintf(p.Stdout, "%s%s %s %s%s\n", m.Time.Local().Format(timeLayout), place, plain(m.Topic), plain(body), whyDead(m))
		if m.Missed > 0 {
			p.errorf("(%s more were missed, as they came too fast)\n", count(m.Missed))
		}
		return err
	})
}

// whyDead is empty but for a dead letter, whose reason is what its reader wants.
func whyDead(m admin.Message) string {
	var why []string
	for _, name := range []string{"sluice-dead-route", "sluice-dead-stage", "sluice-dead-reason"} {
		for _, h := range m.Headers {
			if h[0] == name {
				why = append(why, plain(h[1]))
			}
		}
	}
	if len(why) == 0 {
		return ""
	}
	return " (dead letter: " + strings.Join(why, ": ") + ")"
}

const timeLayout = "2006-01-02T15:04:05.000Z07:00"

type confirmFlag struct {
	Yes bool `short:"y" help:"Do not ask first."`
}

func (f confirmFlag) confirm(p Process, format string, args ...any) error {
	question := fmt.Sprintf(format, args...)
	if f.Yes {
		return nil
	}
	if !p.isInteractive() {
		return fmt.Errorf("%s Nothing was changed; add --yes to go ahead", question)
	}
	p.errorf("%s [y/N] ", plain(question))
	answer, _ := bufio.NewReader(p.Stdin).ReadString('\n')
	if answer = strings.ToLower(strings.TrimSpace(answer)); answer != "y" && answer != "yes" {
		return errors.New("nothing was changed")
	}
	return nil
}

// isInteractive reports whether someone is there to answer a question.
func (p Process) isInteractive() bool {
	in, ok := p.Stdin.(*os.File)
	return ok && term.IsTerminal(int(in.Fd()))
}

// printTable prints a row for each item, under headings that tabs set apart.
func printTable[T any](p Process, headings string, items []T, row func(T) []any) {
	w := tabwriter.NewWriter(p.Stdout, 0, 0, 2, ' ', 0)
	defer w.Flush()
	_, _ = fmt.Fprintln(w, headings)
	for _, item := range items {
		var cells []string
		for _, cell := range row(item) {
			if n, ok := cell.(uint64); ok {
				cell = count(n)
			}
			cells = append(cells, plain(fmt.Sprint(cell)))
		}
		_, _ = fmt.Fprintln(w, strings.Join(cells, "\t"))
	}
}

func size(bytes int64) string { return humanize.IBytes(uint64(max(0, bytes))) }

// usage is as in "4.0 MiB of 1.0 GiB".
func usage(bytes, limit int64) string {
	if limit == 0 {
		return size(bytes)
	}
	return size(bytes) + " of " + size(limit)
}
