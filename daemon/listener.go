package daemon

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"sync"

	"github.com/sluice-mq/sluice/adapters/listen"
	"github.com/sluice-mq/sluice/daemon/admin/metrics"
	"github.com/sluice-mq/sluice/daemon/config"
)

// ClientsPath is the API's route to the connected clients.
const ClientsPath = "/api/v1/clients"

// A ListenerStatus is one protocol's condition.
type ListenerStatus struct {
	// Name is that of its table in the config.
	Name string `json:"name"`
	listen.Stats
	// Note words a figure that only this protocol has.
	Note string `json:"note,omitempty"`
}

// An AMQPStatus is the AMQP listener's condition.
type AMQPStatus struct {
	listen.Stats
	// Unroutable counts the Messages that no Destination took.
	Unroutable uint64 `json:"unroutable"`
}

// An HTTPStatus is the condition of the listener to which devices POST.
type HTTPStatus = AMQPStatus

// A protocolServer is a listen.Server, or a protocol's own type that embeds one.
type protocolServer interface {
	Prepare([]listen.Address) (*listen.Change, error)
	portGroup
	Recheck()
	Check() error
	Stats() listen.Stats
	Clients() []listen.Client
	Close()
}

// A listener is the component of one protocol. One with more to prepare or to report embeds it.
type listener[S protocolServer] struct {
	base
	// name is the key of its config.ListenerTable, and the start of its metrics' names.
	name string
	// portHint, if set, follows "what has the port" in an error, to name the program that most often does.
	portHint string
	// newServer is called once, at the start.
	newServer func(listen.Options) S

	server S
	// tls is by listener's name. An entry outlasts its listener, for the handshakes that are under way.
	tls        sync.Map
	interfaces interfaceWatch
}

func (l *listener[S]) prepare(r *reload) (change, error) {
	d, tables := l.d, r.config.ListenerTablesOf(l.name)
	if r.isStart() {
		l.server = l.newServer(listen.Options{
			Ports: &d.ports, Gate: d.gate, MaxConnections: tables[0].MaxConnections, MaxClients: d.maxClients, Named: l.named,
			TLS: l.certificatesOf, Logger: d.log, Memory: d.memory,
		})
		l.onClose(l.server.Close)
	}
	addresses, absent := addressesOf(tables)
	bound, err := l.server.Prepare(addresses)
	if err != nil {
		return change{}, fmt.Errorf("%w; stop what has the port%s, or change %s.listen", err, l.portHint, keyOfFailed(tables, err))
	}
	return change{abandon: bound.Abandon, commit: func() {
		l.useCertificates(r.config)
		bound.Commit()
		l.interfaces.follow(&l.base, l.server, tables, addresses, absent)
	}}, nil
}

// keyOfFailed gives the key of the table whose address could not be bound.
func keyOfFailed(tables []config.ListenerTable, err error) string {
	if failed, ok := errors.AsType[*listen.BindError](err); ok {
		for _, t := range tables {
			if t.Name == failed.Name {
				return t.Key()
			}
		}
	}
	return tables[0].Key()
}

func (l *listener[S]) useCertificates(c *config.Config) {
	for _, t := range c.ListenerTablesOf(l.name) {
		if next := t.TLS.Config(); next != nil {
			l.tls.Store(t.Name, next)
		}
	}
}

func (l *listener[S]) certificatesOf(name string) *tls.Config {
	stored, _ := l.tls.Load(name)
	return stored.(*tls.Config)
}

func (l *listener[S]) named(name string) listen.Named {
	for _, t := range l.d.reloader.live.Load().ListenerTablesOf(l.name) {
		if t.Name == name {
			return listen.Named{MaxClients: t.MaxConnections, Interface: t.Interface}
		}
	}
	return listen.Named{}
}

// recheck also takes the client CAs, which change even while the config file is refused.
func (l *listener[S]) recheck() {
	l.useCertificates(l.d.reloader.live.Load())
	l.server.Recheck()
}

func (l *listener[S]) checkHealth() error       { return l.server.Check() }
func (l *listener[S]) clients() []listen.Client { return l.server.Clients() }
func (l *listener[S]) report(s *Status)         { l.reportWithNote(s, "") }

func (l *listener[S]) reportWithNote(s *Status, note string) listen.Stats {
	l.interfaces.report(s)
	stats := l.server.Stats()
	s.Listeners = append(s.Listeners, ListenerStatus{l.name, stats, note})
	return stats
}

func (l *listener[S]) metrics(s *Status, p *metrics.Page) {
	for _, own := range s.Listeners {
		if own.Name != l.name {
			continue
		}
		m := p.About()
		m.Add(l.name+"_clients", float64(own.Clients), "Connections that have logged in.")
		m.Add(l.name+"_refused_connections_total", float64(own.Refused), "Connections turned away.")
		m.Add(l.name+"_received_messages_total", float64(own.Received), "Messages from clients.")
		m.Add(l.name+"_sent_messages_total", float64(own.Sent), "Messages to clients.")
		m.Add(l.name+"_received_bytes_total", float64(own.BytesReceived), "Bytes from clients.")
		m.Add(l.name+"_sent_bytes_total", float64(own.BytesSent), "Bytes to clients.")
	}
}

// A clientSource is a component that lists its clients.
type clientSource interface{ clients() []listen.Client }

func (d *Daemon) listClients(context.Context, struct{}) ([]listen.Client, error) {
	var lists [][]listen.Client
	for source := range each[clientSource](d) {
		lists = append(lists, source.clients())
	}
	return listen.Sort(lists...), nil
}

func (d *Daemon) maxClients(namespace string) int {
	for _, n := range d.reloader.live.Load().Namespaces {
		if n.Name == namespace {
			return n.MaxConnections
		}
	}
	return 0
}
