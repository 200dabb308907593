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

type routes struct {
	gate    *access.Gate
	reloads sync.Locker
	readers chan struct{}
	takers  Takers
}

// Takers names the routes of the config that would take a Topic which has those Destinations.
type Takers = func(namespace, topic string, reaches []access.Reach) []string

// Register adds the routes to an API. The lock keeps reloads out, during which a
// Destination of the config may be closed.
func Register(a *admin.API, gate *access.Gate, reloads sync.Locker, takers Takers) {
	r := &routes{gate, reloads, make(chan struct{}, maxReaders), takers}
	admin.Handle(a, "POST "+PublishPath, r.publish)
	admin.HandleLines(a, "GET "+TapPath, counted(r, r.tap))
	admin.HandleLines(a, "GET "+StreamRecordsPath, counted(r, r.readStream))
	admin.HandleLines(a, "GET "+LookupPath, counted(r, r.lookUp))
	admin.Handle(a, "POST "+ReindexPath, r.reindex)
	admin.Handle(a, "POST "+StreamDeletePath, r.deleteStream)
	admin.HandleLines(a, "GET "+QueueMessagesPath, counted(r, r.peekQueue))
	admin.Handle(a, "POST "+QueuePurgePath, r.purgeQueue)
	admin.Handle(a, "POST "+QueueDeletePath, r.deleteQueue)
	admin.Handle(a, "POST "+QueueRequeuePath, r.requeue)
	admin.HandleLines(a, "GET "+TableRowsPath, counted(r, r.readTable))
	admin.Handle(a, "POST "+GroupMovePath, r.moveGroup)
	admin.Handle(a, "POST "+GroupDeletePath, r.deleteGroup)
}

type sender = func([]admin.Message) error

func counted[In any](r *routes, read func(context.Context, In, sender) error) func(context.Context, In, sender) error {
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

func (r *routes) namespace(name string) (*access.Namespace, error) {
	if n := r.gate.Namespace(cmp.Or(name, access.DefaultNamespace)); n != nil {
		return n, nil
	}
	return nil, fmt.Errorf("%w: there is no namespace %q", feed.ErrNotFound, name)
}

// find returns the one Destination that a Target names.
func find[T any](r *routes, kind string, t Target, get func(*access.Namespace, string) *T) (home *access.Namespace, found *T, err error) {
	for _, n := range r.gate.Namespaces() {
		if one := get(n, t.Name); one != nil && (t.Namespace == "" || t.Namespace == n.Name()) {
			if found != nil {
				return nil, nil, fmt.Errorf("both %s and %s have a %s %s; give the namespace", home.Name(), n.Name(), kind, t.Name)
			}
			home, found = n, one
		}
	}
	if found == nil {
		err = fmt.Errorf("%w: there is no %s %q", feed.ErrNotFound, kind, t.Name)
	}
	return home, found, err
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

func (r *routes) publish(ctx context.Context, in Publish) (*Published, error) {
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
	ticket, err := n.Trusted().Publish(ctx, &router.Publish{Messages: []*router.Message{m}})
	if err != nil {
		return nil, err
	}
	out := &Published{StoredIn: []string{}, Routes: r.takers(n.Name(), in.Topic, reaches)}
	for _, reach := range reaches {
		out.StoredIn = append(out.StoredIn, string(reach.Kind)+" "+reach.Name)
	}
	return out, ticket.Wait()
}
