package stream

import "github.com/sluice-mq/sluice/router/lookup"

// Index finds the Stream's records by key and by tag. It is nil unless the Options ask for one, which a reload may change.
func (s *Stream) Index() *lookup.Index { return s.index.Load() }

func (s *Stream) openIndex() {
	v, fields := s.storage.Store.Volume(), s.current().Index
	if fields != (lookup.Fields{}) && !v.ReadOnly() {
		s.index.Store(lookup.Open(lookup.Options{
			Fields: fields, Volume: v, Logs: s.logs, Quota: s.quota, Logger: s.storage.Logger.With("stream", s.name),
		}))
		return
	}
	for _, l := range s.logs {
		_ = lookup.Remove(v, l.Name()) // tried again at each start
	}
}

func (s *Stream) closeIndex() {
	if x := s.index.Swap(nil); x != nil {
		x.Close()
	}
}
