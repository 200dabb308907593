package kafka

import (
	"errors"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice-mq/sluice/adapters/kafka/internal/batch"
	"github.com/sluice-mq/sluice/adapters/listen"
	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/worker"
)

const (
	// fetchRoom is the buffer for a response, whose records take up to maxFetchBytes, or else are one.
	fetchRoom, maxFetchBytes = 256 << 10, 224 << 10
	// minShareBytes is the least that a partition gets when many have records.
	minShareBytes = 4 << 10
	// maxScanBytes bounds the reading for a client that may see few of the records.
	maxScanBytes = 4 << 20
	maxFetchWait = 30 * time.Second
)

var pages = sync.Pool{New: func() any { return new(wal.Page) }}

// A source is a partition that has records for a fetch.
type source struct {
	stream *stream.Stream
	log    *wal.Log
	asked  *kmsg.FetchRequestTopicPartition
	out    *kmsg.FetchResponseTopicPartition
}

// fetch keeps no sessions, so every request names all its partitions.
func (c *call) fetch(in *kmsg.FetchRequest, out *kmsg.FetchResponse) error {
	if err := checkCount(in.Topics, func(t kmsg.FetchRequestTopic) int { return len(t.Partitions) }); err != nil {
		return err
	}
	if in.SessionID != 0 && in.SessionEpoch > 0 {
		out.ErrorCode = kerr.FetchSessionIDNotFound.Code
		return nil
	}
	deadline := time.Now().Add(min(time.Duration(in.MaxWaitMillis)*time.Millisecond, maxFetchWait))
	giveBack, mayWait := c.server.polling.try(trimFetch(in))
	if mayWait {
		defer giveBack()
	}
	var grew worker.Signal
	for {
		g := gathering{call: c}
		sources, failed := c.describePartitions(in, out)
		enough, err := g.gather(in, sources)
		if err != nil {
			return err
		}
		if failed || enough || !mayWait || !time.Now().Before(deadline) {
			c.socket.Counts.Sent.Add(uint64(g.records))
			g.noteHidden()
			return nil
		}
		out.Topics, c.sizeHint = nil, 0
		c.held.release()
		if grew == nil {
			grew = worker.NewSignal()
			defer c.watch(in, grew)()
			continue // for what came just before the watch
		}
		select {
		case <-grew:
		case <-time.After(time.Until(deadline)):
		case <-c.ctx.Done():
			return c.ctx.Err()
		}
	}
}

var errHidden = errors.New("the account may not read their Topics; if it should, add a topic read line to auth.acl_file and move its group back")

// noteHidden counts what was passed over, and says so once, since the consumer cannot tell.
func (g *gathering) noteHidden() {
	n := uint64(g.hidden)
	if n == 0 {
		return
	}
	g.tenant.hidden.Add(n)
	if g.socket.Counts.Dropped.Add(n) == n {
		g.socket.Complain("a Kafka consumer is passing over records", errHidden, "topic", g.hiddenTopic)
	}
}

// trimFetch drops what a fetch does not use, since a long poll would keep it. It returns about the size of the rest.
func trimFetch(in *kmsg.FetchRequest) (bytes int) {
	const itemBytes = 96
	*in = kmsg.FetchRequest{Version: in.Version, MinBytes: in.MinBytes, MaxBytes: in.MaxBytes, Topics: in.Topics}
	for i, t := range in.Topics {
		in.Topics[i] = kmsg.FetchRequestTopic{Topic: t.Topic, Partitions: t.Partitions}
		for j := range t.Partitions {
			t.Partitions[j].UnknownTags = kmsg.Tags{}
		}
		bytes += len(t.Topic) + (1+len(t.Partitions))*itemBytes
	}
	return bytes
}

func (c *call) watch(in *kmsg.FetchRequest, grew worker.Signal) (stop func()) {
	var stops reservations
	watched := map[*wal.Log]bool{}
	for _, t := range in.Topics {
		for _, p := range t.Partitions {
			if l, err := c.findShard(t.Topic, p.Partition); err == nil && !watched[l] {
				watched[l], stops = true, append(stops, l.Watch(grew.Send))
			}
		}
	}
	return stops.release
}

// describePartitions fills in all of the response but its records.
func (c *call) describePartitions(in *kmsg.FetchRequest, out *kmsg.FetchResponse) (sources []source, failed bool) {
	out.Topics = make([]kmsg.FetchResponseTopic, len(in.Topics))
	for i, t := range in.Topics {
		s, missing := c.findReadable(t.Topic)
		answers := make([]kmsg.FetchResponseTopicPartition, len(t.Partitions))
		out.Topics[i] = kmsg.FetchResponseTopic{Topic: t.Topic, Partitions: answers}
		c.sizeHint += 16 + len(t.Topic) + 48*len(answers)
		for j := range answers {
			asked, p := &t.Partitions[j], &answers[j]
			p.Default()
			p.Partition, p.HighWatermark, p.RecordBatches = asked.Partition, -1, []byte{}
			l, err := (*wal.Log)(nil), missing
			if err == nil {
				l, err = shardOf(s, asked.Partition)
			}
			if err == nil {
				b := l.Bounds()
				p.LogStartOffset, p.HighWatermark, p.LastStableOffset = int64(b.First), int64(b.Next), int64(b.Next)
				if asked.FetchOffset < p.LogStartOffset || asked.FetchOffset > p.HighWatermark {
					err = kerr.OffsetOutOfRange
				} else if asked.FetchOffset < p.HighWatermark {
					sources = append(sources, source{s, l, asked, p})
				}
			}
			p.ErrorCode, failed = codeOf(err), failed || err != nil
		}
	}
	return sources, failed
}

// A gathering is one attempt to fill a response.
type gathering struct {
	*call
	buf              []byte
	page             *wal.Page
	records, scanned int
	// hidden counts the records that it passes over, and hiddenTopic is the first one's.
	hidden      int
	hiddenTopic string
}

// gather shares the response among the sources, so that a long backlog in one hides no other.
func (g *gathering) gather(in *kmsg.FetchRequest, sources []source) (enough bool, err error) {
	if len(sources) == 0 {
		return in.MinBytes <= 0, nil
	}
	if err := g.held.take(g.ctx, g.server.fetching, 1); err != nil {
		return false, err
	}
	page := pages.Get().(*wal.Page)
	defer func() {
		if len(page.Records) == 0 || len(page.Records[0].Data) <= page.MaxBytes { // else it has grown
			pages.Put(page)
		}
	}()
	g.buf, g.page = g.held.borrow(fetchRoom)[:0], page
	total := min(int(in.MaxBytes), maxFetchBytes)
	for i, s := range sources {
		start := len(g.buf)
		if start > 0 && start >= total || g.scanned >= maxScanBytes {
			enough = true
			break
		}
		share := max((total-start)/(len(sources)-i), minShareBytes)
		next, err := g.read(s, min(share, total-start, int(s.asked.PartitionMaxBytes)))
		s.out.ErrorCode, s.out.RecordBatches = codeOf(err), g.buf[start:]
		enough = enough || next < uint64(s.out.HighWatermark) // waiting would bring no more
	}
	g.sizeHint += len(g.buf)
	return enough || len(g.buf) >= int(in.MinBytes), nil
}

// read adds a batch of about the limit. As in Kafka, only a response's first record may be far over it.
func (g *gathering) read(s source, limit int) (next uint64, err error) {
	first, end := uint64(s.asked.FetchOffset), uint64(s.out.HighWatermark)
	prefix := g.server.options.Gateway + "/" + g.handle.Namespace().Name() + "/" + s.stream.Options().Name + "/" + strconv.Itoa(int(s.asked.Partition)) + "/"
	w := batch.NewWriter(g.buf, first, prefix)
	g.page.MaxBytes = min(max(limit, minShareBytes), 64<<10)
	var m router.Message
reading:
	for next = first; next < end && g.scanned < maxScanBytes; next = min(g.page.Next, end) {
		if err = s.log.Read(next, g.page); err == nil && s.log.Bounds().First > next && next == first {
			err = kerr.OffsetOutOfRange // it was trimmed just now, which the client must learn
		}
		if err != nil || g.page.Next <= next || s.log.Bounds().First > next {
			break
		}
		s.stream.CountDamage(s.log, g.page.Damaged)
		for _, r := range g.page.Records {
			if r.Offset >= end || w.Len()+len(r.Data) > limit && g.records+w.Count() > 0 && (w.Count() > 0 || len(r.Data) > minShareBytes) {
				next = min(r.Offset, end)
				break reading
			}
			g.scanned += len(r.Data)
			switch {
			case m.Decode(r.Data) != nil:
			case g.handle.MayRead(m.Topic):
				w.Add(r.Epoch, r.Offset, &m)
			case g.hidden == 0:
				g.hidden, g.hiddenTopic = 1, strings.Clone(listen.Clip(m.Topic))
			default:
				g.hidden++
			}
		}
	}
	if next == first {
		return next, err
	}
	g.buf, g.records = w.Finish(next), g.records+w.Count()
	return next, nil
}
