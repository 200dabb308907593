package budget

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/sluice-mq/sluice/router/sorted"
)

// ErrNoMemory is wrapped by every refusal.
var ErrNoMemory = errors.New("the gateway has no memory")

// A Request is for something that lasts.
type Request struct {
	// What is a noun for errors and problems.
	What string
	Kind Kind
	// It is refused if the Kinds that last would take more than limit percent of
	// the Budget, or if Stored alone takes more than storedLimit, unless that is 0.
	limit, storedLimit int64
}

// A client that was just admitted can still subscribe, and a device that has a session can
// still connect after that. What is stored never takes the room for either.
var (
	Session            = Request{"persistent session", Stored, 68, 48}
	StoredSubscription = Request{"subscription", Stored, 72, 50}
	Connection         = Request{"connection", Clients, 68, 0}
	Reconnection       = Request{"connection", Clients, 78, 0}
	// Takeover is for a connection whose predecessor is about to end.
	Takeover = Request{"connection", Clients, 82, 0}
	// Alias is refused last, since that ends a connection.
	Alias = Request{"Topic Alias", Clients, 86, 0}
)

// Addition is the Request for something that a connected client adds, and that ends with it.
func Addition(what string) Request { return Request{what, Clients, 72, 0} }

// Definition is the Request for something that a client has stored, such as a Queue.
func Definition(what string) Request { return Request{what, Stored, 72, 54} }

// Admit counts bytes under the Request's Kind, or counts a refusal and returns it.
func (b *Budget) Admit(r Request, bytes int64) error {
	b.Charge(r.Kind, bytes)
	switch correction := b.correction(); {
	case r.Kind == Clients && b.Used(Clients) <= b.percent(shares[Clients].floor):
		return nil
	case b.sum(Logins)+correction > b.percent(r.limit):
	case r.storedLimit > 0 && b.Used(Stored) > b.percent(r.storedLimit):
	case r.limit < Reconnection.limit && b.Total()-b.Used(Logins)+correction > b.Size(): // a login becomes a client, or ends
	default:
		return nil
	}
	b.Release(r.Kind, bytes)
	return b.Refuse(r.What)
}

// Check is Admit for what will be charged once it exists.
func (b *Budget) Check(r Request, bytes int64) error {
	err := b.Admit(r, bytes)
	if err == nil {
		b.Release(r.Kind, bytes)
	}
	return err
}

// A Refusal counts the refusals of one sort of thing.
type Refusal struct {
	What  string    `json:"what"`
	Count uint64    `json:"count"`
	Last  time.Time `json:"last"`

	err error
}

// Refuse counts a refusal, and returns the error that tells the client.
func (b *Budget) Refuse(what string) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	r := b.refusals[what]
	if r == nil {
		if b.refusals == nil {
			b.refusals = map[string]*Refusal{}
		}
		r = &Refusal{What: what, err: fmt.Errorf("%w for another %s; try again later", ErrNoMemory, what)}
		b.refusals[what] = r
	}
	r.Count++
	r.Last = time.Now()
	return r.err
}

// Refusals lists those since the start, by name.
func (b *Budget) Refusals() []Refusal {
	b.mu.Lock()
	defer b.mu.Unlock()
	list := []Refusal{}
	for _, r := range b.refusals {
		list = append(list, *r)
	}
	sorted.InPlace(list, func(a, b Refusal) int { return cmp.Compare(a.What, b.What) })
	return list
}
