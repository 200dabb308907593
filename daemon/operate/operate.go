// Package operate owns the API's routes to Messages and Destinations: what an
// operator may look at, send, move and remove.
package operate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/sluice-mq/sluice/daemon/admin"
	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/router/queue"
	"github.com/sluice-mq/sluice/router/topic"
	"github.com/sluice-mq/sluice/wal"
)

// The routes.
const (
	PublishPath       = "/api/v1/publish"
	TapPath           = "/api/v1/tap"
	StreamRecordsPath = "/api/v1/streams/messages"
	StreamDeletePath  = "/api/v1/streams/delete"
	QueueMessagesPath = "/api/v1/queues/messages"
	QueuePurgePath    = "/api/v1/queues/purge"
	QueueDeletePath   = "/api/v1/queues/delete"
	QueueRequeuePath  = "/api/v1/queues/requeue"
	TableRowsPath     = "/api/v1/tables/rows"
	GroupMovePath     = "/api/v1/groups/move"
	GroupDeletePath   = "/api/v1/groups/delete"
)

// maxReaders caps the taps and reads under way, each of which has a buffer.
const maxReaders = 8

// Routes serves the API's routes to Messages and Destinations.
type Routes struct {
	namespaces func() []*namespace.Namespace
	reloads    sync.Locker
	readers    chan struct{}
	takers     Takers
}

// Takers names the routes of the config that would take a Topic which has those Destinations.
type Takers = func(namespace, topic string, reaches []namespace.Reach) []string

// Register adds the routes to an API. The lock keeps reloads out.
func Register(a *admin.API, namespaces func() []*namespace.Namespace, reloads sync.Locker, takers Takers) {
	r := &Routes{namespaces, reloads, make(chan struct{}, maxReaders), takers}
	admin.Handle(a, "POST "+PublishPath, r.publish)
	admin.HandleLines(a, "GET "+TapPath, counted(r, r.tap))

	admin.HandleLines(a, "GET "+StreamRecordsPath, counted(r, r.readStream))
	admin.HandleLines(a, "GET "+LookupPath, counted(r, r.lookUp))
	admin.Handle(a, "POST "+ReindexPath, r.reindex)
	admin.Handle(a, "POST "+StreamDeletePath, r.deleteStream)
	admin.Handle(a, "POST "+GroupMovePath, r.moveGroup)
	admin.Handle(a, "POST "+GroupDeletePath, r.deleteGroup)

	admin.HandleLines(a, "GET "+QueueMessagesPath, counted(r, r.peekQueue))
	admin.Handle(a, "POST "+QueuePurgePath, r.changeQueue("purged a Queue", func(q *queue.Queue, _ context.Context) (uint64, error) { return q.Purge() }))
	admin.Handle(a, "POST "+QueueRequeuePath, r.changeQueue("requeued dead letters", (*queue.Queue).Requeue))
	admin.Handle(a, "POST "+QueueDeletePath, func(ctx context.Context, in Target) (*Count, error) {
		return remove(ctx, r, queue.Kind, in, "messages")
	})

	admin.HandleLines(a, "GET "+TableRowsPath, counted(r, r.readTable))
}

type sender = func([]admin.Message) error

func counted[In any](r *Routes, read func(context.Context, In, sender) error) func(context.Context, In, sender) error {
	return func(ctx context.Context, in In, send sender) error {
		select {
		case r.readers <- struct{}{}:
			defer func() { <-r.readers }()
			return read(ctx, in, send)
		default:
			return fmt.Errorf("%d taps or reads are open already; close one", maxReaders)
		}
	}
}

// A Target names a Destination. The namespace may be left out if only one has the name.
type Target struct {
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

// A Count says how many Messages a change touched.
type Count struct {
	Messages uint64 `json:"messages"`
}

func (r *Routes) namespace(name string) (*namespace.Namespace, error) {
	for _, n := range r.namespaces() {
		if n.Name() == cmp.Or(name, namespace.Default) {
			return n, nil
		}
	}
	return nil, fmt.Errorf("%w: there is no namespace %q", feed.ErrNotFound, name)
}

// find returns the one Destination of a Kind that a Target names.
func find[O namespace.Options, D namespace.Destination[O, D]](r *Routes, k *namespace.Kind[O, D], t Target) (home *namespace.Namespace, found D, err error) {
	var none D
	for _, n := range r.namespaces() {
		if one := k.In(n).Get(t.Name); one != none && (t.Namespace == "" || t.Namespace == n.Name()) {
			if home != nil {
				return nil, none, fmt.Errorf("both %s and %s have a %s %s; give the namespace", home.Name(), n.Name(), k.Title(), t.Name)
			}
			home, found = n, one
		}
	}
	if home == nil {
		err = fmt.Errorf("%w: there is no %s %q", feed.ErrNotFound, k.Title(), t.Name)
	}
	return home, found, err
}

// remove deletes a Destination that a client made or that was taken out of the config.
// The ledger has the count under the unit, such as "messages".
func remove[O namespace.Options, D namespace.Destination[O, D]](ctx context.Context, r *Routes, k *namespace.Kind[O, D], in Target, unit string) (*Count, error) {
	r.reloads.Lock()
	defer r.reloads.Unlock()
	n, _, err := find(r, k, in)
	if errors.Is(err, feed.ErrNotFound) {
		n, err = r.namespace(in.Namespace)
	}
	if errors.Is(err, feed.ErrNotFound) && topic.CheckName(in.Namespace) == nil { // its namespace may have left the config too
		n, err = namespace.New(r.namespaces()[0].Storage(), in.Namespace, topic.Limits{}), nil
	}
	if err != nil {
		return nil, err
	}
	count, err := k.In(n).Delete(ctx, in.Name)
	if err != nil {
		return nil, err
	}
	n.Storage().Logger.Warn("an operator deleted a "+k.Title(), "event", "operator", "namespace", n.Name(), k.Name, in.Name, unit, count)
	return &Count{count}, nil
}

// A Publish is a Message to send.
type Publish struct {
	Namespace     string      `json:"namespace,omitempty"`
	Topic         string      `json:"topic"`
	Payload       string      `json:"payload,omitempty"`
	PayloadBase64 []byte      `json:"payload_base64,omitempty"`
	Key           *string     `json:"key,omitempty"`
	Headers       [][2]string `json:"headers,omitempty"`
	ContentType   string      `json:"content_type,omitempty"`
	Retain        bool        `json:"retain,omitempty"`
}

// Published says that a Message is on flash in each Destination that takes its Topic.
type Published struct {
	StoredIn []string `json:"stored_in"`
	// Routes take it too, and store what they make of it elsewhere.
	Routes []string `json:"routes,omitempty"`
}

func (r *Routes) publish(ctx context.Context, in Publish) (*Published, error) {
	n, err := r.namespace(in.Namespace)
	if err != nil {
		return nil, err
	}
	if in.Payload != "" && in.PayloadBase64 != nil {
		return nil, errors.New("give payload or payload_base64, not both")
	}
	m := &router.Message{
		Topic: in.Topic, Payload: append(in.PayloadBase64, in.Payload...), ContentType: in.ContentType,
		Retain: in.Retain, QoS: router.AtLeastOnce,
	}
	if in.Key != nil {
		m.Key = []byte(*in.Key)
	}
	for _, h := range in.Headers {
		m.AddHeader(h[0], h[1])
	}
	reaches, err := n.Reaches(in.Topic)
	if err != nil {
		return nil, err
	}
	out := &Published{StoredIn: []string{}, Routes: r.takers(n.Name(), in.Topic, reaches)}
	for _, reach := range reaches {
		out.StoredIn = append(out.StoredIn, reach.Kind+" "+reach.Name)
	}
	return out, wal.Await(access.Trusted(n).Publish(ctx, &router.Publish{Messages: []*router.Message{m}}))
}
