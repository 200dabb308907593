package cli

import (
	"bufio"
	"context"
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
	return output(p, f.JSON, result, func(p Process, _ any) { p.printf(format+"\n", args...) })
}

// output prints a result as JSON, or else by a function.
func output[T any](p Process, asJSON bool, result T, text func(Process, T)) error {
	if asJSON {
		return p.printJSON(result)
	}
	text(p, result)
	return nil
}

// get prints what a route of the API answers.
func get[Out any](ctx context.Context, p Process, f liveFlags, path string, in any, text func(Process, Out)) error {
	var out Out
	if err := f.call(ctx, http.MethodGet, path, in, &out); err != nil {
		return err
	}
	return output(p, f.JSON, out, text)
}

// post asks for a change, and reports the answer.
func post[Out any](ctx context.Context, p Process, f liveFlags, path string, in any, line func(Out) string) error {
	var out Out
	if err := f.call(ctx, http.MethodPost, path, in, &out); err != nil {
		return err
	}
	return f.report(p, out, "%s", line(out))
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
	if !isTerminal(p.Stdin) {
		return fmt.Errorf("%s Nothing was changed; add --yes to go ahead", question)
	}
	p.errorf("%s [y/N] ", plain(question))
	answer, _ := bufio.NewReader(p.Stdin).ReadString('\n')
	if answer = strings.ToLower(strings.TrimSpace(answer)); answer != "y" && answer != "yes" {
		return errors.New("nothing was changed")
	}
	return nil
}

// isTerminal reports whether someone is at the other end of a standard stream.
func isTerminal(stream any) bool {
	f, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}

// printTable prints a row for each item, under headings that tabs set apart.
func printTable[T any](p Process, headings string, items []T, row func(T) []any) {
	printRows(p, headings, len(items), func(i int) []any { return row(items[i]) })
}

// printRows is not generic, so it is compiled only once.
func printRows(p Process, headings string, rows int, row func(int) []any) {
	w := tabwriter.NewWriter(p.Stdout, 0, 0, 2, ' ', 0)
	defer w.Flush()
	_, _ = fmt.Fprintln(w, headings)
	for i := range rows {
		var cells []string
		for _, cell := range row(i) {
			if n, ok := cell.(uint64); ok {
				cell = count(n)
			}
			cells = append(cells, plain(fmt.Sprint(cell)))
		}
		_, _ = fmt.Fprintln(w, strings.Join(cells, "\t"))
	}
}

func count(n uint64) string { return humanize.Comma(int64(n)) }

func size(bytes int64) string { return humanize.IBytes(uint64(max(0, bytes))) }

// usage is as in "4.0 MiB of 1.0 GiB".
func usage(bytes, limit int64) string {
	if limit == 0 {
		return size(bytes)
	}
	return size(bytes) + " of " + size(limit)
}
