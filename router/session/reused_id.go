package session

import (
	"context"
	"hash/maphash"
	"slices"

	"github.com/sluice-mq/sluice/wal"
)

// Firmware that restarts may forget an id that it has yet to release, and use it for a new Message. To take
// that for a repeat would acknowledge it and store nothing. So a Session remembers, in memory, a hash of
// its oldest unreleased Messages.

// maxContents is the window that Mosquitto gives a client.
const maxContents = 20

type content struct {
	id   uint16
	hash uint32
}

var topicSeed, payloadSeed = maphash.MakeSeed(), maphash.MakeSeed()

// Repeats reports whether a Message is stored and not yet released. If its id is held for another Message, that is released.
// topic is as the client gave it, since a repeat may come under another mount point.
func (s *Session) Repeats(ctx context.Context, id uint16, topic string, payload []byte) (bool, error) {
	r := &s.receipts
	hash := uint32(maphash.String(topicSeed, topic) ^ maphash.Bytes(payloadSeed, payload))
	if s.IsRepeat(id) {
		if !slices.ContainsFunc(r.contents, func(c content) bool { return c.id == id && c.hash != hash }) {
			return true, nil
		}
		// The wait keeps a failed write from leaving the id held under the new hash.
		if err := wal.Await(s.ReleaseReceipt(ctx, id, nil)); err != nil {
			return false, err
		}
	}
	r.contents = slices.DeleteFunc(r.contents, func(c content) bool { return !r.has(c.id) })
	if len(r.contents) < maxContents {
		r.contents = append(r.contents, content{id, hash})
	}
	return false, nil
}
