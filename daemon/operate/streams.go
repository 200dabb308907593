package operate

import (
	"context"
	"errors"
	"fmt"

	"github.com/sluice-mq/sluice/daemon/admin"
	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/router/replay"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/router/topic"
	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/worker"
)

// A Place is one in a Stream: in each Shard, or in the one given. With none of
// Offset, Since and Last it is the oldest record.
// It is also the commands' flags, but the API takes only an RFC 3339 time for Since.
type Place struct {
	Shard  *int    `json:"shard,omitempty" placeholder:"N" help:"Only this Shard."`
	Offset *uint64 `json:"offset,omitempty" xor:"place" placeholder:"N" help:"From this offset; 0 is the oldest record."`
	Since  string  `json:"since,omitempty" xor:"place" placeholder:"TIME" help:"From a time, such as 2026-03-01T08:00:00Z, or from a while ago, such as 15m."`
	Last   *uint64 `json:"last,omitempty" xor:"place" short:"n" placeholder:"N" help:"From the last N records of each Shard; 0 is the end."`
}

// offsets returns where a Place is in each of its Shards.
func (p Place) offsets(s *stream.Stream) (map[int]uint64, error) {
	shards := s.Shards()
	switch {
	case p.Offset != nil && p.Last != nil || p.Since != "" && (p.Offset != nil || p.Last != nil):
		return nil, errors.New("give only one of offset, since and last")
	case p.Shard != nil && (*p.Shard < 0 || *p.Shard >= len(shards)):
		return nil, fmt.Errorf("the Stream has Shards 0 to %d", len(shards)-1)
	case p.Offset != nil && p.Shard == nil && len(shards) > 1:
		return nil, errors.New("each Shard has its own offsets; give the shard")
	}
	offsets := map[int]uint64{}
	for shard, l := range shards {
		var err error
		switch b := l.Bounds(); {
		case p.Shard != nil && *p.Shard != shard:
		case p.Offset != nil && *p.Offset > b.Next:
			err = fmt.Errorf("the Shard ends at offset %d", b.Next)
		case p.Offset != nil:
			offsets[shard] = max(*p.Offset, b.First)
		case p.Last != nil:
			offsets[shard] = b.Next - min(*p.Last, b.Next-b.First)
		default:
			offsets[shard], err = offsetAt(s, shard, "since", p.Since, b.First)
		}
		if err != nil {
			return nil, err
		}
	}
	return offsets, nil
}

// A Read asks for what a Destination holds.
type Read struct {
	Target
	Filter string `json:"filter,omitempty"`
	// Limit caps the Messages, and MaxPayload the bytes shown of each, unless they are 0.
	Limit      int `json:"limit,omitempty"`
	MaxPayload int `json:"max_payload,omitempty"`
}

// A reading collects what a Read wants into batches.
type reading struct {
	Read
	send        sender
	batch       []admin.Message
	bytes, sent int
	damaged     uint64 // since the last that was added
}

const batchBytes = 64 << 10

var errEnough = errors.New("the limit is reached")

// run calls read, which returns the first error of add.
func (in Read) run(send sender, read func(*reading) error) error {
	if in.Filter != "" {
		if err := topic.CheckFilter(in.Filter); err != nil {
			return err
		}
	}
	r := &reading{Read: in, send: send}
	if err := read(r); err != nil && !errors.Is(err, errEnough) {
		return err
	}
	return r.flush()
}

func (r *reading) add(m *router.Message, shard int, offset uint64) error {
	if r.Filter != "" && !topic.Match(r.Filter, m.Topic) {
		return nil
	}
	shown := admin.Show(m, r.MaxPayload)
	shown.Shard, shown.Offset, shown.Damaged, r.damaged = &shard, &offset, r.damaged, 0
	r.batch, r.bytes, r.sent = append(r.batch, shown), r.bytes+shown.Size(), r.sent+1
	if r.sent == r.Limit {
		return errEnough
	} else if r.bytes >= batchBytes {
		return r.flush()
	}
	return nil
}

func (r *reading) flush() error {
	batch := r.batch
	r.batch, r.bytes = nil, 0
	return r.send(batch)
}

// A StreamRead asks for a Stream's records, and with Follow for those to come.
type StreamRead struct {
	Read
	Place
	Follow bool `json:"follow,omitempty"`
}

func (r *Routes) readStream(ctx context.Context, in StreamRead, send sender) error {
	_, s, err := find(r, stream.Kind, in.Target)
	if err != nil {
		return err
	}
	next, err := in.offsets(s)
	if err != nil {
		return err
	}
	wake := worker.NewSignal()
	for shard := range next {
		defer s.Shards()[shard].Watch(wake.Send)()
	}
	return in.run(send, func(out *reading) error {
		for {
			if err := readToEnd(ctx, s, next, out); err != nil || !in.Follow {
				return err
			}
			if err := out.flush(); err != nil {
				return err
			}
			if !worker.Wait(ctx, wake) {
				return ctx.Err()
			}
		}
	})
}

// readToEnd reads each Shard in turn up to its present end, and moves next there.
func readToEnd(ctx context.Context, s *stream.Stream, next map[int]uint64, out *reading) error {
	var page wal.Page
	for shard, l := range s.Shards() {
		from, wanted := next[shard]
		for end := l.Bounds().Next; wanted && from < end; from = page.Next {
			if err := errors.Join(l.Read(from, &page), ctx.Err()); err != nil {
				return err
			}
			out.damaged += page.Damaged.Len()
			for _, record := range page.Records {
				var m router.Message
				if m.Decode(record.Data) != nil {
					out.damaged++
					continue
				}
				if err := out.add(&m, shard, record.Offset); err != nil {
					return err
				}
			}
			next[shard] = page.Next
		}
	}
	return nil
}

// deleteStream removes the records of a Stream that was taken out of the config,
// or the whole of one that a client made.
func (r *Routes) deleteStream(ctx context.Context, in Target) (*Count, error) {
	switch n, s, err := find(r, stream.Kind, in); {
	case err != nil:
		return remove(ctx, r, stream.Kind, in, "records")
	case s.Options().Created:
		records, err := stream.Delete(ctx, access.Trusted(n), in.Name)
		return &Count{Messages: records}, err
	}
	return nil, errors.New("the Stream is in the config; take it out first")
}

// A Group names a consumer group of the Target, which is a Stream.
type Group struct {
	Target
	Group string `json:"group"`
}

// A GroupMove puts a group at a Place.
type GroupMove struct {
	Group
	Place
}

func (r *Routes) moveGroup(ctx context.Context, in GroupMove) (struct{}, error) {
	n, s, err := find(r, stream.Kind, in.Target)
	if err != nil {
		return struct{}{}, err
	}
	offsets, err := in.offsets(s)
	if err != nil {
		return struct{}{}, err
	}
	for shard, offset := range offsets {
		to := feed.Start{Origin: feed.AtOffset, Offset: offset, OneShard: true, Shard: shard, Group: in.Group.Group}
		if err := replay.In(n).Move(ctx, s, to); err != nil {
			return struct{}{}, err
		}
	}
	n.Storage().Logger.Info("an operator moved a group", "event", "operator", "stream", in.Name, "group", in.Group.Group, "offsets", offsets)
	return struct{}{}, nil
}

func (r *Routes) deleteGroup(ctx context.Context, in Group) (struct{}, error) {
	n, _, err := find(r, stream.Kind, in.Target)
	if errors.Is(err, feed.ErrNotFound) { // the group may outlive its Stream
		n, err = r.namespace(in.Namespace)
	}
	if err == nil {
		err = replay.In(n).Delete(ctx, in.Name, in.Group)
	}
	if err == nil {
		n.Storage().Logger.Info("an operator deleted a group", "event", "operator", "stream", in.Name, "group", in.Group)
	}
	return struct{}{}, err
}
