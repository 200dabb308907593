package cli

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sluice-mq/sluice/daemon"
	"github.com/sluice-mq/sluice/daemon/admin"
	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/router/storage"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/wal"
)

type exportCommand struct {
	folderFlags
	Stream    string `placeholder:"NAME" help:"The Stream to write. Without it, the names are listed."`
	Namespace string `placeholder:"NAME" help:"The Stream's namespace, if not the default one."`
}

func (c exportCommand) Run(ctx context.Context, p Process) error {
	t := target(c.Namespace, c.Stream)
	c.Namespace, c.Stream = cmp.Or(t.Namespace, namespace.Default), t.Name
	return c.inspect(p, func(st *storage.Storage) error {
		logs, err := c.find(st)
		if err != nil {
			return err
		}
		out := bufio.NewWriterSize(p.Stdout, 64<<10)
		lines := json.NewEncoder(out)
		lines.SetEscapeHTML(false)
		var damaged uint64
		skip := func(shard int, first, next uint64) {
			damaged += next - first
			p.errorf("Shard %d: skipped damaged %s\n", shard, offsets(first, next))
		}
		gateway := daemon.LastID(st)
		err = scan(ctx, p, logs, func(l *wal.Log, page *wal.Page) error {
			shard := shardOf(l)
			if d := page.Damaged; d.Len() > 0 {
				skip(shard, d.First, d.Next)
			}
			for _, r := range page.Records {
				var m router.Message
				if m.Decode(r.Data) != nil {
					skip(shard, r.Offset, r.Offset+1)
					continue
				}
				line := admin.Show(&m, 0)
				line.ID = fmt.Sprintf("%s/%s/%s/%d/%s/%d", gateway, c.Namespace, c.Stream, shard, r.Epoch, r.Offset)
				line.Shard, line.Offset = &shard, &r.Offset
				if err := lines.Encode(line); err != nil {
					return err
				}
			}
			return nil
		})
		if err = cmp.Or(err, out.Flush()); err == nil && damaged > 0 {
			return fmt.Errorf("all that is intact was written; damaged records: %s", count(damaged))
		}
		return err
	})
}

func shardOf(l *wal.Log) int {
	_, _, shard, _ := stream.ParseLogName(l.Name())
	return shard
}

func (c exportCommand) find(st *storage.Storage) (logs []*wal.Log, err error) {
	var names []string
	for _, l := range st.Store.Logs() {
		if namespace, name, _, ok := stream.ParseLogName(l.Name()); ok {
			names = append(names, plain(qualified(namespace, name)))
			if namespace == c.Namespace && name == c.Stream {
				logs = append(logs, l)
			}
		}
	}
	if len(logs) == 0 {
		slices.Sort(names)
		return nil, errors.New("give --stream one of the Streams in this data folder: " + cmp.Or(strings.Join(slices.Compact(names), ", "), "it has none"))
	}
	slices.SortStableFunc(logs, func(a, b *wal.Log) int { return cmp.Compare(shardOf(a), shardOf(b)) })
	return logs, nil
}
