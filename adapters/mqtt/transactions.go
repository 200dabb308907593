package mqtt

import (
	"strings"

	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/router/transaction"
	"github.com/sluice-mq/sluice/wal"
)

const (
	// checkPrefix and a producer's name make the filter, and the Topic, of the questions for it.
	checkPrefix = "$txn/check/"
	// outcomeProperty says, in a refusal, what became of a transaction.
	outcomeProperty = "sluice-outcome"
)

// transactor is made at its first use, by the reader or while the connection resumes.
func (c *conn) transactor() (t *transaction.Transactor, err error) {
	if c.transactions == nil {
		c.transactions, err = transaction.NewTransactor(c.handle)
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
