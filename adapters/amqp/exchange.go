package amqp

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/budget"
	"github.com/sluice-mq/sluice/router/loss"
	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/router/queue"
)

const (
	kindDirect = "direct"
	kindFanout = "fanout"
	kindTopic  = "topic"

	exchangeDefinition = "amqp-exchange"
)

// An exchange is stored in this form, if it is durable.
type exchange struct {
	Kind       string `json:"type"`
	AutoDelete bool   `json:"auto_delete,omitempty"`
	Internal   bool   `json:"internal,omitempty"`
	transient  bool
}

// A vhost is a Namespace's exchanges.
type vhost struct {
	// invalid counts the publishes that never reached the router, and unroutable those that no Destination took.
	// The latter is no loss, as with a Topic that nobody wants over MQTT.
	invalid    *loss.Counter
	unroutable atomic.Uint64
	// noMemory counts the large publishes that could not even wait for memory.
	noMemory *loss.Counter
	// memory is charged for the transient exchanges. The control Shard counts the others.
	memory *budget.Budget

	// defining is held while exchanges or bindings change, and is taken before mu.
	defining sync.Mutex
	// used has the auto-delete exchanges that have had a binding.
	used map[string]bool

	mu        sync.RWMutex
	exchanges map[string]exchange // those that clients made
	charged   int64
	closed    bool
}

func (s *Server) vhostOf(h *access.Handle) (*vhost, error) {
	n := h.Namespace()
	if v := namespace.Part[*vhost](n); v != nil {
		return v, nil
	}
	stored, err := n.Definitions(exchangeDefinition)
	if err != nil {
		return nil, fmt.Errorf("reading the exchanges: %w", err)
	}
	v := &vhost{
		used: map[string]bool{}, exchanges: map[string]exchange{}, memory: s.Memory(),
		invalid: s.LossCounter(n, "publishers", loss.Refused, loss.Invalid), noMemory: s.LossCounter(n, "publishers", loss.Refused, loss.NoMemory),
	}
	for name, value := range stored {
		var x exchange
		if err := json.Unmarshal(value, &x); err != nil {
			return nil, fmt.Errorf("reading exchange %q: %w", name, err)
		}
		v.exchanges[name] = x
		if x.AutoDelete && queue.NewUser(h).Bound(labelOf(name, "")) {
			v.used[name] = true
		}
	}
	return namespace.Attach(n, v), nil
}

// Close is the Namespace's to call.
func (v *vhost) Close() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.memory.Release(budget.Stored, v.charged)
	v.charged, v.closed = 0, true
}

// charge counts an exchange that comes, or with -1 one that goes. The caller holds mu.
func (v *vhost) charge(x exchange, count int64) {
	if x.transient && !v.closed {
		v.memory.Charge(budget.Stored, count*definitionBytes)
		v.charged += count * definitionBytes
	}
}

func (v *vhost) find(name string) (exchange, error) {
	switch name {
	case "":
		return exchange{Kind: kindDirect}, nil
	case reservedPrefix + kindDirect, reservedPrefix + kindFanout, topicExchange:
		return exchange{Kind: name[len(reservedPrefix):]}, nil
	}
	v.mu.RLock()
	defer v.mu.RUnlock()
	x, ok := v.exchanges[name]
	if !ok {
		return x, refusal(codeNotFound, "there is no exchange %q; declare it first", name)
	}
	return x, nil
}

func (v *vhost) declare(c *conn, name string, want exchange) error {
	v.defining.Lock()
	defer v.defining.Unlock()
	switch has, missing := v.find(name); {
	case name == "" || missing != nil && strings.HasPrefix(name, reservedPrefix):
		return refusal(codeAccess, "the name %q is reserved; choose one that is not empty and does not start with %s", name, reservedPrefix)
	case missing == nil && (has == want || has.Kind == want.Kind && strings.HasPrefix(name, reservedPrefix)):
		return nil
	case missing == nil:
		return refusal(codePrecondition, "exchange %q has type=%s, durable=%t, auto-delete=%t and internal=%t; declare it so, or delete it first",
			name, has.Kind, !has.transient, has.AutoDelete, has.Internal)
	case len(v.exchanges) >= c.server.options.MaxExchanges:
		return refusal(codeResource, "there are %d exchanges already; delete some, or raise amqp.max_exchanges", len(v.exchanges))
	}
	if err := c.handle.MayDefine(under(name, "#")); err != nil {
		return err
	}
	if err := v.memory.Check(budget.Definition("exchange"), definitionBytes); err != nil {
		return err
	}
	if !want.transient {
		value, _ := json.Marshal(want) // strings always marshal
		if err := c.handle.Namespace().Define(c.ctx, exchangeDefinition, name, value); err != nil {
			return err
		}
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	v.exchanges[name] = want
	v.charge(want, 1)
	return nil
}

func (v *vhost) delete(c *conn, name string, ifUnused bool) error {
	v.defining.Lock()
	defer v.defining.Unlock()
	switch _, exists := v.exchanges[name]; {
	case name == "" || strings.HasPrefix(name, reservedPrefix):
		return refusal(codeAccess, "the name %q is reserved, and cannot be deleted", name)
	case !exists:
		return nil
	case ifUnused && c.queues.Bound(labelOf(name, "")):
		return refusal(codePrecondition, "exchange %q has bindings", name)
	}
	// In this order a power cut leaves no binding without its exchange.
	if err := c.queues.UnbindAll(c.ctx, labelOf(name, ""), under(name, "#")); err != nil {
		return err
	}
	return v.forget(c, name)
}

// forget removes an exchange that has no bindings. The caller holds defining.
func (v *vhost) forget(c *conn, name string) error {
	if !v.exchanges[name].transient {
		if err := c.handle.Namespace().Define(context.WithoutCancel(c.ctx), exchangeDefinition, name, nil); err != nil {
			return err
		}
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	v.charge(v.exchanges[name], -1)
	delete(v.exchanges, name)
	delete(v.used, name)
	return nil
}

// removeUnused removes the auto-delete exchanges that have lost their last binding.
func (v *vhost) removeUnused(c *conn) error {
	v.defining.Lock()
	defer v.defining.Unlock()
	for name := range v.used {
		if !c.queues.Bound(labelOf(name, "")) {
			if err := v.forget(c, name); err != nil {
				return err
			}
		}
	}
	return nil
}

func (ch *channel) onExchangeDeclare(d *decoder) error {
	_, name, kind := d.short(), d.shortstr(), d.shortstr()
	passive, durable, autoDelete, internal, noWait := d.bit(), d.bit(), d.bit(), d.bit(), d.bit()
	var err error
	switch arguments := d.table(); {
	case d.bad:
		return d.err()
	case passive:
		_, err = ch.conn.vhost.find(name)
	case kind != kindDirect && kind != kindFanout && kind != kindTopic:
		return refusal(codeNotImplemented, "there is no exchange of type %q; use direct, fanout or topic", kind)
	case arguments.get("alternate-exchange").kind != 0:
		return refusal(codeNotImplemented, "there are no alternate exchanges; publish with mandatory, and handle what returns")
	default:
		err = ch.conn.vhost.declare(ch.conn, name, exchange{Kind: kind, AutoDelete: autoDelete, Internal: internal, transient: !durable})
	}
	return ch.reply(err, noWait, begin(exchangeDeclare.ok()))
}

func (ch *channel) onExchangeDelete(d *decoder) error {
	_, name := d.short(), d.shortstr()
	ifUnused, noWait := d.bit(), d.bit()
	if d.bad {
		return d.err()
	}
	return ch.reply(ch.conn.vhost.delete(ch.conn, name, ifUnused), noWait, begin(exchangeDelete.ok()))
}
