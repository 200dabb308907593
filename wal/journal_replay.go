package wal

import "slices"

// A replay is what recovery finds in the journal.
type replay struct {
	// entries has, by Shard id, those that the Shard's segments may lack.
	entries map[uint64][]replayedEntry
	// damage has the journal's own offsets that cannot be read.
	damage []Span
}

type replayedEntry struct {
	journalEntry
	// offset is that of its record in the journal.
	offset uint64
}

// readJournal reads all that may count, since which round is the last is yet to be decided.
func (s *Store) readJournal(tails map[*Log]Tail) (replay, error) {
	j, r := &s.journal, replay{entries: map[uint64][]replayedEntry{}}
	logs := map[uint64]*Log{}
	for l := range tails {
		logs[l.at().id] = l
	}
	end := max(tails[j.log].End, tails[j.log].Written)
	j.shard.next = end // nothing else runs yet, and a Restart follows
	var page Page
	for from := j.shard.first; from < end; from = page.Next {
		if err := j.log.Read(from, &page); err != nil {
			return r, err
		}
		if page.Damaged.Len() > 0 {
			r.damage, j.sinceEmptied[j.log.at().id] = append(r.damage, page.Damaged), nil
		}
		for _, record := range page.Records {
			j.replayed += int64(len(record.Data))
			for e := range journalEntries(record.Data) {
				j.ends[e.shard] = max(j.ends[e.shard], e.next)
				l := logs[e.shard]
				if l == nil || e.count > 0 || e.next > tails[l].Intact {
					j.sinceEmptied[e.shard] = l
				}
				if l != nil && e.next > tails[l].First {
					e.records = slices.Clone(e.records)
					r.add(replayedEntry{e, record.Offset})
				}
			}
		}
	}
	return r, nil
}

// add leaves out an entry that only repeats the Shard's end.
func (r *replay) add(e replayedEntry) {
	if e.next > r.end(e.shard) {
		r.entries[e.shard] = append(r.entries[e.shard], e)
	}
}

// end is where the journal's records for a Shard end, or 0.
func (r *replay) end(shard uint64) uint64 {
	if entries := r.entries[shard]; len(entries) > 0 {
		return entries[len(entries)-1].next
	}
	return 0
}

// keepBefore drops the journal's records from an offset on. It reports whether
// those before it end in damage, so that any Shard may have lost its last records.
func (r *replay) keepBefore(offset uint64) (endsInDamage bool) {
	for shard, entries := range r.entries {
		r.entries[shard] = slices.DeleteFunc(entries, func(e replayedEntry) bool { return e.offset >= offset })
	}
	return slices.ContainsFunc(r.damage, func(d Span) bool { return d.First < offset && offset <= d.Next })
}

// unbroken gives the last offsets of a Shard that the journal has with none missing between.
func (r *replay) unbroken(shard uint64) Span {
	span := Span{First: r.end(shard), Next: r.end(shard)}
	for _, e := range slices.Backward(r.entries[shard]) {
		if e.count == 0 || e.next != span.First {
			break
		}
		span.First -= e.count
	}
	return span
}

// runs gives what the journal has of a Shard from an offset on.
func (r *replay) runs(shard, from uint64) (runs []heldRun) {
	var frame []byte
	for _, e := range r.entries[shard] {
		offset := e.next - e.count
		runs, from = appendDamage(runs, Span{e.epoch, from, offset}), max(from, offset)
		for time, data := range e.records.All() {
			if offset++; offset <= from {
				continue
			}
			if last := len(runs) - 1; last < 0 || len(runs[last].starts) == 0 || runs[last].Epoch != e.epoch {
				runs = append(runs, heldRun{Span: Span{e.epoch, from, from}})
			}
			frame = append(appendFrameHeader(frame[:0], kindLast, len(data), time), data...)
			runs[len(runs)-1].add(frame)
			from = offset
		}
	}
	return runs
}

func appendDamage(runs []heldRun, span Span) []heldRun {
	switch last := len(runs) - 1; {
	case span.First >= span.Next:
	case last >= 0 && len(runs[last].starts) == 0 && runs[last].Epoch == span.Epoch:
		runs[last].Next = span.Next
	default:
		runs = append(runs, heldRun{Span: span})
	}
	return runs
}

// writeGapsAtEnd precedes the restart of those Shards, which may remove the only sign of their loss.
// Others may have yet to undo the last round, so it uses the number of one that is settled, as a Move does.
func (s *Store) writeGapsAtEnd() error {
	j, settled := &s.journal, s.lastSettled()
	if len(j.gapsAtEnd) == 0 || s.volume.readOnly {
		return nil
	}
	if err := j.shard.Restart(j.log.next, settled); err != nil {
		return err
	}
	if err := j.writeAlone(j.gapsAtEnd, settled, s.Time()); err != nil {
		return err
	}
	j.gapsAtEnd = nil
	return nil
}

// writeReplayed puts in their segments the records that only the journal has, before any other
// round. Each pass is a round that takes one run of each Shard. The caller is settle.
func (s *Store) writeReplayed() error {
	for {
		s.replayed = slices.DeleteFunc(s.replayed, func(h holder) bool { return !h.holds() })
		if s.volume.readOnly || len(s.replayed) == 0 {
			return nil
		}
		var parts []part
		s.mu.Lock()
		s.number++
		for _, h := range s.replayed {
			l := h.log
			b := &Batch{Round: s.number, PieceBytes: l.pieceBytes(), blockBytes: l.blockBytes(), time: s.time}
			parts, s.unsettled[l], l.replaying = append(parts, part{log: l, batch: b}), struct{}{}, true
		}
		s.mu.Unlock()
		if err := s.write(parts); err != nil {
			return err
		}
		s.mu.Lock()
		s.settled = s.number
		s.mu.Unlock()
		for _, p := range parts {
			p.commit()
		}
		if err := s.restartUnsettled(); err != nil { // which passes over damage
			return err
		}
	}
}
