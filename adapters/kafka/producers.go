package kafka

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice-mq/sluice/adapters/kafka/internal/batch"
	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/control"
	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/router/storage"
	"github.com/sluice-mq/sluice/wal"
)

const (
	// maxProducers caps a namespace's pairs of producer and partition. The longest idle makes way.
	maxProducers = 2048
	// recentBatches is as many as a producer may have in flight.
	recentBatches = 5
	// maxSearchPages bounds the search for a repeated batch's offset.
	maxSearchPages = 256

	noteVersion              = 1
	noteHeadBytes, sentBytes = 11, 21
)

// A sent is one of a producer's batches. docs/kafka.md has the stored form.
type sent struct {
	// first is its sequence number. done counts the records that are stored.
	first, count, done int32
	// offset is its first record's, or else a lower one: a note is written before the offset is known.
	offset uint64
	exact  bool
}

// A sequence is what a producer has stored in one partition.
type sequence struct {
	epoch  int16
	next   int32
	recent []sent // replaced, never changed
}

func (s sequence) with(epoch int16, b sent) sequence {
	var recent []sent
	if epoch == s.epoch {
		recent = slices.DeleteFunc(slices.Clone(s.recent), func(old sent) bool { return old.first == b.first })
	}
	s = sequence{epoch, b.first, append(recent[max(0, len(recent)+1-recentBatches):], b)}
	if b.done == b.count {
		s.next = (b.first + b.count) & math.MaxInt32
	}
	return s
}

func (s sequence) encode(now int64) []byte {
	b := append(make([]byte, 0, noteHeadBytes+len(s.recent)*sentBytes), noteVersion)
	b = binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint16(b, uint16(s.epoch)), uint64(now))
	for _, one := range s.recent {
		for _, n := range [...]int32{one.first, one.count, one.done} {
			b = binary.LittleEndian.AppendUint32(b, uint32(n))
		}
		b = binary.LittleEndian.AppendUint64(b, one.offset)
		b = kbin.AppendBool(b, one.exact)
	}
	return b
}

func decodeSequence(b []byte) (s sequence, written int64) {
	if len(b) < noteHeadBytes || b[0] != noteVersion {
		return s, 0
	}
	epoch, written := int16(binary.LittleEndian.Uint16(b[1:])), int64(binary.LittleEndian.Uint64(b[3:]))
	for b = b[noteHeadBytes:]; len(b) >= sentBytes; b = b[sentBytes:] {
		number := func(at int) int32 { return int32(binary.LittleEndian.Uint32(b[at:])) }
		s = s.with(epoch, sent{number(0), number(4), number(8), binary.LittleEndian.Uint64(b[12:]), b[20] == 1})
	}
	return s, written
}

// producers know a repeated batch by a note in the control Shard, which is stored with the batch or not at all.
type producers struct {
	storage *storage.Storage
	prefix  string

	mu    sync.Mutex
	byKey map[string]*producer
}

// A producer is one in one partition.
type producer struct {
	storage *storage.Storage
	key     string
	// used and users are guarded by producers.mu.
	used  int64
	users int

	mu sync.Mutex
	// The sequence runs ahead of the disk, up to the last Ticket. first is where it
	// began, so that a batch cannot pass a first one that was refused.
	sequence
	first sequence
	last  wal.Ticket
}

func loadProducers(n *namespace.Namespace) (*producers, error) {
	all := &producers{storage: n.Storage(), prefix: "producer/" + n.Name() + "/", byKey: map[string]*producer{}}
	notes, err := all.storage.Control.Scan(all.prefix)
	for rest, note := range notes {
		p := &producer{storage: all.storage, key: all.prefix + rest}
		p.sequence, p.used = decodeSequence(note)
		all.byKey[p.key] = p
	}
	return all, err
}

// use takes a producer that it does not know at its word, as Kafka does.
func (all *producers) use(ctx context.Context, key string, first sequence) (*producer, error) {
	all.mu.Lock()
	defer all.mu.Unlock()
	p := all.byKey[key]
	if p == nil {
		if err := all.makeRoom(ctx); err != nil {
			return nil, err
		}
		p = &producer{storage: all.storage, key: key, sequence: first, first: first}
		all.byKey[key] = p
	}
	p.used, p.users = all.storage.Clock.Now(), p.users+1
	return p, nil
}

func (all *producers) makeRoom(ctx context.Context) error {
	if len(all.byKey) < maxProducers {
		return nil
	}
	var oldest *producer
	for _, p := range all.byKey {
		if p.users == 0 && (oldest == nil || p.used < oldest.used) {
			oldest = p
		}
	}
	if oldest == nil {
		return nil // the cap on connections bounds those in use
	}
	_, err := all.storage.Control.Apply(ctx, control.Change{Key: oldest.key})
	if err == nil {
		delete(all.byKey, oldest.key)
	}
	return err
}

// publishOnce stores a batch if it is the producer's next, and finds it if it is a repeat.
func (all *producers) publishOnce(job *batchWrite) error {
	b := &job.batch
	// To its client, each spelling of a Stream's name is a topic with a sequence of its own.
	// It starts again in a topic that is made again, where a note of the old one would pass a new batch off as a repeat.
	key := fmt.Sprintf("%s%s/%d/%x/%s", all.prefix, job.name, job.partition, b.ProducerID, job.stream.Options().ID)
	p, err := all.use(job.ctx, key, sequence{epoch: b.ProducerEpoch, next: b.FirstSequence})
	if err != nil {
		return err
	}
	defer func() {
		all.mu.Lock()
		defer all.mu.Unlock()
		p.users--
	}()
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.undoFailure(); err != nil {
		return err
	}
	expected := p.next
	job.progress, job.ticket = sent{}, p.last
	switch i := slices.IndexFunc(p.recent, func(s sent) bool { return s.first == b.FirstSequence && s.count == b.NumRecords }); {
	case b.ProducerEpoch < p.epoch:
		return refusal(kerr.InvalidProducerEpoch, "the producer has gone on to epoch %d", p.epoch)
	case b.ProducerEpoch > p.epoch:
		expected = 0
	case i >= 0:
		if job.progress = p.recent[i]; !job.progress.exact {
			job.findOffset()
		}
		if err := job.publish(p); err != nil || job.progress.exact {
			return err
		}
		if err := job.ticket.Wait(); err != nil {
			return err
		}
		return refusal(kerr.DuplicateSequenceNumber, "the batch was stored before, at an offset that is no longer known")
	}
	if b.FirstSequence != expected {
		return refusal(kerr.OutOfOrderSequenceNumber, "the batch has the sequence number %d, and %d is next", b.FirstSequence, expected)
	}
	return job.publish(p)
}

// undoFailure goes back to what is on flash, if the last batch did not get there.
func (p *producer) undoFailure() error {
	// Should one that is under way yet fail, so does all that is published after it.
	if !p.last.Resolved() || p.last.Wait() == nil {
		return nil
	}
	note, err := p.storage.Control.Get(p.key)
	if err != nil {
		return err
	}
	p.sequence, p.last = p.first, wal.Ticket{}
	if note != nil {
		p.sequence, _ = decodeSequence(note)
	}
	return nil
}

func (p *producer) entry(epoch int16, b sent) wal.Entry {
	if n := len(p.recent); !b.exact && n > 0 && p.recent[n-1].exact && p.recent[n-1].first != b.first {
		b.offset = max(b.offset, p.recent[n-1].offset+uint64(p.recent[n-1].done))
	}
	return p.storage.Control.Entry(control.Change{Key: p.key, Value: p.with(epoch, b).encode(p.storage.Clock.Now())})
}

// findOffset looks for the first record of a batch that was the producer's last before a restart.
func (p *batchWrite) findOffset() {
	var want, have router.Message
	var page wal.Page
	records := p.batch.Start()
	_ = records.Next(&want)
	for from, pages := p.progress.offset, 0; pages < maxSearchPages && from >= p.log.Bounds().First; from, pages = page.Next, pages+1 {
		if p.log.Read(from, &page) != nil || page.Next == from {
			return
		}
		for _, r := range page.Records {
			if have.Decode(r.Data) == nil && have.Topic == p.topic && have.HasCreated == want.HasCreated &&
				(!want.HasCreated || have.Created == want.Created) && bytes.Equal(have.Key, want.Key) && bytes.Equal(have.Payload, want.Payload) {
				p.progress.offset, p.progress.exact = r.Offset, true
				return
			}
		}
	}
}

// initProducerID draws ids at random, so that they need no counter on flash and cannot be guessed.
func (c *call) initProducerID(in *kmsg.InitProducerIDRequest, out *kmsg.InitProducerIDResponse) error {
	if in.TransactionalID != nil {
		c.socket.Complain("refused a Kafka producer", batch.ErrTransactional)
		out.ErrorCode, out.ProducerEpoch = codeOf(batch.ErrTransactional), -1
		return nil
	}
	out.ProducerID = rand.Int64()
	return nil
}
