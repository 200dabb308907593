// Package session owns Sessions: a client's subscriptions and what is on its
// way to it, which may outlast its connection and a power cut.
//
// All Sessions share one Shard, whose records name their recipients, so a
// Message costs one write however many wait for it. A Session that ends with
// its connection uses the Shard only while its client lags. Records that are
// still wanted when the Shard has grown move to a second one, the archive, under
// their first sequence numbers, so that nobody pins the first. A connected
// Session does not wait for the sync: see unsynced.go.
//
// Locks are taken in this order: Store.changing, Store.compacting,
// Store.following, Store.archiving, Store.mu, Session.mu, overflow.mu, and then the Client's.
package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/loss"
	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/router/sorted"
	"github.com/sluice-mq/sluice/router/storage"
	"github.com/sluice-mq/sluice/router/subscription"
	"github.com/sluice-mq/sluice/router/uvarint"
	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/worker"
)

const (
	engine          = "wal"
	defaultMaxBytes = 256 << 20
	maintainEvery   = time.Second
	reportDropEvery = time.Minute
	// readers is how many Sessions read the Shard at once. Each needs a Page.
	readers = 2
)

// ErrLimit says that there would be too many Sessions or subscriptions.
var ErrLimit = errors.New("over the limit")

// Options configure a Store.
type Options struct {
	// MaxBytes caps the Shards together (default 256 MiB). Past it, the Sessions
	// with the most waiting lose their oldest Messages.
	MaxBytes int64
	// MaxSessionBytes caps what waits for one Session (default 64 MiB). Past it,
	// that Session misses new Messages.
	MaxSessionBytes int64
	// MaxSessions caps the persistent ones, and MaxSubscriptions those of one
	// Session (default 10,000 each).
	MaxSessions, MaxSubscriptions int
	// Revive makes a Will of the bytes in a Claim, for a Session that was restored with them.
	Revive func(account, id string, login, will []byte) Will
}

// A Store holds the Sessions of one namespace. It is safe for concurrent use.
type Store struct {
	namespace string
	options   Options
	storage   *storage.Storage
	binder    func(o Owner, id string) subscription.Binder
	hub       *subscription.Hub
	log       *wal.Log
	quota     *wal.Quota
	readers   chan *reader
	overflow  overflow
	unsynced  unsynced
	facts     facts
	// undone counts the times that Sessions had to forget a failed round.
	undone atomic.Uint64

	follower, maintainer *worker.Worker
	// timers counts those of Sessions that have fired and not yet finished.
	timers sync.WaitGroup
	// unwatch is nil until Start, and atStart is what restoring has left for it to do.
	unwatch func()
	atStart []func()
	// isNew says that Open made the Shard.
	isNew bool

	subscriptions     atomic.Int64
	expired, returned atomic.Uint64
	rightsChanged     atomic.Bool
	place             string // at which losses are counted
	losses            map[loss.Cause]*loss.Counter
	lastDropped       atomic.Pointer[string]
	reported          uint64
	reportedAt        time.Time

	// changing orders the beginning and ending of Sessions.
	changing   sync.Mutex
	byID       map[string]*Session
	lastNumber uint64
	closed     bool
	persistent int

	// compacting lets one goroutine trim, archive or rewrite.
	compacting sync.Mutex
	// replaced is an earlier generation of the archive whose removal has failed. compacting guards it.
	replaced *wal.Log

	following sync.Mutex // guards tail
	tail      tail

	archiving sync.RWMutex // guards archive
	archive   archive

	mu       sync.RWMutex // guards byNumber
	byNumber map[uint64]*Session

	// owning is held besides changing to change byID or a Session's owner, so either is enough
	// to read those. It is taken last of all, since rights are checked under any lock.
	owning sync.RWMutex
}

// Open restores a Namespace's Sessions, binding their filters through each one's account. [In] then finds
// the Store. The caller closes it before the Namespace. Unless it was started, it leaves no trace.
func Open(n *namespace.Namespace, binder func(o Owner, id string) subscription.Binder, o Options) (*Store, error) {
	st := n.Storage()
	o.MaxBytes, o.MaxSessionBytes = cmp.Or(o.MaxBytes, defaultMaxBytes), cmp.Or(o.MaxSessionBytes, 64<<20)
	o.MaxSessions, o.MaxSubscriptions = cmp.Or(o.MaxSessions, 10_000), cmp.Or(o.MaxSubscriptions, 10_000)
	k := &Store{
		namespace: n.Name(), options: o, storage: st, binder: binder, readers: make(chan *reader, readers),
		byID: map[string]*Session{}, byNumber: map[uint64]*Session{},
		tail: tail{woken: map[*Session]struct{}{}, awaitingSync: map[*Session]uint64{}},
	}
	for range readers {
		k.readers <- new(reader)
	}
	k.initLosses()
	k.overflow.init(k)
	k.facts.storage, k.unsynced.memory = st, st.Memory
	k.follower = worker.New(worker.Options{Retry: maintainEvery}, k.followAll)
	k.maintainer = worker.New(worker.Options{Every: maintainEvery}, k.maintain)
	recent, generations := k.findShards()
	k.isNew = recent == nil
	var err error
	if k.log, err = st.Store.Log(engine, k.recentName()); err == nil {
		err = k.openArchive(generations)
	}
	if err != nil {
		return nil, fmt.Errorf("sessions: %w", err)
	}
	k.unsynced.synced.Store(k.log.Bounds().Next)
	k.hub = subscription.NewHub(func(p *router.Publish, label []byte, m *router.Message, persistent bool) {
		var small [128]byte
		if prefix := uvarint.AppendSized(small[:0], label); persistent {
			p.Store(k.log, prefix, m)
		} else {
			p.StoreUnawaited(k.log, prefix, m)
		}
	})
	if err := k.restore(); err != nil {
		return nil, fmt.Errorf("sessions: %w", err)
	}
	k.tail.place.seq = k.firstUnsent()
	k.quota = st.Store.NewQuota(wal.QuotaOptions{Name: "the sessions' Shard", MaxBytes: k.recentLimit(), Reclaim: k.reclaim}, k.log)
	k.log.SetOverflow(&k.overflow)
	d := new(directory)
	d.store.Store(k)
	namespace.Attach(n, d).store.Store(k)
	return k, nil
}

// Start stores what Open concluded, and starts the upkeep and the clocks of wills
// and expiry. It comes before any Client. It does nothing the second time.
func (k *Store) Start() {
	if k.unwatch != nil {
		return
	}
	for _, step := range k.atStart {
		step()
	}
	k.atStart, k.unwatch = nil, k.log.Watch(k.follower.Wake)
	k.follower.Wake()
	k.follower.Start()
	k.maintainer.Start()
	k.armRestored()
}

// maintain is the step of the maintainer. What fails is tried again at the next tick.
func (k *Store) maintain(ctx context.Context, tick bool) error {
	if tick {
		for _, s := range k.all() {
			s.maintain()
		}
		k.facts.maintain()
		k.unsynced.tick()
		if hasFailed(k.unsynced.last().ticket) { // and left nothing in the overflow, which would have said so
			k.follower.Wake()
		}
	}
	if !k.overflow.Empty() && k.overflow.Flush() != nil {
		k.follower.Wake() // in case it last found a round under way, which then failed
	}
	for again := true; again && ctx.Err() == nil; {
		k.compacting.Lock()
		again = k.trim(ctx, false) || k.crowded() && k.moveToArchive(ctx)
		k.compacting.Unlock()
	}
	if k.rightsChanged.Swap(false) && k.checkRights(ctx) != nil {
		k.rightsChanged.Store(true)
	}
	if time.Since(k.reportedAt) >= reportDropEvery {
		k.reportLosses()
	}
	return nil
}

// Online reports whether a Client has the Session with this id.
func (k *Store) Online(id string) bool {
	k.changing.Lock()
	defer k.changing.Unlock()
	s := k.byID[id]
	return s != nil && s.Online()
}

func (k *Store) all() []*Session {
	k.mu.RLock()
	defer k.mu.RUnlock()
	return slices.AppendSeq(make([]*Session, 0, len(k.byNumber)), maps.Values(k.byNumber))
}

// Stats describe a Store.
type Stats struct {
	// Away counts the persistent Sessions that have no client.
	Away, Subscriptions int
	// Waiting counts stored Messages, once for each Session that has yet to settle them.
	Waiting int64
	// Bytes is the space that the Shards take.
	Bytes int64
	// Dropped counts, from the Store's start, the Messages that a Session missed.
	Dropped uint64
	// Expired counts the Sessions that did.
	Expired uint64
}

// Add adds another Store's counts.
func (s *Stats) Add(o Stats) {
	s.Away += o.Away
	s.Subscriptions += o.Subscriptions
	s.Waiting += o.Waiting
	s.Bytes += o.Bytes
	s.Dropped += o.Dropped
	s.Expired += o.Expired
}

// Stats returns the Store's counts.
func (k *Store) Stats() Stats {
	stats := Stats{
		Subscriptions: int(k.subscriptions.Load()), Dropped: k.lost(), Expired: k.expired.Load(),
		Bytes: k.log.Bounds().Bytes + k.archiveBytes(),
	}
	for _, s := range k.all() {
		if !s.Online() {
			stats.Away++
		}
		stats.Waiting += s.Waiting()
	}
	return stats
}

// An Info describes a Session.
type Info struct {
	Namespace  string `json:"namespace"`
	ID         string `json:"id"`
	Account    string `json:"account"`
	Online     bool   `json:"online"`
	Persistent bool   `json:"persistent"`
	// Waiting counts its stored Messages. Withheld of them were not sent for lack of the right to read them.
	Waiting  int64 `json:"waiting"`
	Withheld int   `json:"withheld"`
	// Blocked says that so many are withheld that the rest wait behind them.
	Blocked bool     `json:"blocked"`
	Refused *Refusal `json:"refused,omitempty"`
}

// List describes the Sessions that pass a test, by id. It does not wait for the disk.
func (k *Store) List(keep func(Info) bool) (list []Info) {
	for _, s := range k.all() {
		owner, found := k.Owner(s.id)
		if !found {
			continue // it has just ended
		}
		info := Info{
			Namespace: k.namespace, ID: s.id, Account: owner.Account,
			Online: s.Online(), Persistent: s.persistent, Waiting: s.Waiting(), Refused: s.refusal.Load(),
		}
		s.mu.Lock()
		info.Withheld, info.Blocked = s.countWithheld(), s.blocked
		s.mu.Unlock()
		if keep(info) {
			list = append(list, info)
		}
	}
	sorted.InPlace(list, func(a, b Info) int { return cmp.Compare(a.ID, b.ID) })
	return list
}

// Close publishes the wills that are still delayed, and stops the Store. Every
// Client has detached before it.
func (k *Store) Close() {
	started := k.unwatch != nil
	if started {
		k.stop()
	}
	for _, s := range k.all() {
		s.releaseMemory()
	}
	k.log.SetOverflow(nil)
	k.unsynced.close()
	k.quota.Close()
	if k.archive.quota != nil {
		k.archive.quota.Close()
	}
	if !started && k.isNew {
		_ = k.log.Delete() // an empty one that stays does no harm
	}
}

func (k *Store) stop() {
	k.changing.Lock()
	k.closed = true
	var wills []Will
	var changed []*Session
	for _, s := range k.byID {
		wills = append(wills, s.disarm())
		if s.forgetWill() {
			changed = append(changed, s)
		}
	}
	k.changing.Unlock()
	for _, will := range wills {
		will.publish()
	}
	for _, s := range changed {
		k.changing.Lock()
		_, _ = s.unlockAndSave(nil, atOnce) // or else its will is published again at the next start
	}
	k.unwatch()
	k.follower.Stop()
	k.maintainer.Stop()
	k.timers.Wait()
	k.overflow.close()
	k.saveProgress()
	k.reportLosses()
}

// saveProgress is for a stop, once all is committed. What was settled before its sync must not be sent again.
func (k *Store) saveProgress() {
	k.following.Lock()
	k.noteSynced()
	k.following.Unlock()
	for _, s := range k.all() {
		s.maintain()
	}
}
