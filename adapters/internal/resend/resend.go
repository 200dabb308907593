// Package resend remembers the MQTT publishes that got no ack and that subscribers have all the same, so that
// their resends go only to the Destinations that lack them. One that is not remembered reaches subscribers again.
package resend

import (
	"encoding/binary"
	"hash/crc32"
	"sync"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/budget"
	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/router/uvarint"
)

const (
	// resendBytes is about what an Expected takes, and maxResendBytes covers all of one client's packet ids.
	resendBytes    = 80
	maxResendBytes = resendBytes<<16 + 4<<10
	// resendClientBytes is about what a client takes, beyond its names.
	resendClientBytes = 400
)

// A Set is those of one listener or bridge. It outlasts a connection, a clean session and a clean stop.
type Set struct {
	namespace *namespace.Namespace
	name      string

	mu       sync.Mutex // guards the rest; nothing is taken under it
	byClient map[Client]*clientResends
	bytes    int64
	turn     uint64
}

// A Client is a sender, from one connection to the next.
type Client struct{ Account, ID string }

func (k Client) bytes() int64 { return int64(resendClientBytes + len(k.Account) + len(k.ID)) }

type clientResends struct {
	expected map[Key]Expected
	// turn is when it was last refused.
	turn uint64
}

// A Key has the checksum of the publish, since some clients give every publish the same id.
type Key struct {
	ID       uint16
	Checksum uint32
}

// An Expected is what is known of a publish.
type Expected struct {
	Served *router.Served
	// Tries counts the resends that were refused too.
	Tries uint8
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Checksum is that of the parts of a publish that a resend repeats.
func Checksum(content []byte) uint32 { return crc32.Checksum(content, castagnoli) }

// NewSet returns an empty Set, which is saved under its name.
func NewSet(n *namespace.Namespace, name string) *Set {
	return &Set{namespace: n, name: name, byClient: map[Client]*clientResends{}}
}

func (r *Set) charge(bytes int64) {
	r.bytes += bytes
	r.namespace.Storage().Memory.Charge(budget.Messages, bytes)
}

// Expect remembers a publish. It forgets, if need be, the clients that were refused longest ago. It never forgets a client's
// earlier publishes for its later ones, since their resends could then pass for the newer.
func (r *Set) Expect(client Client, key Key, e Expected) {
	r.mu.Lock()
	defer r.mu.Unlock()
	own := r.byClient[client]
	if own == nil {
		own = &clientResends{expected: map[Key]Expected{}}
		r.byClient[client] = own
		r.charge(client.bytes())
	}
	r.turn++
	own.turn = r.turn
	for limit := min(maxResendBytes, r.namespace.Storage().Memory.Ceiling(budget.Messages)/4); r.bytes >= limit; {
		if len(r.byClient) == 1 {
			return
		}
		r.forgetOldest()
	}
	if _, known := own.expected[key]; !known {
		r.charge(resendBytes)
	}
	own.expected[key] = e
}

func (r *Set) forgetOldest() {
	oldest, turn := Client{}, r.turn
	for client, own := range r.byClient {
		if own.turn < turn {
			oldest, turn = client, own.turn
		}
	}
	r.forget(oldest)
}

func (r *Set) forget(client Client) {
	r.charge(-client.bytes() - int64(len(r.byClient[client].expected))*resendBytes)
	delete(r.byClient, client)
}

// Take finds a publish, and forgets it.
func (r *Set) Take(client Client, key Key) (e Expected, found bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	own := r.byClient[client]
	if own == nil {
		return e, false
	}
	if e, found = own.expected[key]; found {
		delete(own.expected, key)
		r.charge(-resendBytes)
	}
	if len(own.expected) == 0 {
		r.forget(client)
	}
	return e, found
}

func (r *Set) stateKey() string { return r.namespace.Key("resends", r.name) }

// Save hands the state what the next run must know. docs/mqtt.md has the form.
func (r *Set) Save() {
	r.mu.Lock()
	defer r.mu.Unlock()
	var b []byte
	for client, own := range r.byClient {
		b = uvarint.AppendSized(uvarint.AppendSized(b, []byte(client.Account)), []byte(client.ID))
		b = binary.AppendUvarint(b, uint64(len(own.expected)))
		for key, e := range own.expected {
			b = uvarint.Append(b, uint64(key.ID), uint64(key.Checksum), uint64(e.Served.Arrived))
		}
		r.forget(client)
	}
	if b != nil {
		r.namespace.Storage().State.Put(r.stateKey(), b)
	}
}

// Restore takes what was saved out of the state, since it would be out of date after a crash.
func (r *Set) Restore() {
	state := r.namespace.Storage().State
	saved := state.Get(r.stateKey())
	if saved == nil {
		return
	}
	for in := (uvarint.Reader{Rest: saved}); len(in.Rest) > 0 && !in.Bad; {
		client := Client{string(in.Sized()), string(in.Sized())}
		for count := in.Next(); count > 0 && !in.Bad; count-- {
			key := Key{uint16(in.Next()), uint32(in.Next())}
			r.Expect(client, key, Expected{Served: &router.Served{Arrived: int64(in.Next())}})
		}
	}
	state.Put(r.stateKey(), nil)
}
