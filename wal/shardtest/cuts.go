package shardtest

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-mq/sluice/wal"
)

const (
	cutsPerSeed = 4
	cutLogs     = 3
)

// PowerCuts cuts the power 200 times, or 10,000 in a soak, in chains that each
// start from a seed, and checks what each recovery finds. SLUICE_SEED replays one.
//
// The cuts fall before any sync, also those of recovery itself, among writes to
// several Shards, trims, failed syncs, and kills that keep the page cache. The
// journal is small, so that it is often written over, and some chains have none.
func PowerCuts(t *testing.T, newEngine NewEngine) {
	first, end := uint64(0), uint64(200/cutsPerSeed)
	if Soak() {
		end = 10_000 / cutsPerSeed
	}
	if seed, err := strconv.ParseUint(os.Getenv("SLUICE_SEED"), 10, 64); err == nil {
		first, end = seed, seed+1
	}
	for seed := first; seed < end; seed++ {
		if err := CutChain(t, newEngine, seed, nil); err != nil {
			t.Fatalf("SLUICE_SEED=%d: %v", seed, err)
		}
	}
}

// CutChain runs one seed's chain, and returns the promise that was broken, if
// any. wrap may put a faulty Disk in the way, to show that it would be caught.
func CutChain(t *testing.T, newEngine NewEngine, seed uint64, wrap func(wal.Disk) wal.Disk) (err error) {
	synctest.Test(t, func(t *testing.T) {
		c := &chain{t: t, newEngine: newEngine, wrap: wrap, rng: rand.New(rand.NewPCG(seed, 0))}
		c.noJournal = seed%5 == 4
		c.known.outcomes = map[uint64]outcome{}
		err = c.lives(t.TempDir())
	})
	return err
}

func (c *chain) lives(root string) (err error) {
	for life := 0; life <= cutsPerSeed && err == nil; life++ {
		dir, next := filepath.Join(root, strconv.Itoa(life)), filepath.Join(root, strconv.Itoa(life+1))
		if err = errors.Join(os.MkdirAll(dir, 0o750), os.Mkdir(next, 0o750)); err == nil {
			err = c.live(dir, next)
		}
	}
	return err
}

type outcome int

const (
	unknown outcome = iota // may be there or not, but wholly
	stored                 // was acknowledged, or seen by a reader
	absent                 // was undone, and must never come back
)

// knowledge is what the world outside the gateway has been told.
type knowledge struct {
	outcomes map[uint64]outcome
	trimmed  [cutLogs]uint64
	// ends is what the state file would have.
	ends map[string]uint64
}

// A plan is one Write: the Logs and the offsets of its records.
type plan struct {
	logs    []int
	offsets []uint64
}

type chain struct {
	t         *testing.T
	newEngine NewEngine
	wrap      func(wal.Disk) wal.Disk
	noJournal bool

	mu    sync.Mutex // the Disk's hook runs on the committer
	rng   *rand.Rand
	plans []plan
	known knowledge
	atCut *knowledge
}

func (c *chain) intN(n int) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.rng.IntN(n)
}

// live runs on a folder until a cut, which it leaves in next.
func (c *chain) live(dir, next string) error {
	disk := NewDisk(c.t, dir)
	defer disk.Close()
	c.atCut = nil
	syncs, failing := c.intN(90), c.intN(3) == 0
	disk.OnSync(func(string) error {
		c.mu.Lock()
		defer c.mu.Unlock()
		if syncs--; syncs < 0 && c.atCut == nil {
			c.atCut = &knowledge{maps.Clone(c.known.outcomes), c.known.trimmed, c.known.ends}
			disk.Cut(c.rng, next)
		}
		if failing && syncs > 0 && c.rng.IntN(25) == 0 {
			failing = false
			return syscall.EIO
		}
		return nil
	})
	for c.running() {
		if err := c.run(dir, disk); err != nil {
			return err
		}
	}
	c.known = *c.atCut
	return nil
}

func (c *chain) running() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.atCut == nil
}

// killable fails every sync once the process is taken to be dead, which leaves
// its last writes in the page cache for the next one to find.
type killable struct {
	wal.Disk
	dead *atomic.Bool
}

func (k killable) Sync(f *os.File) error {
	if k.dead.Load() {
		return syscall.EINTR
	}
	return k.Disk.Sync(f)
}

// Kill closes a Store whose syncs fail, and takes back the tidying that a killed process would not
// have done, which cuts an unsynced round off its file.
func Kill(store *wal.Store) (err error) {
	left := map[string][]byte{}
	for _, path := range Files(store.Volume().Dir()) {
		if left[path], err = os.ReadFile(path); err != nil {
			return err
		}
	}
	_ = store.Close()
	for path, data := range left {
		if st, gone := os.Stat(path); gone == nil && st.Size() < int64(len(data)) {
			err = errors.Join(err, os.WriteFile(path, data, 0))
		}
	}
	return err
}

// run is one process: it recovers, checks, and writes until it is cut or killed.
func (c *chain) run(dir string, disk wal.Disk) (err error) {
	if c.wrap != nil {
		disk = c.wrap(disk)
	}
	dead := new(atomic.Bool)
	v, err := wal.OpenVolume(dir, wal.VolumeOptions{Disk: killable{disk, dead}})
	if err != nil {
		return err
	}
	defer v.Close()
	e := c.newEngine(v)
	store, err := wal.Open(v, wal.Options{
		Engines: []wal.Engine{e}, Syncers: 1, FullWait: time.Second,
		Ends: c.known.ends, Unclean: true, JournalBytes: 48 << 10, NoJournal: c.noJournal,
	})
	if err != nil {
		return err
	}
	defer func() {
		dead.Store(true)
		err = errors.Join(err, Kill(store))
	}()

	var logs []*wal.Log
	for i := range cutLogs {
		l, err := store.Log(e.Name(), "s/"+strconv.Itoa(i))
		if err != nil {
			return err
		}
		logs = append(logs, l)
	}
	store.NewQuota(wal.QuotaOptions{MaxBytes: 4 << 20}, slices.Repeat(logs, 6)...)
	if i := slices.IndexFunc(store.Repairs(), func(r wal.Repair) bool { return r.Missing > 0 }); i >= 0 {
		return fmt.Errorf("recovery reports a loss: %+v", store.Repairs()[i])
	}
	if err := c.check(logs, store.Err() == nil); err != nil {
		return err
	}
	for c.running() && !dead.Load() {
		dead.Store(c.intN(15) == 0)
		c.round(store, logs)
		if c.intN(4) == 0 && store.Err() == nil {
			ends := store.Ends()
			c.mu.Lock()
			c.known.ends = ends
			c.mu.Unlock()
		}
		if i := c.intN(8 * cutLogs); i < cutLogs && !dead.Load() {
			b := logs[i].Bounds()
			before := b.First + uint64(c.intN(int(b.Next-b.First)+1))
			c.mu.Lock()
			c.known.trimmed[i] = max(c.known.trimmed[i], before)
			c.mu.Unlock()
			_ = logs[i].Trim(before) // its sync may be the one that fails
		}
	}
	return nil
}

func record(id uint64, part int) []byte {
	size := []int{0, 30, 200, 3000, 9000}[(id*7+uint64(part))%5]
	// Some do not compress, some partly, and some to almost nothing.
	noise := size * int(id%3) / 2
	return slices.Concat(binary.LittleEndian.AppendUint64(nil, id), Noise(id, noise), bytes.Repeat([]byte{byte(id) | 1}, size-noise))
}

// round commits a few Writes. They are lazy, so that the seed alone decides what a round holds.
func (c *chain) round(store *wal.Store, logs []*wal.Log) {
	tickets := map[uint64]wal.Ticket{}
	spread := 1 + c.intN(cutLogs)
	for range 1 + c.intN(4) {
		id, p := uint64(len(c.plans)), plan{}
		w := wal.Write{Lazy: true, Time: int64(id)}
		for part := range 1 + c.intN(3) {
			p.logs = append(p.logs, c.intN(spread))
			w.Entries = append(w.Entries, wal.Entry{Log: logs[p.logs[part]], Body: record(id, part)})
		}
		ticket, err := store.Append(c.t.Context(), &w)
		if err != nil {
			break // a dead process's disk never mends
		}
		for _, e := range w.Entries {
			p.offsets = append(p.offsets, e.Offset)
		}
		c.plans, tickets[id] = append(c.plans, p), ticket
	}
	_ = store.Flush() // each Ticket has the outcome
	c.mu.Lock()
	defer c.mu.Unlock()
	for id, ticket := range tickets {
		if ticket.Wait() == nil {
			c.known.outcomes[id] = stored
		}
	}
}

// check compares a recovered Store with what is known. If the recovery is on
// flash, what it found becomes known.
func (c *chain) check(logs []*wal.Log, settled bool) error {
	var found [cutLogs]map[uint64][]byte
	for i, l := range logs {
		records, damage := (&Rig{T: c.t}).ReadAll(l)
		if len(damage) > 0 {
			return fmt.Errorf("log %d has damage %v", i, damage)
		}
		found[i] = map[uint64][]byte{}
		for _, r := range records {
			id := binary.LittleEndian.Uint64(r.Data)
			if id >= uint64(len(c.plans)) || !c.plans[id].has(i, r.Offset) {
				return fmt.Errorf("log %d has at offset %d a record that was not put there", i, r.Offset)
			}
			found[i][r.Offset] = r.Data
		}
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	for i, p := range c.plans {
		id, have, lack := uint64(i), 0, 0
		for part, l := range p.logs {
			if bytes.Equal(found[l][p.offsets[part]], record(id, part)) {
				have++
			} else if p.offsets[part] >= c.known.trimmed[l] {
				lack++
			}
		}
		switch was := c.known.outcomes[id]; {
		case was == stored && lack > 0:
			return fmt.Errorf("write %d (%+v) was acknowledged and is lost", id, p)
		case have > 0 && lack > 0:
			return fmt.Errorf("write %d (%+v) is partly stored", id, p)
		case was == absent && have > 0:
			return fmt.Errorf("write %d (%+v) was undone and has come back", id, p)
		case settled && have > 0:
			c.known.outcomes[id] = stored
		case settled && lack > 0:
			c.known.outcomes[id] = absent
		}
	}
	return nil
}

func (p plan) has(log int, offset uint64) bool {
	for part, l := range p.logs {
		if l == log && p.offsets[part] == offset {
			return true
		}
	}
	return false
}
