package cli

import (
	"context"
	"errors"
	"io"
	"net/http"

	"github.com/sluice-mq/sluice/daemon/operate"
)

type lookupCommand struct {
	liveFlags
	Stream    string `arg:"" help:"The Stream to look in."`
	Key       string `xor:"key" placeholder:"TEXT" help:"The key, such as a serial number."`
	KeyBase64 string `xor:"key" name:"key-base64" placeholder:"TEXT" help:"A key that is not text."`
	Tag       string `placeholder:"TEXT" help:"The tag. With a key too, a record must have both."`
	Filter    string `placeholder:"FILTER" help:"Only these Topics, such as 'factory/+/test'."`
	Since     string `placeholder:"TIME" help:"From a time, such as 2026-03-01T08:00:00Z, or from a while ago, such as 15m."`
	Until     string `placeholder:"TIME" help:"Before a time, or before a while ago."`
	Limit     uint32 `short:"n" placeholder:"N" help:"Only the newest N. The default is all."`
	Namespace string `placeholder:"NAME" help:"Its namespace, if more than one has the name."`
}

func (c lookupCommand) Run(ctx context.Context, p Process) (err error) {
	in := operate.Lookup{
		Read: operate.Read{Target: target(c.Namespace, c.Stream), Filter: c.Filter, Limit: int(c.Limit)},
		Key:  c.Key, KeyBase64: c.KeyBase64, Tag: c.Tag,
	}
	if c.Key+c.KeyBase64+c.Tag == "" {
		return errors.New("give a --key or a --tag to look for")
	}
	if in.Since, err = parseTimeFlag("--since", c.Since); err != nil {
		return err
	}
	if in.Until, err = parseTimeFlag("--until", c.Until); err != nil {
		return err
	}
	out := &watchedWriter{Writer: p.Stdout}
	p.Stdout = out
	if err = c.messages(ctx, p, operate.LookupPath, in); err == nil && !out.written && ctx.Err() == nil {
		return errors.New("no record matches")
	}
	return err
}

type watchedWriter struct {
	io.Writer
	written bool
}

func (w *watchedWriter) Write(p []byte) (int, error) {
	w.written = true
	return w.Writer.Write(p)
}

type reindexStream struct{ targetFlags }

func (c reindexStream) Run(ctx context.Context, p Process) error {
	var out operate.Count
	if err := c.call(ctx, http.MethodPost, operate.ReindexPath, c.target(), &out); err != nil {
		return err
	}
	return c.report(p, out, "indexing %s records again; to follow that, see sluice streams show %s", count(out.Messages), plain(c.Name))
}
