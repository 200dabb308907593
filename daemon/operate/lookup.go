package operate

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/sluice-mq/sluice/router/lookup"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/wal"
)

// The routes to a Stream's index.
const (
	LookupPath  = "/api/v1/streams/lookup"
	ReindexPath = "/api/v1/streams/reindex"
)

// A Lookup asks for a Stream's records that have a key, a tag or both.
type Lookup struct {
	Read
	Key       string `json:"key,omitempty"`
	KeyBase64 string `json:"key_base64,omitempty"`
	Tag       string `json:"tag,omitempty"`
	// Since and Until are RFC 3339 times. A record that arrived at Until is left out.
	Since string `json:"since,omitempty"`
	Until string `json:"until,omitempty"`
}

func (in Lookup) query(s *stream.Stream) (q lookup.Query, err error) {
	switch {
	case in.Key != "" && in.KeyBase64 != "":
		return q, errors.New("give key or key_base64, not both")
	case in.Key != "":
		q.Key = []byte(in.Key)
	case in.KeyBase64 != "":
		if q.Key, err = base64.StdEncoding.DecodeString(in.KeyBase64); err != nil {
			return q, errors.New("key_base64 is not base64; use the standard alphabet, with padding, and in a URL write + as %2B")
		}
	case in.Tag == "":
		return q, errors.New("give a key or a tag to look for")
	}
	if in.Tag != "" {
		q.Tag = &in.Tag
	}
	if !s.Options().Index.Answers(q) {
		what := "keys"
		if q.Key == nil {
			what = "tags"
		}
		return q, fmt.Errorf("the Stream %s has no index of %s; set index_%[2]s = true under [streams.%[1]s]", in.Name, what)
	}
	q.Within = make([]wal.Span, len(s.Shards()))
	for shard := range q.Within {
		w := &q.Within[shard]
		if w.First, err = offsetAt(s, shard, "since", in.Since, 0); err != nil {
			return q, err
		}
		if w.Next, err = offsetAt(s, shard, "until", in.Until, math.MaxUint64); err != nil {
			return q, err
		}
	}
	return q, nil
}

func offsetAt(s *stream.Stream, shard int, name, text string, otherwise uint64) (uint64, error) {
	if text == "" {
		return otherwise, nil
	}
	at, err := time.Parse(time.RFC3339, text)
	if err != nil {
		return 0, fmt.Errorf("%s is not a time; write it as in 2026-03-01T08:00:00Z", name)
	}
	return s.OffsetAt(shard, at.UnixMicro())
}

func (r *Routes) lookUp(ctx context.Context, in Lookup, send sender) error {
	_, s, err := find(r, stream.Kind, in.Target)
	if err != nil {
		return err
	}
	index := s.Index()
	q, err := in.query(s)
	if err != nil {
		return err
	}
	if index == nil { // a reload is adding or replacing it
		return lookup.ErrBehind
	}
	return in.run(send, func(out *reading) error { return index.Find(ctx, q, out.add) })
}

// reindex starts the rebuilding, which the Stream's status then follows.
func (r *Routes) reindex(_ context.Context, in Target) (*Count, error) {
	r.reloads.Lock()
	defer r.reloads.Unlock()
	n, s, err := find(r, stream.Kind, in)
	if err != nil {
		return nil, err
	}
	if s.Index() == nil {
		return nil, fmt.Errorf("the Stream %s has no index; set index_keys or index_tags under [streams.%[1]s]", in.Name)
	}
	s.Index().Rebuild()
	count := &Count{}
	for _, l := range s.Shards() {
		count.Messages += l.Bounds().Len()
	}
	n.Storage().Logger.Info("an operator had an index rebuilt", "event", "operator", "stream", in.Name, "records", count.Messages)
	return count, nil
}
