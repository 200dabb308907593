package transaction_test

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/router/transaction"
	"github.com/sluice-mq/sluice/wal"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A rig has the Streams a and b. Each transaction sends its payload to both.
type rig struct {
	*accesstest.Gateway
	t       *testing.T
	options transaction.Options
	a, b    *stream.Stream
	tx      *transaction.Transactor
}

func start(t *testing.T, dir string, o transaction.Options) *rig {
	o.MaxOpen, o.MaxBytes = cmp.Or(o.MaxOpen, 2000), 4<<20
	o.Timeout, o.CheckEvery = cmp.Or(o.Timeout, time.Hour), cmp.Or(o.CheckEvery, time.Hour)
	r := &rig{Gateway: accesstest.Start(t, accesstest.Options{Dir: dir}), t: t, options: o}
	r.a, r.b = r.AddStream(stream.Options{Name: "a", Filters: []string{"a"}}), r.AddStream(stream.Options{Name: "b", Filters: []string{"b"}})
	r.must(r.OpenTransactions(o))
	r.tx = r.connect("mes")
	return r
}

func (r *rig) afterCut(seed uint64) *rig { return start(r.t, r.Cut(seed), r.options) }

func (r *rig) connect(account string) *transaction.Transactor {
	tx, err := transaction.NewTransactor(r.Handle(account), nil)
	r.must(err)
	return tx
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func synced(ticket wal.Ticket, err error) error { return cmp.Or(err, ticket.Wait()) }

func both(payload string) []*router.Message {
	return []*router.Message{{Topic: "a", Payload: []byte(payload)}, {Topic: "b", Payload: []byte(payload)}}
}

func (r *rig) prepare(id, payload string) error {
	return synced(r.tx.Prepare(r.t.Context(), "p", id, both(payload)))
}
func (r *rig) commit(id string) error   { return synced(r.tx.Commit(r.t.Context(), "p", id)) }
func (r *rig) rollback(id string) error { return synced(r.tx.Rollback(r.t.Context(), "p", id)) }

func (r *rig) published() string {
	r.t.Helper()
	join := func(s *stream.Stream) string {
		var all []string
		for _, m := range r.Stored(s) {
			all = append(all, string(m.Payload))
		}
		return strings.Join(all, " ")
	}
	r.want("the second Stream", join(r.b), join(r.a))
	return join(r.a)
}

func (r *rig) want(what string, got, want any) {
	r.t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		r.t.Fatalf("%s: got %.200v, want %.200v", what, got, want)
	}
}

func (r *rig) wantState(err error, state transaction.State) {
	r.t.Helper()
	if e, ok := errors.AsType[*transaction.StateError](err); !ok || e.State != state {
		r.t.Fatalf("got %v, want the state %v", err, state)
	}
}

// asked lists the ids that a Feed has for now.
func (r *rig) asked(f feed.Feed) (ids []string) {
	for {
		var d feed.Delivery
		found, err := f.Next(&d)
		r.must(err)
		if !found {
			return ids
		}
		ids = append(ids, string(d.Message.Payload))
	}
}

func (r *rig) undecided(tx *transaction.Transactor, wake func()) feed.Feed {
	f, err := tx.Undecided("p", "q", feed.Options{Wake: wake})
	r.must(err)
	r.t.Cleanup(f.Close)
	return f
}

func TestAPowerCutInACommitLeavesItOpenOrWhollyPublished(t *testing.T) {
	r := start(t, "", transaction.Options{})
	r.must(r.prepare("1", "x"))
	var mu sync.Mutex
	var cuts []string
	r.Disk.OnSync(func(string) error {
		mu.Lock()
		defer mu.Unlock()
		for range 16 {
			cuts = append(cuts, r.Cut(uint64(len(cuts))))
		}
		return nil
	})
	r.must(r.commit("1"))
	r.Disk.OnSync(nil)
	mu.Lock()
	defer mu.Unlock()
	seen := map[int]bool{}
	for _, dir := range append(cuts, r.Cut(0)) {
		after := start(t, dir, r.options)
		open := after.Transactions().Stats().Open
		seen[open] = true
		after.want("published", after.published(), []string{"x", ""}[open])
		after.must(after.commit("1"))
		after.want("after the commit is repeated", after.published(), "x")
		after.Stop()
	}
	r.want("outcomes seen", len(seen), 2)
}

func TestAFailedSyncChangesNothing(t *testing.T) {
	r := start(t, "", transaction.Options{})
	r.must(r.prepare("1", "first"))
	for _, try := range []func() error{
		func() error { return r.prepare("1", "second") }, func() error { return r.prepare("2", "other") },
		func() error { return r.commit("1") }, func() error { return r.rollback("1") },
	} {
		r.Disk.OnSync(func(string) error { return errors.New("EIO") })
		r.want("failed", errors.Is(try(), wal.ErrFailed), true)
		r.Disk.OnSync(nil)
		r.Until("the disk is back", func() bool { return r.Storage().Store.Err() == nil })
	}
	r.wantState(r.commit("2"), transaction.Unknown)
	r.must(r.commit("1"))
	r.want("published", r.published(), "first")
	r.want("stats", r.Transactions().Stats(), transaction.Stats{Namespace: "default", MaxOpen: 2000, Prepared: 1, Committed: 1})
}

func TestPreparingAgainReplacesOrBeginsAnew(t *testing.T) {
	r := start(t, "", transaction.Options{MaxOpen: 1})
	r.must(errors.Join(r.prepare("1", "dropped"), r.rollback("1"), r.rollback("1"), r.prepare("1", "replaced"), r.prepare("1", "kept")))
	r = r.afterCut(1)
	r.must(r.commit("1"))
	r = r.afterCut(2)
	r.must(r.commit("1"))
	r.wantState(r.prepare("1", "again"), transaction.Committed)
	r.want("published", r.published(), "kept")
}

func TestRacingDecisionsHaveOneWinner(t *testing.T) {
	r := start(t, "", transaction.Options{})
	var racing sync.WaitGroup
	var outcomes [40][3]error
	for i := range outcomes {
		id := strconv.Itoa(i)
		r.must(r.prepare(id, "x"))
		for j, decide := range []func(string) error{r.commit, r.rollback, r.commit} {
			racing.Go(func() { outcomes[i][j] = decide(id) })
		}
	}
	racing.Wait()
	committed := 0
	for _, o := range outcomes {
		if o[1] != nil {
			committed++
		}
		r.want("the commits agree, and the rollback differs", (o[0] == nil) == (o[2] == nil) && (o[0] == nil) != (o[1] == nil), true)
	}
	r.want("published", len(strings.Fields(r.published())), committed)
}

func TestOnlyTheAccountsOwnProducerIsAskedAndObeyed(t *testing.T) {
	r := start(t, "", transaction.Options{})
	r.must(errors.Join(r.prepare("z", "x"), r.prepare("a", "x")))
	stranger, twin := r.connect("erp"), r.undecided(r.connect("mes"), nil)
	r.want("while its connection lives", r.asked(twin), "[]")
	r.tx.Close()
	r.want("oldest first", r.asked(twin), "[z a]")
	r.want("another account", r.asked(r.undecided(stranger, nil)), "[]")
	r.wantState(synced(stranger.Commit(t.Context(), "p", "a")), transaction.Unknown)
	r.wantState(synced(stranger.Rollback(t.Context(), "p", "a")), transaction.Unknown)
}

func TestAConnectedProducerIsAskedAgainAndAgain(t *testing.T) {
	r := start(t, "", transaction.Options{CheckEvery: 10 * time.Millisecond})
	woken := make(chan struct{}, 1)
	f := r.undecided(r.tx, func() {
		select {
		case woken <- struct{}{}:
		default:
		}
	})
	r.must(r.prepare("1", "x"))
	for asked := len(r.asked(f)); asked < 3; asked += len(r.asked(f)) {
		<-woken
	}
}

func TestTheUndecidedTimeOutAndAreRecorded(t *testing.T) {
	r := start(t, "", transaction.Options{Timeout: 20 * time.Millisecond})
	r.must(r.prepare("order-1", "x"))
	r.Until("it is logged", func() bool {
		return strings.Contains(r.Log(), "event=transaction namespace=default account=mes producer=p ids=[order-1]")
	})
	r.want("stats", r.Transactions().Stats(), transaction.Stats{Namespace: "default", MaxOpen: 2000, Prepared: 1, TimedOut: 1})
	r.want("the messages", r.Losses(), "transactions lost expired 2")
	r = r.afterCut(1)
	r.wantState(r.commit("order-1"), transaction.TimedOut)
	r.must(r.rollback("order-1"))
	r.want("published", r.published(), "")
}

func TestAStopOfTheGatewayDoesNotUseUpTheTimeout(t *testing.T) {
	r := start(t, "", transaction.Options{})
	r.must(r.prepare("1", "x"))
	g := accesstest.Start(t, accesstest.Options{Dir: r.Cut(1), Wall: func() time.Time { return time.Now().Add(48 * time.Hour) }})
	r.must(g.OpenTransactions(transaction.Options{MaxBytes: 4 << 20, Timeout: time.Hour, CheckEvery: 2 * time.Millisecond}))
	tx, err := transaction.NewTransactor(g.Handle("mes"), nil)
	r.must(err)
	f, asked := r.undecided(tx, nil), 0
	g.Until("many ticks have passed", func() bool { asked += len(r.asked(f)); return asked > 5 })
	r.want("older than the timeout", g.Transactions().Stats().OldestSeconds > 3600, true)
}

func TestOneSlowTransactionDoesNotFillTheShard(t *testing.T) {
	r := start(t, "", transaction.Options{})
	r.must(r.prepare("slow", "kept"))
	large := accesstest.Noise(1, 200<<10)
	for range 25 {
		r.must(errors.Join(r.prepare("quick", large), r.rollback("quick")))
	}
	log, err := r.Storage().Store.Log("wal", "default/transactions")
	r.must(err)
	r.want("within its cap", log.Bounds().Bytes <= r.options.MaxBytes, true)
	r.must(errors.Join(r.prepare("1", large), r.prepare("2", large)))
	r.want("past the cap on bytes", errors.Is(r.prepare("3", large), feed.ErrLimit), true)
	for _, r := range []*rig{r.afterCut(1), r} {
		r.must(r.commit("slow"))
		r.want("published", r.published(), "kept")
	}
}

func TestOnlyTheLatestOutcomesAreRemembered(t *testing.T) {
	r := start(t, "", transaction.Options{})
	const count = 1001
	for i := range count {
		_, err := r.tx.Prepare(t.Context(), "p", strconv.Itoa(i), both(""))
		r.must(err)
	}
	for i := range count {
		_, err := r.tx.Commit(t.Context(), "p", strconv.Itoa(i))
		r.must(err)
	}
	r.must(r.Storage().Store.Flush())
	for _, r := range []*rig{r, r.afterCut(1)} {
		r.wantState(r.commit("0"), transaction.Unknown)
		r.must(r.commit("1"))
		r.want("published", len(r.Stored(r.a)), count)
	}
}

func TestADamagedTransactionIsRolledBackAndRecorded(t *testing.T) {
	r := start(t, "", transaction.Options{})
	r.must(errors.Join(r.prepare("1", "damaged"), r.prepare("2", "intact")))
	r.Stop()
	r.must(filepath.WalkDir(r.Dir, func(path string, e fs.DirEntry, err error) error {
		if data, _ := os.ReadFile(path); bytes.Contains(data, []byte("damaged")) {
			return os.WriteFile(path, bytes.ReplaceAll(data, []byte("damaged"), []byte("dameged")), 0o600)
		}
		return err
	}))
	r = start(t, r.Dir, r.options)
	r.wantState(r.commit("1"), transaction.Damaged)
	r.must(r.commit("2"))
	r.want("open", r.Transactions().Stats().Open, 0)
	r.want("logged", strings.Contains(r.Log(), "whose messages are damaged"), true)
	r.want("published", r.published(), "intact")
}
