package cli

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/term"

	"github.com/sluice-mq/sluice/daemon"
	"github.com/sluice-mq/sluice/router/storage"
	"github.com/sluice-mq/sluice/wal"
)

// inspect opens a stopped gateway's data folder, and shows what a start would mend.
func (f folderFlags) inspect(p Process, read func(*storage.Storage) error) error {
	dir, err := f.dataDir()
	if err != nil {
		return err
	}
	log := slog.NewTextHandler(p.Stderr, &slog.HandlerOptions{ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == slog.TimeKey || a.Key == "event" {
			return slog.Attr{}
		}
		return a
	}})
	c, _ := f.load() // only rows in a database need it, and they say so
	return daemon.Inspect(dir, c, slog.New(log), read)
}

// scan reads Logs from first to last, and shows its progress on standard error.
func scan(ctx context.Context, p Process, logs []*wal.Log, visit func(*wal.Log, *wal.Page) error) error {
	var total, done uint64
	for _, l := range logs {
		total += l.Bounds().Next - l.Bounds().First
	}
	every, end := 5*time.Second, "\n"
	if f, ok := p.Stderr.(*os.File); ok && term.IsTerminal(int(f.Fd())) {
		every, end = 200*time.Millisecond, "\r"
	}
	show := func(end string) {
		p.errorf("read %s of %s records (%d%%)%s", count(done), count(total), (done+1)*100/(total+1), end)
	}

	page, shown := wal.Page{MaxBytes: 256 << 10}, time.Now()
	for _, l := range logs {
		b := l.Bounds()
		for from := b.First; from < b.Next; from = page.Next {
			if err := l.Read(from, &page); err != nil {
				return fmt.Errorf("%s, offset %d: %w", l.Name(), from, err)
			}
			if err := cmp.Or(visit(l, &page), ctx.Err()); err != nil {
				return err
			}
			done += page.Next - from
			if time.Since(shown) >= every {
				show(end)
				shown = time.Now()
			}
		}
	}
	show("\n")
	return nil
}

func count(n uint64) string { return humanize.Comma(int64(n)) }
