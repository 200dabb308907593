package kafka

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice-mq/sluice/adapters/kafka/internal/batch"
	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/wal"
)

const latest, earliest = -1, -2

func (c *call) listOffsets(in *kmsg.ListOffsetsRequest, out *kmsg.ListOffsetsResponse) error {
	if err := checkCount(in.Topics, func(t kmsg.ListOffsetsRequestTopic) int { return len(t.Partitions) }); err != nil {
		return err
	}
	for _, t := range in.Topics {
		answer := kmsg.ListOffsetsResponseTopic{Topic: t.Topic}
		for _, asked := range t.Partitions {
			p := kmsg.NewListOffsetsResponseTopicPartition()
			l, err := c.findShard(t.Topic, asked.Partition)
			switch {
			case err != nil:
			case asked.Timestamp == latest:
				p.Offset = int64(l.Bounds().Next)
			case asked.Timestamp == earliest:
				p.Offset = int64(l.Bounds().First)
			case asked.Timestamp < 0:
				err = kerr.UnsupportedVersion
			default:
				err = c.search(l, asked.Timestamp, &p)
			}
			p.Partition, p.ErrorCode = asked.Partition, codeOf(err)
			answer.Partitions = append(answer.Partitions, p)
		}
		out.Topics = append(out.Topics, answer)
	}
	return nil
}

// maxBlocks caps a timeIndex, whose blocks grow instead.
const maxBlocks = 256

// A timeIndex has the latest timestamp in each block of the records that have
// been searched. Producers choose timestamps freely, so a Shard cannot be bisected by them.
type timeIndex struct {
	blocks []block
	// pagesEach is the size of a block, and pages that of the last.
	pagesEach, pages int
}

type block struct {
	next   uint64
	latest int64
}

func (b block) join(later block) block { return block{later.next, max(b.latest, later.latest)} }

func (x *timeIndex) add(page block) {
	if last := len(x.blocks) - 1; last >= 0 && x.pages < x.pagesEach {
		x.blocks[last], x.pages = x.blocks[last].join(page), x.pages+1
		return
	}
	if len(x.blocks) == maxBlocks {
		for i := range maxBlocks / 2 {
			x.blocks[i] = x.blocks[2*i].join(x.blocks[2*i+1])
		}
		x.blocks, x.pagesEach = x.blocks[:maxBlocks/2], 2*x.pagesEach
	}
	x.blocks, x.pages = append(x.blocks, page), 1
}

func (c *call) timeIndexOf(l *wal.Log) *timeIndex {
	all := c.server.timeIndexes
	if all[l] == nil {
		logs := c.handle.Namespace().Storage().Store.Logs()
		maps.DeleteFunc(all, func(old *wal.Log, _ *timeIndex) bool { return !slices.Contains(logs, old) })
		all[l] = &timeIndex{pagesEach: 1}
	}
	x, first := all[l], l.Bounds().First
	x.blocks = slices.DeleteFunc(x.blocks, func(b block) bool { return b.next <= first })
	return x
}

// search finds the first record whose timestamp is that or later. With none, the offset stays -1.
func (c *call) search(l *wal.Log, timestamp int64, out *kmsg.ListOffsetsResponseTopicPartition) error {
	var held reservations
	if err := held.take(c.ctx, c.server.searching, 1); err != nil {
		return err
	}
	defer held.release()
	x, bounds := c.timeIndexOf(l), l.Bounds()
	var page wal.Page
	var m router.Message
	known := slices.Clone(x.blocks)
	for from := bounds.First; from < bounds.Next && out.Offset < 0; {
		if len(known) > 0 && (known[0].latest < timestamp || known[0].next <= from) {
			from, known = max(from, known[0].next), known[1:]
			continue
		}
		if err := l.Read(from, &page); err != nil || c.ctx.Err() != nil || page.Next <= from {
			return cmp.Or(err, c.ctx.Err())
		}
		read := block{page.Next, math.MinInt64}
		for _, r := range page.Records {
			if m.Decode(r.Data) != nil {
				continue
			}
			at := batch.Timestamp(&m)
			read.latest = max(read.latest, at)
			if out.Offset < 0 && at >= timestamp && c.handle.MayRead(m.Topic) {
				out.Offset, out.Timestamp = int64(r.Offset), at
			}
		}
		if from = page.Next; len(x.blocks) == 0 || x.blocks[len(x.blocks)-1].next < from {
			x.add(read)
		}
	}
	return nil
}
