// Package session owns Sessions: a client's subscriptions and what is on its
// way to it, which may outlast its connection and a power cut.
//
// All Sessions share one Shard, whose records name their recipients, so a
// Message costs one write however many wait for it. A Session that ends with
// its connection uses the Shard only while its client lags. Records that are
// still wanted when the Shard has grown are parked in a second one, under
// their first sequence numbers, so that nobody pins the first.
//
// Locks are taken in this order: Store.changing, Store.tidying,
// Store.following, Store.parking, Store.mu, Session.mu, and then the Client's.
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
	"github.com/sluice-mq/sluice/router/storage"
	"github.com/sluice-mq/sluice/router/subscription"
	"github.com/sluice-mq/sluice/wal"
)

const (
	defaultMaxBytes = 256 << 20
	tendEvery       = time.Second
	reportDropEvery = time.Minute
	// readers is how many Sessions read the Shard at once. Each needs a Page.
	readers = 2
)

// ErrLimit says that there would be too many Sessions or subscriptions.
var ErrLimit = errors.New("over the limit")

// Options configure a Store.
type Options struct {
	Namespace string
	// Engine keeps the Shards (default "wal").
	Engine string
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
	options Options
	storage *storage.Storage
	binder  func(account, id string) subscription.Binder
	hub     *subscription.Hub
	log     *wal.Log
	quota   *wal.Quota
	readers chan *reader

	stop    func()
	running sync.WaitGroup

	subscriptions, subscriptionBytes atomic.Int64
	dropped, expired                 atomic.Uint64
	lastDropped                      atomic.Pointer[string]

	// changing orders the beginning and ending of Sessions.
	changing   sync.Mutex
	byID       map[string]*Session
	lastNumber uint64
	closed     bool
	persistent atomic.Int64

	// tidying lets one goroutine trim, park or rewrite.
	tidying sync.Mutex

	following sync.Mutex
	tail      tail

	parking sync.RWMutex
	parked  parked

	mu       sync.RWMutex
	byNumber map[uint64]*Session

	// owning is taken last of all, since rights are checked under any lock.
	owning sync.RWMutex
	owners map[string]ownership
}

// Open restores the stored Sessions, binding their filters through each one's account.
func Open(st *storage.Storage, binder func(account, id string) subscription.Binder, o Options) (*Store, error) {
	o.Engine, o.MaxBytes, o.MaxSessionBytes = cmp.Or(o.Engine, "wal"), cmp.Or(o.MaxBytes, defaultMaxBytes), cmp.Or(o.MaxSessionBytes, 64<<20)
	o.MaxSessions, o.MaxSubscriptions = cmp.Or(o.MaxSessions, 10_000), cmp.Or(o.MaxSubscriptions, 10_000)
	k := &Store{
		options: o, storage: st, binder: binder, readers: make(chan *reader, readers),
		byID: map[string]*Session{}, byNumber: map[uint64]*Session{}, owners: map[string]ownership{},
	}
	for range readers {
		k.readers <- new(reader)
	}
	var err error
	if k.log, err = st.Store.Log(o.Engine, k.recentName()); err == nil {
		err = k.openParked()
	}
	if err != nil {
		return nil, fmt.Errorf("sessions: %w", err)
	}
	k.hub = subscription.NewHub(func(p *router.Publish, label []byte, m *router.Message) {
		var small [128]byte
		p.Store(k.log, appendLabel(small[:0], label), m)
	})
	if err := k.restore(); err != nil {
		return nil, fmt.Errorf("sessions: %w", err)
	}
	k.quota = st.Store.NewQuota(wal.QuotaOptions{Name: "the sessions' Shard", MaxBytes: k.recentLimit(), Reclaim: k.reclaim}, k.log)

	ctx, cancel := context.WithCancel(context.Background())
	grew, crowded := make(chan struct{}, 1), make(chan struct{}, 1)
	unwatch := k.log.Watch(func() { signal(grew) })
	k.stop = func() { unwatch(); cancel() }
	k.running.Go(func() { k.followLoop(ctx, grew, crowded) })
	k.running.Go(func() { k.tendLoop(ctx, crowded) })
	k.armRestored()
	return k, nil
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (k *Store) tendLoop(ctx context.Context, crowded <-chan struct{}) {
	tick := time.NewTicker(tendEvery)
	defer tick.Stop()
	var reported uint64
	var reportedAt time.Time
	for {
		select {
		case <-tick.C:
			for _, s := range k.all() {
				s.tend()
			}
		case <-crowded:
		case <-ctx.Done():
			k.reportDrops(reported)
			return
		}
		k.tidy(ctx)
		if k.dropped.Load() != reported && time.Since(reportedAt) >= reportDropEvery {
			reported, reportedAt = k.reportDrops(reported), time.Now()
		}
	}
}

func (k *Store) reportDrops(reported uint64) uint64 {
	total := k.dropped.Load()
	if total != reported {
		k.storage.Logger.Warn("dropped messages for subscribers that are slow or away",
			"event", "drop", "messages", total-reported, "last_client", *k.lastDropped.Load())
	}
	return total
}

// Dropped counts Messages that a client missed.
func (k *Store) Dropped(id string, n int) {
	if n > 0 {
		k.lastDropped.Store(new(id))
		k.dropped.Add(uint64(n))
	}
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
	return slices.Collect(maps.Values(k.byNumber))
}

// Stats describe a Store.
type Stats struct {
	// Sessions counts all, and Away the persistent ones that have no client.
	Sessions, Away, Subscriptions int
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
	s.Sessions += o.Sessions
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
		Subscriptions: int(k.subscriptions.Load()), Dropped: k.dropped.Load(), Expired: k.expired.Load(),
		Bytes: k.log.Bounds().Bytes + k.parkedBytes(),
	}
	for _, s := range k.all() {
		stats.Sessions++
		if !s.Online() {
			stats.Away++
		}
		stats.Waiting += s.Waiting()
	}
	return stats
}

// Close publishes the wills that are still delayed, and stops the Store. Every
// Client has detached before it.
func (k *Store) Close() {
	k.changing.Lock()
	k.closed = true
	var wills []Will
	for _, s := range k.byID {
		wills = append(wills, s.disarm())
		s.forgetWill()
	}
	k.changing.Unlock()
	for _, will := range wills {
		will.settle(true)
	}
	k.stop()
	k.running.Wait()
	for _, s := range k.all() {
		s.unbindAll()
	}
	k.quota.Close()
}
