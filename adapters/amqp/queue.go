package amqp

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/router/queue"
)

// resolve gives the Queue that a method names. It comes after the last field, and fails if any was malformed.
func (ch *channel) resolve(d *decoder, name string) (string, error) {
	if name = cmp.Or(name, ch.declared); name == "" && !d.bad {
		return "", refusal(codeNotFound, "no queue is named, and this channel has declared none")
	}
	return queueName(name), d.err()
}

// applyArguments refuses what it cannot do, since the client would rely on it.
func applyArguments(t *queue.Terms, arguments field) error {
	for f := range arguments.members {
		switch f.name {
		case "x-message-ttl":
			millis, ok := f.integer()
			if !ok || millis < 1 || millis > maxTTLMillis {
				return refusal(codePrecondition, "x-message-ttl must be a number of milliseconds, from 1 up to ten years")
			}
			t.MaxAge = time.Duration(millis) * time.Millisecond
		case "x-queue-mode", "x-queue-version": // every Queue is on flash
		case "x-queue-type":
			if kind := f.text(); kind != "classic" && kind != "quorum" {
				return refusal(codeNotImplemented, "there is no queue of type %q; use classic", kind)
			}
		default:
			if strings.HasPrefix(f.name, "x-") {
				return refusal(codeNotImplemented, "the argument %q is not supported; define the Queue in the config, which has limits and dead letters", f.name)
			}
		}
	}
	return nil
}

func (ch *channel) onQueueDeclare(d *decoder) error {
	_, name := d.short(), d.shortstr()
	passive, durable, exclusive, autoDelete, noWait := d.bit(), d.bit(), d.bit(), d.bit(), d.bit()
	want := queue.Declaration{Exclusive: exclusive, Terms: queue.Terms{AutoDelete: autoDelete, Transient: !durable}}
	c, err := ch.conn, applyArguments(&want.Terms, d.table())
	if d.bad || err != nil && !passive {
		return cmp.Or(d.err(), err)
	}
	c.awaitSync() // so that the count has what this client has published
	var stats queue.Stats
	switch {
	case passive:
		var real string
		if real, err = ch.resolve(d, name); err == nil {
			stats, err = c.queues.Inspect(real)
		}
		name = cmp.Or(name, ch.declared)
	case name == "":
		name, err = c.queues.DeclarePrivate(c.ctx, privatePrefix, want)
	case strings.HasPrefix(name, reservedPrefix):
		return refusal(codeAccess, "the name %q is reserved; choose one that does not start with %s", name, reservedPrefix)
	default:
		stats, err = c.queues.Declare(c.ctx, queueName(name), want)
	}
	ch.declared = name
	return ch.reply(err, noWait, begin(queueDeclare.ok()).shortstr(name).count(stats.Messages-stats.InFlight).count(uint64(stats.Consumers)))
}

func (ch *channel) onBinding(m method, d *decoder) error {
	_, name, from, key := d.short(), d.shortstr(), d.shortstr(), d.shortstr()
	noWait := false
	if m == queueBind {
		noWait = d.bit()
	}
	d.table() // only a headers exchange would look at it
	if name == "" {
		key = cmp.Or(key, ch.declared)
	}
	name, err := ch.resolve(d, name)
	c := ch.conn
	switch {
	case err != nil:
	case from == "":
		err = refusal(codeAccess, "the default exchange reaches every queue by its name, and has no bindings")
	case m == queueBind:
		err = c.vhost.bind(c, name, from, key)
	default:
		if err = c.queues.Unbind(c.ctx, name, labelOf(from, key)); errors.Is(err, feed.ErrNotFound) {
			err = nil
		}
		c.afterDelete(nil)
	}
	return ch.reply(err, noWait, begin(m.ok()))
}

func (v *vhost) bind(c *conn, name, from, key string) error {
	v.defining.Lock()
	defer v.defining.Unlock()
	x, err := v.find(from)
	if err != nil {
		return err
	}
	if !isText([]byte(key)) {
		return refusal(codePrecondition, "a binding key must be UTF-8, with no NUL")
	}
	rule := queue.Rule{Label: labelOf(from, key), Pattern: patternOf(from, x.Kind, key), Transient: x.transient}
	switch err = c.queues.Bind(c.ctx, name, rule, c.server.options.MaxBindings); {
	case errors.Is(err, feed.ErrLimit):
		return fmt.Errorf("%w; remove some, or raise amqp.max_bindings", err)
	case err == nil && x.AutoDelete:
		v.used[from] = true
	}
	return err
}

func (ch *channel) onPurge(d *decoder) error {
	_, name, noWait := d.short(), d.shortstr(), d.bit()
	name, err := ch.resolve(d, name)
	if err != nil {
		return err
	}
	ch.conn.awaitSync()
	purged, err := ch.conn.queues.Purge(name)
	return ch.reply(err, noWait, begin(queuePurge.ok()).count(purged))
}

func (ch *channel) onQueueDelete(d *decoder) error {
	_, name := d.short(), d.shortstr()
	ifUnused, ifEmpty, noWait := d.bit(), d.bit(), d.bit()
	name, err := ch.resolve(d, name)
	if err != nil {
		return err
	}
	c, waiting := ch.conn, uint64(0)
	c.awaitSync()
	err = c.queues.Delete(c.ctx, name, func(s queue.Stats) error {
		waiting = s.Messages - s.InFlight
		switch {
		case ifUnused && s.Consumers > 0:
			return refusal(codePrecondition, "Queue %s has consumers", name)
		case ifEmpty && s.Messages > 0:
			return refusal(codePrecondition, "Queue %s is not empty", name)
		}
		return nil
	})
	if errors.Is(err, feed.ErrNotFound) {
		err = nil
	}
	c.afterDelete(nil)
	return ch.reply(err, noWait, begin(queueDelete.ok()).count(waiting))
}
