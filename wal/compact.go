package wal

import (
	"context"
	"errors"
	"slices"
)

// Compaction copies what is live to the head of a Log, waits until the copies are
// on flash, and only then trims the originals. A power cut in between leaves
// both, so each user's records say which are copies.

// A Copier appends compaction's copies. They share syncs, and none is stored if an earlier one is not.
type Copier struct {
	write Write
	store *Store
}

// Append adds copies, all or none, and sets their Offsets.
func (c *Copier) Append(ctx context.Context, copies ...Entry) error {
	if len(copies) == 0 {
		return nil
	}
	c.store, c.write.Entries, c.write.Lazy = copies[0].Log.store, copies, true
	ticket, err := c.store.Append(ctx, &c.write)
	if err == nil {
		c.write.After = ticket
	}
	return err
}

// Sync returns nil once all that Append took is on flash. It must be called after
// an error too, or the next compaction would not find the copies and would repeat them.
func (c *Copier) Sync() error {
	if c.write.After != (Ticket{}) {
		_ = c.store.Flush() // the Ticket has the outcome
	}
	return c.write.After.Wait()
}

// CopyForward scans a range of offsets, appends what live gives for each Page, and syncs that.
func (l *Log) CopyForward(ctx context.Context, from, end uint64, live func(*Page) ([]Entry, error)) error {
	var copier Copier
	err := l.Scan(ctx, from, end, func(p *Page) error {
		copies, err := live(p)
		if err != nil {
			return err
		}
		return copier.Append(ctx, copies...)
	})
	return errors.Join(err, copier.Sync())
}

// Scan visits the records from one offset up to another, or to the Log's end, a small Page at a time.
func (l *Log) Scan(ctx context.Context, from, end uint64, visit func(*Page) error) error {
	page := Page{MaxBytes: 16 << 10}
	for end = min(end, l.Bounds().Next); from < end && ctx.Err() == nil; from = page.Next {
		if err := l.ReadContext(ctx, from, &page); err != nil {
			return err
		}
		page.Records = slices.DeleteFunc(page.Records, func(r Record) bool { return r.Offset >= end })
		if err := visit(&page); err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}
