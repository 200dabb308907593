package mqtt

import (
	"slices"
	"strings"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/router/replay"
	"github.com/sluice-mq/sluice/router/transaction"
	"github.com/sluice-mq/sluice/wal"
)

// A command is what a publish does in place of being routed. It gets the rest of the topic.
type command func(c *conn, a *arrival, rest string) (wal.Ticket, error)

// commandOf gives the command that a topic names, or nil.
func commandOf(name string) (run command, rest string) {
	first, rest, _ := strings.Cut(name, "/")
	switch first {
	case "$ack", "$nack", "$reject":
		run = (*conn).settleReceipt
	case "$seek":
		run = (*conn).seek
	case "$commit":
		run = (*conn).commitOffset
	case "$batch":
		run = (*conn).publishBatch
	case "$txn":
		run = (*conn).transact
	}
	return run, rest
}

func isCommand(name string) bool {
	run, _ := commandOf(name)
	return run != nil
}

var outcomes = map[string]feed.Outcome{"$ack": feed.Ack, "$nack": feed.Nack, "$reject": feed.Reject}

func (c *conn) settleReceipt(a *arrival, text string) (wal.Ticket, error) {
	verb, _, _ := strings.Cut(a.message.Topic, "/")
	receipt, err := feed.ParseReceipt(text)
	if err == nil {
		err = namespace.Settle(c.handle, receipt, outcomes[verb])
	}
	if c.version < v5 {
		err = nil // a late ack is not worth the connection
	}
	return wal.Ticket{}, err
}

func (c *conn) seek(a *arrival, stream string) (wal.Ticket, error) {
	to, err := parsePlace(a.packet.Properties.User, startProperty, offsetProperty)
	if err == nil {
		err = onOwnStack(func() error { return replay.Seek(c.ctx, c.handle, stream, to) })
	}
	return wal.Ticket{}, err
}

func (c *conn) commitOffset(a *arrival, stream string) (wal.Ticket, error) {
	at, err := parsePlace(a.packet.Properties.User, offsetProperty)
	if err != nil {
		return wal.Ticket{}, err
	}
	for _, p := range a.packet.Properties.User {
		if p.Key == epochProperty {
			if at.Epoch, err = parseEpoch(p.Val); err != nil {
				return wal.Ticket{}, refusal(codeNotAccepted, "the user property %s must be a delivery's, in hex", epochProperty)
			}
		}
	}
	return wal.Ticket{}, onOwnStack(func() error { return replay.Commit(c.ctx, c.handle, stream, at) })
}

// parsePlace reads a group's new place. Unlike a subscription it has no default,
// since a mistyped property would skip the group's whole backlog.
func parsePlace(properties []packets.UserProperty, anyOf ...string) (feed.Start, error) {
	r, err := parseRequest(properties)
	placed := slices.ContainsFunc(properties, func(p packets.UserProperty) bool { return slices.Contains(anyOf, p.Key) })
	if err == nil && (r.Group == "" || !placed) {
		err = refusal(codeNotAccepted, "give the user properties %s and %s", groupProperty, strings.Join(anyOf, " or "))
	}
	return r.start(), err
}

const (
	// checkPrefix and a producer's name make the filter, and the Topic, of the questions for it.
	checkPrefix = "$txn/check/"
	// outcomeProperty says, in a refusal, what became of a transaction.
	outcomeProperty = "sluice-outcome"
)

// transactor is made at its first use, by the reader or while the connection resumes.
func (c *conn) transactor() (t *transaction.Transactor, err error) {
	if c.transactions == nil {
		c.transactions, err = transaction.NewTransactor(c.handle, c.socket.Sender())
	}
	return c.transactions, err
}

// transact takes a publish to $txn/VERB/PRODUCER/ID.
func (c *conn) transact(a *arrival, rest string) (ticket wal.Ticket, err error) {
	t, err := c.transactor()
	if err != nil {
		return ticket, err
	}
	verb, rest, _ := strings.Cut(rest, "/")
	producer, id, _ := strings.Cut(rest, "/")
	err = onOwnStack(func() (err error) {
		switch verb {
		case "prepare":
			messages, bad := c.parseBatch(&a.message)
			if bad != nil {
				return bad
			}
			ticket, err = t.Prepare(c.ctx, producer, id, messages)
		case "commit":
			ticket, err = t.Commit(c.ctx, producer, id)
		case "rollback":
			ticket, err = t.Rollback(c.ctx, producer, id)
		default:
			err = refusal(codeBadTopic, "publish to $txn/prepare/, $txn/commit/ or $txn/rollback/, and then PRODUCER/ID")
		}
		return err
	})
	return ticket, err
}

func (c *conn) readUndecided(filter string, o feed.Options) (feed.Feed, error) {
	t, err := c.transactor()
	if err != nil {
		return nil, err
	}
	return t.Undecided(filter[len(checkPrefix):], filter, o)
}
