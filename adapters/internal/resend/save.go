package resend

import (
	"context"
	"encoding/binary"
	"time"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/uvarint"
	"github.com/sluice-mq/sluice/wal/worker"
)

// savedPerSecond spaces out the saves of a large Set, which would otherwise wear the flash through a long outage.
const savedPerSecond = 500

func (r *Set) stateKey() string { return r.namespace.Key("resends", r.name) }

// Start takes up what was saved, and saves each change from then on.
func (r *Set) Start() {
	in := uvarint.Reader{Rest: r.namespace.Storage().State.Get(r.stateKey())}
	inMemory := in.Next() != 0
	for len(in.Rest) > 0 && !in.Bad {
		client := Client{string(in.Sized()), string(in.Sized())}
		for count := in.Next(); count > 0 && !in.Bad; count-- {
			key, served := Key{uint16(in.Next()), uint32(in.Next())}, router.ReadServed(&in)
			served.Forgotten = served.Forgotten || inMemory
			r.Expect(client, key, Expected{Served: served})
		}
	}
	r.saver.Start()
}

// Close saves the Set, and gives back its memory.
func (r *Set) Close() {
	r.saver.Stop()
	r.save()
	r.mu.Lock()
	defer r.mu.Unlock()
	for client := range r.byClient {
		r.forget(client)
	}
}

func (r *Set) saveAndRest(ctx context.Context, _ bool) error {
	worker.Sleep(ctx, time.Second*time.Duration(1+r.save()/savedPerSecond))
	return nil
}

// save returns how many bytes it has handed the state. docs/mqtt.md has their form.
func (r *Set) save() int {
	st, b := r.namespace.Storage(), r.encode([]byte{0})
	// Who has a Message is known only once its round has ended.
	if len(b) > 1 && st.Store.Flush() == nil {
		b = r.encode(b[:1])
	}
	if len(b) == 1 {
		b = nil
	} else if st.Store.Flush() != nil || st.Store.FlushOverflows() != nil {
		b[0] = 1 // so that the next run does not count on what subscribers had only in memory
	}
	st.State.Put(r.stateKey(), b)
	return len(b)
}

func (r *Set) encode(b []byte) []byte {
	r.mu.Lock()
	defer r.mu.Unlock()
	var publishes []byte
	for client, own := range r.byClient {
		var count uint64
		publishes = publishes[:0]
		for key, e := range own.expected {
			if e.Served != nil {
				publishes = e.Served.Append(uvarint.Append(publishes, uint64(key.ID), uint64(key.Checksum)))
				count++
			}
		}
		if count > 0 {
			b = uvarint.AppendSized(uvarint.AppendSized(b, []byte(client.Account)), []byte(client.ID))
			b = append(binary.AppendUvarint(b, count), publishes...)
		}
	}
	return b
}
