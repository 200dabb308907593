package wal

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/sluice-mq/sluice/wal/worker"
)

// While a Log moves, two engines have a Shard of its name, and a marker file says
// which of them is stale: first the copy, and then the original. Replacing the
// marker is the one step that moves the Log. Recovery never opens a stale Shard,
// and deletes it.

const (
	movesDir = "moves"
	// moveMarginBytes is the disk that a copy leaves to the Logs that are in use.
	moveMarginBytes = 2 << 20
	movePageBytes   = 256 << 10
)

func errMoving(name string) error {
	return fmt.Errorf("%s is being moved to another engine; wait for that to end", name)
}

// Move puts the Log on another engine, with its offsets, epochs and times, and
// deletes the original. Readers carry on, and writers wait only while the last
// records are copied. After an error or a power cut, the Log is whole on one of
// the two. Progress is told how far the copy is, and what holds it up. The
// context must end before the Store is closed.
func (l *Log) Move(ctx context.Context, engine string, progress func(next uint64, held error)) (err error) {
	s := l.store
	e, err := s.engine(engine)
	if err != nil || e == l.at().engine {
		return err
	}
	if err := s.forgetNamesake(l, e); err != nil {
		return err
	}
	m := &move{log: l, ctx: ctx, progress: progress, page: Page{MaxBytes: movePageBytes}}
	if m.to, err = s.beginMove(l, e); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, m.end()) }()
	m.next = l.Bounds().First
	if err := m.to.shard.Restart(m.next, s.lastSettled()); err != nil {
		return err
	}
	for behind := true; behind; {
		copied, err := m.copyTo(l.Bounds().Next, true)
		if err == nil {
			err = m.await(func(r Remote) bool { waiting, _ := r.Waiting(); return waiting == 0 })
		}
		if err != nil {
			return err
		}
		// The pause is to last for about two rounds.
		behind = l.Bounds().Next > m.next && (copied > 2*roundBytes || m.waited > time.Second)
		m.waited = 0
	}
	return m.finish()
}

type move struct {
	ctx      context.Context
	log      *Log
	to       *placement
	progress func(uint64, error)

	next   uint64 // to copy
	waited time.Duration
	page   Page
	batch  Batch
}

func (s *Store) lastSettled() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.settled
}

func (s *Store) beginMove(l *Log, e Engine) (*placement, error) {
	s.opening.Lock()
	defer s.opening.Unlock()
	s.mu.Lock()
	namesake, closed := s.logs[e.Name()+"/"+l.name], s.closed || l.deleted
	s.mu.Unlock()
	switch {
	case closed:
		return nil, ErrClosed
	case s.moving[l.name]:
		return nil, errMoving(l.name)
	case namesake != nil:
		return nil, fmt.Errorf("the %s engine has a Shard called %s already", e.Name(), l.name)
	}
	if err := errors.Join(s.clearStale(l.name), s.removeDeleted(e.Name()+"/"+l.name)); err != nil {
		return nil, err
	}
	s.stale[l.name] = e
	if err := s.affirmStale(l.name); err != nil {
		return nil, err
	}
	shard, _, err := e.Open(l.name)
	if err != nil {
		return nil, err
	}
	s.moving[l.name] = true
	return newPlacement(e, l.name, shard), nil
}

// end deletes whichever Shard is left over.
func (m *move) end() error {
	s := m.log.store
	s.opening.Lock()
	defer s.opening.Unlock()
	delete(s.moving, m.log.name)
	return errors.Join(m.to.shard.Close(), s.clearStale(m.log.name))
}

// await waits for a copy that is a Remote.
func (m *move) await(ready func(Remote) bool) error {
	for r := m.to.remote; r != nil && !ready(r); m.waited += roomPoll {
		_, cause := r.Waiting()
		m.progress(m.next, cause)
		if !worker.Sleep(m.ctx, roomPoll) {
			break
		}
	}
	return m.ctx.Err()
}

// copyTo copies at least up to an offset, and counts the bytes.
func (m *move) copyTo(end uint64, waitForRoom bool) (copied int, err error) {
	l, p := m.log, &m.page
	for m.next < end {
		if err := m.await(func(r Remote) bool { return !waitForRoom || r.Room() == nil }); err != nil {
			return copied, err
		}
		if v := l.store.volume; m.to.durable && v.measure() < FloorBytes+moveMarginBytes {
			return copied, l.store.errDiskFull()
		}
		if err := l.ReadContext(m.ctx, m.next, p); err != nil {
			return copied, err
		}
		first := p.Next - uint64(len(p.Records))
		if p.Damaged.Len() > 0 {
			if err = m.skipTo(p.Damaged.First); err == nil {
				err = m.write(p.Damaged.Epoch, nil)
			}
		}
		if err == nil {
			err = m.skipTo(first)
		}
		for records := p.Records; err == nil && len(records) > 0; {
			n := 1
			for n < len(records) && records[n].Epoch == records[0].Epoch {
				n++
			}
			err, records = m.write(records[0].Epoch, records[:n]), records[n:]
		}
		if err == nil {
			err = m.trim()
		}
		if err != nil {
			return copied, err
		}
		if waitForRoom {
			if err := m.awaitCap(); err != nil {
				return copied, err
			}
		}
		copied += len(p.buf) + len(p.Records)*frameHeaderBytes
		m.progress(m.next, nil)
	}
	return copied, nil
}

// skipTo passes over offsets that are damaged, or were trimmed meanwhile.
func (m *move) skipTo(offset uint64) error {
	if offset == m.next {
		return nil
	}
	m.next = offset
	return m.to.shard.Restart(offset, m.log.store.lastSettled())
}

func (m *move) trim() error {
	if first := m.log.Bounds().First; first > m.to.shard.Bounds().First {
		return m.to.shard.Trim(first)
	}
	return nil
}

// write copies records under the number of a round that is settled, which then
// tells recovery nothing that is not so.
func (m *move) write(epoch Epoch, records []Record) error {
	b := &m.batch
	*b = Batch{
		Round: m.log.store.lastSettled(), First: m.next, Epoch: epoch, PieceBytes: m.log.pieceBytes(),
		frames: b.frames[:0], time: b.time,
	}
	if b.Round == 0 {
		return nil // nothing was ever stored
	}
	if m.to.journaled != nil {
		b.blockBytes = defaultBlockBytes
	}
	for _, r := range records {
		b.add(&Entry{Body: r.Data}, r.Time, false)
	}
	if err := m.to.shard.Write(b); err != nil {
		return err
	}
	if err := m.to.shard.Sync(); err != nil {
		return err
	}
	m.to.shard.Commit()
	m.next += uint64(len(records))
	return nil
}

// finish holds back the Log's writers, copies the rest and changes over.
func (m *move) finish() error {
	l, s := m.log, m.log.store
	paused := make(chan struct{})
	s.mu.Lock()
	l.paused = paused
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		l.paused = nil
		close(paused)
	}()
	if err := s.Flush(); err != nil {
		return err
	}
	s.mu.Lock()
	end, err := l.next, s.failure
	s.mu.Unlock()
	if err == nil {
		_, err = m.copyTo(end, false)
	}
	if err == nil {
		// A round that names this Shard from an earlier stay here must not seem to be missing from it.
		err = m.write(0, nil)
	}
	if err != nil {
		return err
	}
	return m.changeOver()
}

func (m *move) changeOver() error {
	l, s, from := m.log, m.log.store, m.log.at()
	s.opening.Lock()
	defer s.opening.Unlock()
	l.trimming.Lock()
	defer l.trimming.Unlock()
	s.mu.Lock()
	deleted := l.deleted
	s.mu.Unlock()
	if deleted {
		return ErrClosed
	}
	if err := m.trim(); err != nil {
		return err
	}
	err := s.volume.WriteFile(s.markerPath(l.name), []byte(from.engine.Name()))
	s.mu.Lock()
	if err != nil {
		// The flash may have either marker, so nothing is stored until the first is back.
		defer s.mu.Unlock()
		s.unsettled[l], s.failure = struct{}{}, fmt.Errorf("%w: %w", ErrFailed, err)
		s.wake.Send()
		return s.failure
	}
	s.stale[l.name] = from.engine
	delete(s.logs, from.key)
	s.logs[m.to.key] = l
	m.to = l.placement.Swap(m.to)
	s.mu.Unlock()
	l.account()
	return nil
}

func (s *Store) markerPath(name string) string {
	return filepath.Join(s.volume.dir, movesDir, url.PathEscape(name))
}

// findStale reads the markers. One that is damaged leaves both Shards in sight.
func (s *Store) findStale() error {
	entries, err := os.ReadDir(filepath.Join(s.volume.dir, movesDir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		name, bad := url.PathUnescape(entry.Name())
		if bad != nil || !fs.ValidPath(name) || strings.HasSuffix(name, scrapSuffix) {
			continue
		}
		marker, err := os.ReadFile(s.markerPath(name))
		if err != nil {
			return err
		}
		if e, err := s.engine(string(marker)); err == nil {
			s.stale[name] = e
		}
	}
	return err
}

// affirmStale makes sure that the flash has a name's marker. The caller holds opening.
func (s *Store) affirmStale(name string) error {
	e, path := s.stale[name], s.markerPath(name)
	if e == nil || s.volume.readOnly {
		return nil
	}
	if marker, _ := os.ReadFile(path); string(marker) == e.Name() {
		return s.volume.SyncDir(filepath.Dir(path)) // which works on a full disk too
	}
	return s.volume.WriteFile(path, []byte(e.Name()))
}

// clearStale deletes a name's stale Shard, if it has one. The caller holds opening.
func (s *Store) clearStale(name string) error {
	e, path := s.stale[name], s.markerPath(name)
	if e == nil {
		return nil
	} else if s.volume.readOnly {
		return errMoving(name)
	}
	if err := s.affirmStale(name); err != nil {
		return err
	}
	if err := e.Delete(name); err != nil {
		return err
	}
	if err := os.Remove(path); err != nil {
		return err
	}
	// A marker that came back would have the next Shard of this name on that engine deleted.
	if err := s.volume.SyncDir(filepath.Dir(path)); err != nil {
		return err
	}
	delete(s.stale, name)
	return nil
}
