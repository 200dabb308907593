package client_test

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice-mq/sluice/client"
	"github.com/sluice-mq/sluice/daemon"
	"github.com/sluice-mq/sluice/test/rig/wait"
)

const transactionConfig = "[queues.jobs]\n[transactions]\ncheck_interval = '100ms'\n"

var aJob = client.Message{Topic: client.Queue("jobs"), Payload: []byte("job")}

func expectError(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got %v, want %v", err, want)
	}
}

func openTransactor(t *testing.T, g *testGateway, check client.Check) *client.Transactor {
	t.Helper()
	tx, err := open(t, g.url(), nil).Transactor(longContext(t), "mes", check)
	must(t, err)
	return tx
}

// awaitDecided waits until nothing is open, and wants that many jobs.
func awaitDecided(t *testing.T, g *testGateway, jobs uint64) (s daemon.TransactionStatus) {
	t.Helper()
	must(t, wait.Until("all to be decided", func() error {
		if s = g.Status().Transactions[0]; s.Open > 0 {
			return fmt.Errorf("%+v", s)
		}
		return nil
	}))
	if got := g.Status().Queues[0].Messages; got != jobs {
		t.Fatalf("the Queue has %d messages, want %d", got, jobs)
	}
	return s
}

func TestABatchedMessageArrivesAsASentOneDoes(t *testing.T) {
	ctx, c := longContext(t), open(t, startGateway(t, transactionConfig).url(), nil)
	m := client.Message{
		Topic: aJob.Topic, Payload: []byte{0, 255}, Key: "k", Tags: []string{"a", "<b>"}, Type: "t", ContentType: "c",
		Headers: []client.Header{{Name: "h", Value: "\"é\u2028"}}, ReplyTo: "r", Correlation: []byte{254}, Expiry: time.Hour,
	}
	b := c.Batch()
	must(t, errors.Join(b.Add(m), b.Commit(ctx), b.Commit(ctx)))
	consumer, err := c.Pull(ctx, aJob.Topic, nil)
	must(t, err)
	d, err := consumer.Receive(ctx)
	must(t, err)
	if d.Expiry > 0 {
		d.Expiry = m.Expiry
	}
	if !reflect.DeepEqual(d.Message, m) {
		t.Errorf("got %+v, want %+v", d.Message, m)
	}
}

func TestABatchIsFilledToItsCapAndRefusedWhole(t *testing.T) {
	g := startGateway(t, "max_packet_size = '2KiB'\n"+transactionConfig)
	b := open(t, g.url(), nil).Batch()
	must(t, errors.Join(b.Add(aJob), b.Add(client.Message{Topic: client.Queue("absent")})))
	expectError(t, b.Commit(longContext(t)), client.ErrInvalid)
	var added uint64
	for b.Add(aJob) == nil {
		added++
	}
	expectError(t, b.Add(aJob), client.ErrInvalid)
	must(t, b.Commit(longContext(t)))
	awaitDecided(t, g, added)
	if added < 30 {
		t.Errorf("only %d fit", added)
	}
}

func TestTheCheckDecidesAfterALocalError(t *testing.T) {
	g, db := startGateway(t, transactionConfig), new(database)
	tx, lost := openTransactor(t, g, db.has), errors.New("the database hung up")
	expectError(t, tx.Send(longContext(t), "1", func(ctx context.Context) error { return errors.Join(db.insert("1")(ctx), lost) }, aJob), lost)
	expectError(t, tx.Send(longContext(t), "2", func(context.Context) error { return lost }, aJob), lost)
	awaitDecided(t, g, 1)
	expectError(t, tx.Send(longContext(t), "1", func(context.Context) error { panic("it ran again") }, aJob), client.ErrCommitted)
	must(t, tx.Send(longContext(t), "2", db.insert("2"), aJob))
	awaitDecided(t, g, 2)
}

func TestACheckThatFailsOrPanicsIsAskedAgain(t *testing.T) {
	g := startGateway(t, transactionConfig)
	var asked atomic.Int32
	tx := openTransactor(t, g, func(context.Context, string) (bool, error) {
		switch asked.Add(1) {
		case 1:
			return false, errors.New("the database is away")
		case 2:
			panic("oops")
		}
		return true, nil
	})
	ctx, cancel := context.WithCancel(longContext(t))
	defer cancel()
	expectError(t, tx.Send(ctx, "1", func(context.Context) error { cancel(); return nil }, aJob), client.ErrUndecided)
	awaitDecided(t, g, 1)
}

func TestWorkUnderWayIsNotCheckedThroughARestart(t *testing.T) {
	g, db := startGateway(t, transactionConfig), new(database)
	checked := make(chan string, 100)
	tx := openTransactor(t, g, func(ctx context.Context, id string) (bool, error) {
		checked <- id
		return db.has(ctx, id)
	})
	must(t, tx.Send(longContext(t), "slow", func(ctx context.Context) error {
		// Questions come oldest first, so by this one's the other has been passed over.
		must(t, open(t, g.url(), nil).Send(ctx, client.Message{Topic: "$txn/prepare/mes/later", Payload: []byte(`[{"topic": "t"}]`)}))
		g.stop()
		g.start()
		if id := <-checked; id != "later" {
			t.Errorf("%s was checked", id)
		}
		return db.insert("slow")(ctx)
	}, aJob))
	awaitDecided(t, g, 1)
}

func TestSendReportsTheCapAndTheTimeout(t *testing.T) {
	g, db := startGateway(t, transactionConfig+"timeout = '1s'"), new(database)
	err := openTransactor(t, g, db.has).Send(longContext(t), "1", func(context.Context) error { awaitDecided(t, g, 0); return nil }, aJob)
	expectError(t, err, client.ErrRolledBack)
	if awaitDecided(t, g, 0).TimedOut != 1 {
		t.Error("the timeout is not in the status")
	}
	tx := openTransactor(t, startGateway(t, transactionConfig+"max_open = 1"), db.has)
	must(t, tx.Send(longContext(t), "1", func(ctx context.Context) error {
		expectError(t, tx.Send(ctx, "2", db.insert("2"), aJob), client.ErrFull)
		expectError(t, tx.Send(ctx, "a/+", db.insert("2"), aJob), client.ErrInvalid)
		return nil
	}, aJob))
	if _, ran := db.rows.Load("2"); ran {
		t.Error("the local work of a refused transaction ran")
	}
}

func TestAForgottenCommitIsNotCalledARollback(t *testing.T) {
	g, db := startGateway(t, transactionConfig), new(database)
	l, url := newLink(t, g)
	tx, err := open(t, url, nil).Transactor(longContext(t), "mes", db.has)
	must(t, err)
	err = tx.Send(longContext(t), "1", func(ctx context.Context) error {
		// As if the commit had arrived, and its answer were lost in an outage that others worked through.
		l.Cut()
		defer l.Restore()
		other := open(t, g.url(), nil)
		must(t, other.Send(ctx, client.Message{Topic: "$txn/commit/mes/1"}))
		for _, verb := range []string{"prepare", "rollback"} {
			var last *client.Pending
			for n := range 1000 {
				last = other.SendAsync(ctx, client.Message{Topic: fmt.Sprintf("$txn/%s/erp/%d", verb, n), Payload: []byte(`[{"topic": "t"}]`)})
			}
			must(t, last.Wait(ctx))
		}
		return db.insert("1")(ctx)
	}, aJob)
	awaitDecided(t, g, 1)
	if errors.Is(err, client.ErrRolledBack) {
		t.Fatalf("a published transaction gave %v", err)
	}
	expectError(t, err, client.ErrForgotten)
}
