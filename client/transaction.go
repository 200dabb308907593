package client

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/eclipse/paho.golang/packets"
)

const (
	transactionPrefix = "$txn/"
	outcomeProperty   = "sluice-outcome"
	maxNameBytes      = 200
)

// Errors of [Transactor.Send].
var (
	// ErrUndecided says that the local work is committed, and that the gateway has yet to
	// confirm the messages. There is nothing to do: it will ask, and publish them then.
	ErrUndecided = errors.New("the transaction is undecided at the gateway")
	// ErrRolledBack says that the local work is committed, but that the gateway had given up on
	// the messages, as it does at its timeout. They are not published.
	ErrRolledBack = errors.New("the gateway rolled the transaction back")
	// ErrForgotten says that the local work is committed, and that the gateway no longer knows the
	// transaction, as after a long outage or a wiped disk. The messages may have been published.
	ErrForgotten = errors.New("the gateway has forgotten the transaction")
	// ErrCommitted says that a transaction with this id has been published, so nothing was done.
	ErrCommitted = errors.New("the transaction is committed already")
)

// A Check reports whether the local work with a transaction's id has committed. It must answer from
// what outlasts the process. After an error or a panic the gateway asks again later.
type Check func(ctx context.Context, id string) (committed bool, err error)

// A Transactor sends messages if and only if the caller's own work commits.
type Transactor struct {
	producer string
	check    Check
	link     *link

	mu sync.Mutex
	// busy has the ids that are being sent or checked, each with a channel that closes after.
	busy map[string]chan struct{}
}

// Transactor returns one under a producer's name, which only one Transactor at a time may use. From
// now until Close, check is asked about each transaction that was left undecided under that name.
// The name, like an id, has up to 200 letters, digits, '.', '_' and '-'.
func (c *Client) Transactor(ctx context.Context, producer string, check Check) (*Transactor, error) {
	if check == nil {
		return nil, invalid("the Check is nil")
	}
	if err := checkTransactionName("producer", producer); err != nil {
		return nil, err
	}
	t := &Transactor{producer: producer, check: check, busy: map[string]chan struct{}{}}
	questions := transactionPrefix + "check/" + producer
	t.link = &link{client: c, subscribe: subscribeTo(questions, nil), receive: t.answer}
	if err := t.link.open(ctx); err != nil {
		return nil, err
	}
	return addChild(c, t)
}

func checkTransactionName(what, name string) error {
	if !isName(name) || len(name) > maxNameBytes {
		return invalid(fmt.Sprintf("the %s %.200q must have 1 to 200 letters, digits, '.', '_' and '-'", what, name))
	}
	return nil
}

// Send has the gateway store the messages hidden, runs local, and then has them published all
// together. local must record the id where the [Check] finds it, in the same commit as its work.
//
// If local fails, Send returns that error, and the Check decides for the messages, since a commit
// can fail after it took effect. If local succeeds, Send returns nil, [ErrUndecided],
// [ErrRolledBack] or [ErrForgotten]. After any other error, local has not been run.
func (t *Transactor) Send(ctx context.Context, id string, local func(context.Context) error, messages ...Message) error {
	if err := checkTransactionName("id", id); err != nil {
		return err
	}
	if len(messages) == 0 || local == nil {
		return invalid("a transaction needs a local function and at least one message")
	}
	var items batchItems
	for i := range messages {
		if err := items.add(&messages[i], t.link); err != nil {
			return err
		}
	}
	for other := t.claim(id); other != nil; other = t.claim(id) {
		select {
		case <-other:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	defer t.release(id)

	switch ack, err := t.link.call(ctx, items.packet(t.topic("prepare", id))); {
	case outcomeOf(ack) == "committed":
		return ErrCommitted
	case err != nil:
		return err
	}
	if err := local(ctx); err != nil {
		_ = t.resolve(ctx, id) // or else when the gateway asks
		return err
	}
	switch outcome, err := t.decide(ctx, "commit", id); {
	case err == nil:
		return nil
	case outcome == "unknown":
		return fmt.Errorf("%w: %s", ErrForgotten, err.Error())
	case outcome != "":
		return fmt.Errorf("%w: %s", ErrRolledBack, err.Error())
	default:
		// Only the words, since ErrNotSent or ErrFull would invite the caller to do it all again.
		return fmt.Errorf("%w: %s", ErrUndecided, err.Error())
	}
}

// Close ends the checks. What is undecided waits for the next Transactor of that name.
// A Check must not call it, nor [Client.Close].
func (t *Transactor) Close() error {
	defer t.link.client.removeChild(t)
	return t.link.close()
}

func (t *Transactor) topic(verb, id string) string {
	return transactionPrefix + verb + "/" + t.producer + "/" + id
}

// decide returns, with a refusal, what had become of the transaction if that is the cause.
func (t *Transactor) decide(ctx context.Context, verb, id string) (outcome string, err error) {
	ack, err := t.link.call(ctx, &packets.Publish{Topic: t.topic(verb, id), QoS: 1, Properties: &packets.Properties{}})
	return outcomeOf(ack), err
}

func outcomeOf(ack *packets.Puback) string {
	for _, u := range orZero(orZero(ack).Properties).User {
		if u.Key == outcomeProperty {
			return u.Value
		}
	}
	return ""
}

// claim takes an id and returns nil, or else returns what closes when its holder is done.
func (t *Transactor) claim(id string) <-chan struct{} {
	t.mu.Lock()
	defer t.mu.Unlock()
	other := t.busy[id]
	if other == nil {
		t.busy[id] = make(chan struct{})
	}
	return other
}

func (t *Transactor) release(id string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	close(t.busy[id])
	delete(t.busy, id)
}

// answer passes over an id that is being sent, whose local work the Check would take for failed.
func (t *Transactor) answer(ctx context.Context, d *Delivery) {
	id := string(d.Payload)
	if t.claim(id) != nil {
		return
	}
	defer t.release(id)
	err := guarded(func() error { return t.resolve(ctx, id) })
	if err != nil && ctx.Err() == nil {
		t.link.client.options.Logger.Warn("cannot decide a transaction", "producer", t.producer, "id", id, "cause", err)
	}
}

func (t *Transactor) resolve(ctx context.Context, id string) error {
	committed, err := t.check(ctx, id)
	if err != nil {
		return err
	}
	verb := "rollback"
	if committed {
		verb = "commit"
	}
	_, err = t.decide(ctx, verb, id)
	return err
}
