// Package resend remembers the MQTT publishes that got no ack and that subscribers have all the same, so that
// their resends go only to the Destinations that lack them. One that is not remembered reaches subscribers again.
package resend

import (
	"hash/crc32"
	"sync"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/budget"
	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/wal/worker"
)

const (
	// resendBytes is about what an Expected takes, and maxResendBytes covers all of one client's packet ids.
	resendBytes    = 80
	maxResendBytes = resendBytes<<16 + 4<<10
	// resendClientBytes is about what a client takes, beyond its names.
	resendClientBytes = 400
)

// A Set is those of one listener or bridge. It outlasts a connection, a clean session and a restart.
type Set struct {
	namespace *namespace.Namespace
	name      string
	saver     *worker.Worker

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
	// Served is nil if nobody has it.
	Served *router.Served
	// Tries counts the resends that were refused too.
	Tries uint8
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Checksum is that of the parts of a publish that a resend repeats.
func Checksum(content []byte) uint32 { return crc32.Checksum(content, castagnoli) }

// NewSet returns an empty Set, which is saved under its name.
func NewSet(n *namespace.Namespace, name string) *Set {
	r := &Set{namespace: n, name: name, byClient: map[Client]*clientResends{}}
	r.saver = worker.New(worker.Options{}, r.saveAndRest)
	return r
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
	r.saver.Wake()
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
		r.saver.Wake()
	}
	if len(own.expected) == 0 {
		r.forget(client)
	}
	return e, found
}
