package wal

import (
	"context"
	"fmt"
	"math"

	"github.com/sluice-mq/sluice/wal/worker"
)

// A Log that leaves an engine that compresses for one that does not may grow many times over.
// Past its cap, the next Write would have most of it trimmed.

const (
	// An estimate reads from so many places, at each until it has enough records or bytes.
	sampleCount      = 128
	maxSampleRecords = 128
	maxSampleBytes   = 256 << 10
	// localRecordBytes is about what a record takes beyond its data, in memory or in bolt's pages.
	localRecordBytes = 96
)

// GrowsOn reports whether the Log is compressed, and would not be on an engine with these Traits.
func (l *Log) GrowsOn(to Traits) bool { return l.Traits().Compresses && !to.Compresses }

// BytesOn estimates the space that the Log would take on an engine with these Traits. It reads a bounded sample.
func (l *Log) BytesOn(ctx context.Context, to Traits) (int64, error) {
	b := l.Bounds()
	if !l.GrowsOn(to) {
		return b.Bytes, nil
	}
	bytes := int64(b.Len()) * localRecordBytes
	if to.Remote {
		bytes = int64(b.Len()) * frameHeaderBytes
	}
	page, step := Page{MaxRecords: maxSampleRecords}, max(b.Len()/sampleCount, maxSampleRecords)
	for first := b.First; first < b.Next; first += step {
		part := Span{First: first, Next: min(first+step, b.Next)}
		mean, err := l.meanBytes(ctx, part, &page)
		if err != nil {
			return 0, err
		}
		bytes += int64(mean * float64(part.Len()))
	}
	if to.OnDisk() {
		bytes += bytes / 2 // for bolt's pages that are free or part full
	}
	return bytes, nil
}

// meanBytes is the size of the first records of a Span.
func (l *Log) meanBytes(ctx context.Context, span Span, page *Page) (float64, error) {
	var records, bytes int
	for from := span.First; from < span.Next && records < maxSampleRecords && bytes < maxSampleBytes; from = page.Next {
		if err := l.ReadContext(ctx, from, page); err != nil {
			return 0, err
		}
		for _, r := range page.Records {
			if r.Offset < span.Next {
				records, bytes = records+1, bytes+len(r.Data)
			}
		}
	}
	return float64(bytes) / float64(max(records, 1)), nil
}

// Cap gives the space that the Log's Quota counts, and how much it may before a Write reclaims.
func (l *Log) Cap() (stored, usable int64) {
	if q := l.quota.Load(); q != nil {
		return q.Stored(), q.Usable()
	}
	return l.Bounds().Bytes, math.MaxInt64
}

// awaitCap holds a copy that has outgrown the Log's Quota, until that is raised or enough is trimmed.
func (m *move) awaitCap() error {
	for l := m.log; l.GrowsOn(m.to.engine.Traits()); m.waited += roomPoll {
		if err := m.trim(); err != nil {
			return err
		}
		stored, usable := l.Cap()
		if stored-l.Bounds().Bytes+m.to.shard.Bounds().Bytes <= usable {
			break
		}
		m.progress(m.next, fmt.Errorf("the %s engine does not compress, so the records would pass max_size; raise that, or migrate back to %s",
			m.to.engine.Name(), l.Engine()))
		if !worker.Sleep(m.ctx, roomPoll) {
			break
		}
	}
	return m.ctx.Err()
}
