package mqtt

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
	// resendBytes is about what an expectedResend takes, and maxResendBytes covers all of one client's packet ids.
	resendBytes    = 80
	maxResendBytes = resendBytes<<16 + 4<<10
	// resendClientBytes is about what a client takes, beyond its names.
	resendClientBytes = 400
)

// resends are a namespace's MQTT 3 publishes that got no ack and that subscribers have all the same. A resend
// that is not found here reaches them again. They outlast a connection, a clean session and a clean stop.
type resends struct {
	namespace *namespace.Namespace

	mu       sync.Mutex // guards the rest; nothing is taken under it
	byClient map[clientKey]*clientResends
	bytes    int64
	turn     uint64
}

type clientKey struct{ account, id string }

func (k clientKey) bytes() int64 { return int64(resendClientBytes + len(k.account) + len(k.id)) }

type clientResends struct {
	expected map[publishKey]expectedResend
	// turn is when it was last refused.
	turn uint64
}

// A publishKey has the checksum of the packet's body, since some clients give every publish the same id.
type publishKey struct {
	id       uint16
	checksum uint32
}

type expectedResend struct {
	served *router.Served
	tries  uint8
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func checksumOf(body []byte) uint32 { return crc32.Checksum(body, castagnoli) }

func (r *resends) charge(bytes int64) {
	r.bytes += bytes
	r.namespace.Storage().Memory.Charge(budget.Messages, bytes)
}

// expect forgets, if need be, the clients that were refused longest ago. It never forgets a client's
// earlier publishes for its later ones, since their resends could then pass for the newer.
func (r *resends) expect(client clientKey, key publishKey, e expectedResend) {
	r.mu.Lock()
	defer r.mu.Unlock()
	own := r.byClient[client]
	if own == nil {
		own = &clientResends{expected: map[publishKey]expectedResend{}}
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

func (r *resends) forgetOldest() {
	oldest, turn := clientKey{}, r.turn
	for client, own := range r.byClient {
		if own.turn < turn {
			oldest, turn = client, own.turn
		}
	}
	r.forget(oldest)
}

func (r *resends) forget(client clientKey) {
	r.charge(-client.bytes() - int64(len(r.byClient[client].expected))*resendBytes)
	delete(r.byClient, client)
}

func (r *resends) take(client clientKey, key publishKey) (e expectedResend, found bool) {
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

func (r *resends) stateKey() string { return r.namespace.Key("resends", "mqtt") }

// save hands the state what the next run must know. docs/mqtt.md has the form.
func (r *resends) save() {
	r.mu.Lock()
	defer r.mu.Unlock()
	var b []byte
	for client, own := range r.byClient {
		b = uvarint.AppendSized(uvarint.AppendSized(b, []byte(client.account)), []byte(client.id))
		b = binary.AppendUvarint(b, uint64(len(own.expected)))
		for key, e := range own.expected {
			b = uvarint.Append(b, uint64(key.id), uint64(key.checksum), uint64(e.served.Arrived))
		}
		r.forget(client)
	}
	if b != nil {
		r.namespace.Storage().State.Put(r.stateKey(), b)
	}
}

// restore takes them out of the state, since they would be out of date after a crash.
func (r *resends) restore() {
	state := r.namespace.Storage().State
	saved := state.Get(r.stateKey())
	if saved == nil {
		return
	}
	for in := (uvarint.Reader{Rest: saved}); len(in.Rest) > 0 && !in.Bad; {
		client := clientKey{string(in.Sized()), string(in.Sized())}
		for count := in.Next(); count > 0 && !in.Bad; count-- {
			key := publishKey{uint16(in.Next()), uint32(in.Next())}
			r.expect(client, key, expectedResend{served: &router.Served{Arrived: int64(in.Next())}})
		}
	}
	state.Put(r.stateKey(), nil)
}
