package kafka

import (
	"cmp"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice-mq/sluice/adapters/kafka/internal/batch"
	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/worker"
)

const (
	// batchSlack is for clients that leave a batch's framing out of their own limit.
	batchSlack = 16 << 10
	// A batch is published in parts of at most this many records, and this many bytes
	// that it did not itself hold. A megabyte of tiny records would otherwise take fifty.
	partRecords, partBytes = 1024, 1 << 20
	// messageBytes is about what a record costs on its way to a round, and headerBytes each of its headers.
	messageBytes, headerBytes = 400, 48
	// manyPartitions is the size of a request behind which no other is read. One that
	// is larger takes wideBytes, which is what maxItems of them and their response can cost.
	manyPartitions, wideBytes = 64, 1 << 20
	// maxExplained is how many of a request's refusals have words besides their code.
	maxExplained = 16
)

// errNotStored wraps a refusal by the router, which has counted it.
var errNotStored = errors.New("not stored")

// An outcome is what became of one partition's batch. It stands once the ticket succeeds.
type outcome struct {
	offset, first int64
	records       int32
	ticket        wal.Ticket
	err           error
}

// readProduce publishes each batch as it comes off the socket. kmsg would need
// the whole request in memory, and stock clients send up to 100 MiB in one.
func (c *conn) readProduce(version int16, correlation int32) error {
	t := &pendingProduce{call: call{conn: c, correlation: correlation}, out: kmsg.ProduceResponse{Version: version}}
	if err := t.read(); err != nil {
		t.held.release()
		return err
	}
	t.respond, t.held = t.settle, append(t.held, func() { c.unansweredItems.Add(-t.items) })
	if c.unansweredItems.Add(t.items) > 2*manyPartitions || t.wide() {
		t.done = make(chan struct{})
	}
	return c.queueReply(&t.call)
}

// A pendingProduce is what a Produce keeps until it is answered.
type pendingProduce struct {
	call
	acks            int16
	out             kmsg.ProduceResponse
	outcomes        []outcome
	items, refusals int32
}

func (t *pendingProduce) wide() bool { return t.items > manyPartitions }

// count comes before each topic or partition.
func (t *pendingProduce) count() error {
	switch t.items++; {
	case t.items > maxItems:
		return errTooMany
	case t.items == manyPartitions+1:
		return t.holdForRequest(&t.held, t.server.wide, wideBytes)
	}
	return nil
}

func (t *pendingProduce) read() error {
	f := &t.frame
	f.flexible = t.out.IsFlexible()
	f.skipTags()
	var refused error
	if t.out.Version >= 3 && f.text() != "" {
		refused = batch.ErrTransactional
	}
	t.acks = f.int16()
	f.int32() // the timeout is for replicas
	if t.acks < -1 || t.acks > 1 {
		refused = refusal(kerr.InvalidRequiredAcks, "acks is none of 0, 1 and all")
	}
	for topics := f.length(); topics > 0 && f.err == nil; topics-- {
		if err := t.count(); err != nil {
			return err
		}
		answer := kmsg.ProduceResponseTopic{Topic: f.text()}
		for partitions := f.length(); partitions > 0 && f.err == nil; partitions-- {
			if err := t.count(); err != nil {
				return err
			}
			p := kmsg.NewProduceResponseTopicPartition()
			p.Partition = f.int32()
			if refused == nil && !t.wide() { // one that holds a budget pays with its next request
				refused = t.awaitRate()
			}
			o := t.readBatch(answer.Topic, p.Partition, t.acks, refused)
			if o.err != nil {
				if !errors.Is(o.err, errNotStored) && !errors.Is(o.err, access.ErrDenied) {
					t.tenant.refused.Add(uint64(max(o.records, 1)))
				}
				if t.refusals++; t.refusals > maxExplained {
					o.err = kerr.ErrorForCode(codeOf(o.err))
				}
			}
			t.outcomes, answer.Partitions = append(t.outcomes, o), append(answer.Partitions, p)
			f.skipTags()
		}
		t.out.Topics = append(t.out.Topics, answer)
		f.skipTags()
	}
	f.skip(f.left)
	return f.err
}

// settle waits for the syncs. With no response to carry an error, the connection ends, as in Kafka.
func (t *pendingProduce) settle() (kmsg.Response, error) {
	var last error
	outcomes, explained := t.outcomes, 0
	for _, answer := range t.out.Topics {
		for i := range answer.Partitions {
			p, o := &answer.Partitions[i], outcomes[0]
			outcomes = outcomes[1:]
			if o.err == nil && t.acks != 0 {
				o.err = o.ticket.Wait()
			}
			p.BaseOffset, p.LogStartOffset = o.offset, o.first
			if o.err != nil {
				p.ErrorCode, explained = codeOf(o.err), explained+1
				if explained <= maxExplained {
					p.ErrorMessage = new(o.err.Error())
				}
				p.BaseOffset, last = -1, o.err
				t.socket.Counts.Refused.Add(uint64(max(o.records, 1)))
				t.socket.Complain("refused a Kafka producer's batch", o.err, "topic", answer.Topic, "partition", p.Partition)
			}
		}
	}
	if t.acks == 0 {
		return nil, last
	}
	t.out.ThrottleMillis = int32(min(t.handle.ThrottleTime().Milliseconds(), math.MaxInt32))
	return &t.out, nil
}

// awaitRate slows a producer between its batches, when it holds no budget and no lock.
func (c *conn) awaitRate() error {
	for wait := c.handle.ThrottleTime(); wait > 0; wait = c.handle.ThrottleTime() {
		if !worker.Sleep(c.ctx, min(wait, time.Second)) { // a reload may lift the limit
			return c.ctx.Err()
		}
		c.readBy(time.Now().Add(transferWait)) // the wait was not the client's doing
	}
	return nil
}

func (c *conn) readBatch(name string, partition int32, acks int16, refused error) (o outcome) {
	f := &c.frame
	var held reservations
	defer held.release()
	size := f.length()
	if refused == nil && size > c.server.options.MaxBatchBytes+batchSlack {
		refused = batch.ErrTooLarge
	}
	if refused == nil {
		refused = held.take(c.ctx, c.server.incoming, size)
	}
	c.readBy(time.Now().Add(transferWait))
	if refused != nil {
		f.skip(size)
		return outcome{err: refused}
	}
	data := held.borrow(size)
	c.readHolds = c.server.incoming.ifCounted(size)
	f.read(data)
	c.readHolds = nil
	if f.err != nil {
		return outcome{err: f.err}
	}
	defer func() { c.readBy(time.Now().Add(transferWait)) }() // a publish may be held back for longer
	p := batchWrite{conn: c, name: name, topic: topicName(name), partition: partition, qos: router.AtLeastOnce}
	if acks == 0 {
		p.qos = router.AtMostOnce
	}
	if err := cmp.Or(p.batch.Read(data), c.handle.CheckWrite(p.topic)); err != nil {
		return outcome{err: err}
	}
	if err := p.open(&held); err != nil {
		return outcome{err: err}
	}
	c.socket.Counts.Received.Add(uint64(p.batch.NumRecords))
	// A reload may replace the Stream between the lookup and the publish.
	for o.err = stream.ErrClosed; errors.Is(o.err, stream.ErrClosed); {
		o = p.store()
	}
	o.records = p.batch.NumRecords
	return o
}

// A batchWrite is one batch on its way into a Shard.
type batchWrite struct {
	*conn
	// name is the Kafka topic.
	name, topic string
	partition   int32
	qos         router.QoS
	batch       batch.Batch

	stream *stream.Stream
	log    *wal.Log
	// progress counts the records that are in, and has the first one's offset.
	progress sent
	ticket   wal.Ticket
}

// recordBytes is what each record costs beyond its own bytes.
func (p *batchWrite) recordBytes() int {
	return messageBytes + len(p.topic) + len(p.id) + len(p.handle.Account())
}

// open decompresses and checks the batch. It tries a small room first, since few say how large they are.
func (p *batchWrite) open(held *reservations) error {
	s, b := p.server, &p.batch
	staging := func(plainBytes int) int { // a header may be as short as two bytes
		return plainBytes + min(int(min(b.NumRecords, partRecords))*p.recordBytes()+plainBytes/2*headerBytes/8, partBytes)
	}
	if !b.Compressed() {
		return cmp.Or(held.take(p.ctx, s.staged, staging(len(b.Records))), b.Check())
	}
	limit := 2 * s.options.MaxBatchBytes
	for size := min(max(32<<10, 2*len(b.Records)), limit/2); ; size = min(4*size, limit) {
		var try reservations
		err := try.take(p.ctx, s.staged, size+staging(size))
		if err == nil {
			err = s.inflater.Inflate(b, try.borrow(size)[:0:size])
		}
		if err == nil {
			*held = append(*held, try...)
			return b.Check()
		}
		try.release()
		if !errors.Is(err, batch.ErrTooLarge) || size == limit {
			return err
		}
	}
}

func (p *batchWrite) store() (o outcome) {
	if p.stream, o.err = p.ensureStream(p.name); o.err != nil {
		return o
	}
	if p.stream.Options().Internal {
		return outcome{err: refusal(kerr.TopicAuthorizationFailed, "only the gateway writes to %s", p.name)}
	}
	if p.log, o.err = shardOf(p.stream, p.partition); o.err != nil {
		return o
	}
	if p.batch.ProducerID < 0 {
		o.err = p.publish(nil)
	} else {
		o.err = p.tenant.producers.publishOnce(p)
	}
	return outcome{offset: int64(p.progress.offset), first: int64(p.log.Bounds().First), ticket: p.ticket, err: o.err}
}

// A part is the room for one publish.
type part struct {
	messages []router.Message
	publish  router.Publish
}

var parts = sync.Pool{New: func() any { return new(part) }}

// publish stores the records that progress lacks. A producer's note goes in with each part.
func (p *batchWrite) publish(by *producer) error {
	room := parts.Get().(*part)
	defer func() {
		clear(room.messages)
		room.publish.Target, room.publish.Also, room.publish.After, room.publish.Sender = nil, nil, wal.Ticket{}, nil
		parts.Put(room)
	}()
	count, records := p.batch.NumRecords, p.batch.Start()
	room.messages = append(room.messages[:0], make([]router.Message, min(count, partRecords))...)
	for range p.progress.done {
		_ = records.Next(&room.messages[0]) // they were all checked
	}
	for locked := false; p.progress.done < count; locked = true {
		done := p.progress.done + p.fill(room, &records, count-p.progress.done)
		lock := &p.server.shardLocks[crc32.ChecksumIEEE([]byte(p.log.Name()))%uint32(len(p.server.shardLocks))]
		if !locked && done < count {
			lock.Lock()
			defer lock.Unlock()
		} else if !locked {
			lock.RLock()
			defer lock.RUnlock()
		}
		if err := p.publishPart(&room.publish, done, by); err != nil {
			return err
		}
	}
	return nil
}

func (p *batchWrite) fill(room *part, records *batch.Records, left int32) (count int32) {
	list := room.publish.Messages[:0]
	for bytes := 0; count < min(left, partRecords) && bytes < partBytes; count++ {
		m := &room.messages[count]
		_ = records.Next(m)
		m.Topic, m.Sender, m.QoS = p.topic, p.id, p.qos
		list, bytes = append(list, m), bytes+p.recordBytes()+(len(m.Headers)+len(m.Tags))*headerBytes
	}
	room.publish.Messages = list
	return count
}

func (p *batchWrite) publishPart(part *router.Publish, done int32, by *producer) error {
	after := p.progress
	after.first, after.count, after.done = p.batch.FirstSequence, p.batch.NumRecords, done
	if p.progress.done == 0 {
		after.offset = p.log.Bounds().Next // at the least
	}
	part.Target, part.Shard, part.After, part.Also = p.stream, int(p.partition), p.ticket, nil
	part.Sender = p.socket.Sender()
	part.AllOrNothing = p.qos > router.AtMostOnce // a producer tries a batch again and again
	if by != nil {
		part.Also = []wal.Entry{by.entry(p.batch.ProducerEpoch, after)}
	}
	ticket, err := p.handle.PublishUnthrottled(p.ctx, part)
	if err != nil {
		return fmt.Errorf("%w: %w", errNotStored, err)
	}
	if p.progress.done == 0 {
		after.offset, after.exact = part.Stored()[0].Offset, true
	}
	p.progress, p.ticket = after, ticket
	if p.qos > router.AtMostOnce {
		p.lastTicket = ticket
	}
	if by != nil {
		by.sequence, by.last = by.with(p.batch.ProducerEpoch, after), ticket
	}
	return nil
}
