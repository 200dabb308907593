package mqtt

import (
	"cmp"
	"errors"
	"strings"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice-mq/sluice/adapters/internal/mqttwire"
	"github.com/sluice-mq/sluice/adapters/listen"
	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/budget"
	"github.com/sluice-mq/sluice/router/session"
	"github.com/sluice-mq/sluice/router/subscription"
	"github.com/sluice-mq/sluice/router/topic"
	"github.com/sluice-mq/sluice/wal"
)

const (
	sharePrefix = "$share/"
	// maxGroupBytes caps the name of a shared subscription.
	maxGroupBytes = 256
	// maxFilters caps those in one packet.
	maxFilters = 10_000
)

// The values of Retain Handling.
const (
	retainedAlways = iota
	retainedIfNew
	retainedNever
)

// onFilters answers a SUBSCRIBE or an UNSUBSCRIBE. Decoded, a long one takes far more memory than wire, so it waits its turn.
func (c *conn) onFilters(handle func(packets.FixedHeader, []byte) (reply, error), h packets.FixedHeader, body []byte) error {
	const shortBytes, decodedFactor, mostBytes = 1 << 10, 32, 2 << 20
	var taken int64
	if len(body) > shortBytes {
		taken = min(int64(len(body))*decodedFactor, mostBytes)
		if err := c.server.decoding.Take(c.ctx, taken, budget.Taker{Since: c.socket.Since}); err != nil {
			return err
		}
	}
	r, err := handle(h, body)
	if taken > 0 {
		c.server.decoding.Give(taken)
	}
	if err != nil {
		return err
	}
	return c.reply(r)
}

func (c *conn) onSubscribe(h packets.FixedHeader, body []byte) (reply, error) {
	var pk packets.Packet
	if err := decodeFilters(c.version, h, body, &pk); err != nil {
		return reply{}, err
	}
	for _, f := range pk.Filters {
		if err := c.checkGrammar(f.Filter); err != nil {
			return reply{}, err
		}
	}
	if err := c.checkRoomForCodes(packets.Suback, len(pk.Filters)); err != nil {
		return reply{}, err
	}
	c.awaitRetained()
	c.mu.Lock()
	c.holds++ // until SUBACK
	c.mu.Unlock()
	r := reply{kind: packets.Suback, id: pk.PacketID, bytes: int32(len(body)), detail: &detail{}}
	for _, f := range pk.Filters {
		granted, ticket, err := c.subscribe(f, pk.Properties.User)
		r.add(byte(granted), ticket, err)
		if err != nil {
			c.socket.Complain("refused a subscription", err, "filter", listen.Clip(f.Filter))
		} else if position := c.positionOf(f.Filter); position != "" {
			r.detail.properties = mqttwire.AppendUser(r.detail.properties, positionProperty, position)
		}
	}
	return r, nil
}

// checkRoomForCodes refuses a request whose answer would be too large for the client, which would wait for ever.
func (c *conn) checkRoomForCodes(answer byte, codes int) error {
	const idAndNoProperties = 3
	if size := mqttwire.PacketSize(idAndNoProperties + codes); size > c.maxPacket {
		return refusal(codeTooLarge, "the %s for %d filters has %d bytes; send fewer in each packet, or raise the client's Maximum Packet Size of %d",
			packetName(answer), codes, size, c.maxPacket)
	}
	return nil
}

// checkGrammar ends the connection of an MQTT 3 client that sends what is no
// filter at all, as the standard asks. MQTT 5 has a reason code for it.
func (c *conn) checkGrammar(filter string) error {
	if c.version == v5 {
		return nil
	}
	return topic.CheckFilter(filter)
}

// add notes the outcome for one filter of a SUBSCRIBE or an UNSUBSCRIBE.
func (r *reply) add(code byte, ticket wal.Ticket, err error) {
	if err != nil {
		why := explain(err)
		code = why.code
		if errors.Is(err, topic.ErrInvalid) {
			code = codeBadFilter
		}
		r.detail.reason = cmp.Or(r.detail.reason, why.text)
	} else if ticket != (wal.Ticket{}) && ticket != r.ticket && (!r.ticket.Resolved() || r.ticket.Wait() == nil) {
		r.ticket = ticket // a round that fails takes the one behind it along
	}
	r.detail.codes = append(r.detail.codes, code)
}

func (c *conn) subscribe(f packets.Subscription, asked []packets.UserProperty) (router.QoS, wal.Ticket, error) {
	c.bridgeOptions(&f)
	if err := c.checkMountable(f.Filter); err != nil {
		return 0, wal.Ticket{}, err
	}
	name := strings.Clone(c.mountFilter(f.Filter))
	c.noteFilter(name)
	sub := session.Subscription{Name: name, Options: subscription.Options{
		Filter: name, QoS: router.QoS(min(f.Qos, c.rules.Load().maxQoS())), ID: uint32(f.Identifier), NoLocal: f.NoLocal, KeepRetain: f.RetainAsPublished,
	}}
	if kindOf(name) != "" {
		sub.Filter, sub.QoS = "", min(sub.QoS, router.AtLeastOnce)
		ticket, err := c.subscribeFeed(sub, f.RetainHandling, asked)
		return sub.QoS, ticket, err
	}
	if rest, shared := strings.CutPrefix(name, sharePrefix); shared {
		sub.Group, sub.Filter, _ = strings.Cut(rest, "/")
		sub.NoLocal = false // which MQTT forbids here, and which would keep a Message from the whole group
		switch {
		case sub.Group == "" || sub.Filter == "" || strings.ContainsAny(sub.Group, "+#") || len(sub.Group) > maxGroupBytes:
			return 0, wal.Ticket{}, refusal(codeBadFilter, "write a shared subscription as $share/GROUP/FILTER, with a short group name and no wildcard in it")
		case kindOf(sub.Filter) != "":
			return 0, wal.Ticket{}, refusal(codeBadFilter, "$share/ cannot go before $queue/, $stream/ or $table/; a Queue or a group shares by itself")
		}
	}
	if err := cmp.Or(c.tenant.namespace.Limits().CheckFilter(sub.Filter), c.handle.MaySubscribe(sub.Filter), c.roomForScan()); err != nil {
		return 0, wal.Ticket{}, err
	}
	replaced, ticket, err := c.session.Subscribe(sub)
	if err == nil && sub.Group == "" && (f.RetainHandling == retainedAlways || f.RetainHandling == retainedIfNew && !replaced) {
		c.addRetainedScan(sub.Options, nil)
	}
	return sub.QoS, ticket, err
}

func (c *conn) onUnsubscribe(h packets.FixedHeader, body []byte) (reply, error) {
	var pk packets.Packet
	if err := decodeFilters(c.version, h, body, &pk); err != nil {
		return reply{}, err
	}
	if err := c.checkRoomForCodes(packets.Unsuback, len(pk.Filters)); err != nil {
		return reply{}, err
	}
	r := reply{kind: packets.Unsuback, id: pk.PacketID, bytes: int32(len(body)), detail: &detail{}}
	for _, f := range pk.Filters {
		if err := c.checkGrammar(f.Filter); err != nil {
			return reply{}, err
		}
		name := c.mountFilter(f.Filter)
		existed, ticket, err := c.session.Unsubscribe(name)
		switch {
		case err != nil: // UNSUBACK has no code for a disk in trouble
			return reply{}, err
		case existed:
			c.closeFeedSub(name)
			c.cancelScans(name)
			r.add(codeOK, ticket, nil)
		default:
			r.add(codeNoSubscription, ticket, topic.CheckFilter(f.Filter))
		}
	}
	return r, nil
}
