package source

import (
	"bytes"

	"github.com/sluice-mq/sluice/router/storage"
)

func (s *Source) memoIn() (_ *storage.Storage, key string) {
	return s.options.Handle.Namespace().Storage(), "source/" + s.options.Kind + "/" + s.options.Name
}

// Memo is what SetMemo last stored for a Source of this kind and name, or nil.
func (s *Source) Memo() []byte {
	st, key := s.memoIn()
	return st.State.Get(key)
}

// SetMemo keeps what is known of the machine across restarts. It is for what seldom changes.
func (s *Source) SetMemo(memo []byte) {
	if st, key := s.memoIn(); !bytes.Equal(memo, st.State.Get(key)) {
		st.State.Put(key, memo)
	}
}
