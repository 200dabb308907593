package sparkplug

import (
	"context"
	"encoding/json"
	"hash/fnv"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sluice-mq/sluice/router/control"
	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/router/storage"
	"github.com/sluice-mq/sluice/router/uvarint"
	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/pace"
)

// The facts in the control Shard. docs/storage-format.md has their forms.
const (
	keyPrefix     = "sparkplug/"
	optionsKey    = keyPrefix + "options"
	metricsPrefix = keyPrefix + "metrics/" // GROUP/NODE, and /DEVICE for one
	statePrefix   = keyPrefix + "state/"   // the same

	storedVersion = 1
)

// The flags of a stored state.
const (
	stateBorn = 1 << iota
	stateOnline
	stateHasBdSeq
)

// syncWait is the longest that a birth's readings wait for its aliases to be on flash.
const syncWait = time.Second

// An allowance lets so many writes pass at once, and then spaces them out, large ones the more.
type allowance struct {
	burst int
	// Each write uses up the time of each, and a second for so many bytes.
	each           time.Duration
	bytesPerSecond int
}

// A node that is reborn in a loop thus writes little, and what it has last sent is stored a little later.
var (
	tableAllowance = allowance{burst: 8, each: 10 * time.Minute, bytesPerSecond: 200}
	stateAllowance = allowance{burst: 10, each: 2 * time.Second, bytesPerSecond: 2 << 10}
	// totalAllowance is for the tables and certificates of all units together.
	totalAllowance = allowance{burst: 16 << 10, each: time.Second, bytesPerSecond: 2 << 10}
	// ackedAllowance is for the births that get an ack, which the others do not defer.
	ackedAllowance = allowance{burst: 8 << 10, each: time.Second, bytesPerSecond: 1 << 10}
)

// A meter is the time up to which an allowance is used up.
type meter struct{ until time.Time }

func (m *meter) allows(a allowance) bool {
	return time.Until(m.until) < time.Duration(a.burst)*a.each
}

func (m *meter) use(a allowance, bytes int) {
	if now := time.Now(); m.until.Before(now) {
		m.until = now
	}
	m.until = m.until.Add(a.each + time.Duration(bytes/a.bytesPerSecond)*time.Second)
}

// stored is what the flash has of a unit, and what it is still to get.
type stored struct {
	// digest is that of the present birth's entries. onFlash is the same for the stored table, or 0.
	digest, onFlash uint64
	// usable says that a start might apply the stored table.
	usable bool
	// newNames says that data has added entries, and newState that the state differs.
	newNames, newState bool
	// acked says that the ack of a birth waits for the write, so no allowance may defer that.
	acked bool
	// superseded says that the node has had a birth which could not be followed.
	superseded bool
	// written says that there are keys, and certified that there may be a certificate.
	written, certified bool
	// certificate waits to be retained, if newCertificate is set.
	certificate    []byte
	newCertificate bool

	tables, states, certificates meter
}

// A saver has the units that differ from the flash.
type saver struct {
	// touched are yet to be looked at, and deferred wait for their allowance or for the disk.
	touched, deferred map[*unit]struct{}
	// pending are changes that belong to no unit, and are tried until they are stored.
	pending []control.Change
	// failed says that they wait for the next upkeep.
	failed       bool
	writes       []write
	total, acked meter
}

// A write awaits its sync.
type write struct {
	ticket  wal.Ticket
	units   []*unit
	pending []control.Change
}

func newSaver() saver { return saver{touched: map[*unit]struct{}{}, deferred: map[*unit]struct{}{}} }

// An occasion says what a save takes in.
type occasion int

const (
	unlessDeferred occasion = iota
	whenDue
	always
)

func (d *Decoder) touch(u *unit) {
	u.stored.newState = true
	d.saver.touched[u] = struct{}{}
}

func (d *Decoder) noteNewName(u *unit) {
	u.stored.newNames = true
	d.saver.deferred[u] = struct{}{}
}

func (d *Decoder) unsave(u *unit) {
	s := &d.saver
	delete(s.touched, u)
	delete(s.deferred, u)
	d.charge(-int64(len(u.stored.certificate)))
	if u.stored.written {
		s.pending = append(s.pending, control.Change{Key: statePrefix + u.address.String()}, control.Change{Key: metricsPrefix + u.address.String()})
	}
	if u.stored.certified {
		d.publishCertificate(u.address, nil)
	}
}

// keepCertificate retains a birth, or keeps it for when its allowance lets it. With no payload it clears the last.
func (d *Decoder) keepCertificate(u *unit, payload []byte) {
	st := &u.stored
	d.charge(int64(len(payload) - len(st.certificate)))
	st.certificate, st.newCertificate = payload, payload != nil || st.certified
	if d.mayCertify(u) || d.stateBytes > d.options.MaxStateBytes {
		d.saveCertificate(u)
	}
}

func (d *Decoder) mayCertify(u *unit) bool {
	return u.stored.certificates.allows(stateAllowance) && d.saver.total.allows(totalAllowance)
}

func (d *Decoder) saveCertificate(u *unit) {
	st := &u.stored
	if !st.newCertificate {
		return
	}
	d.publishCertificate(u.address, st.certificate)
	st.certificates.use(stateAllowance, len(st.certificate))
	d.saver.total.use(totalAllowance, len(st.certificate))
	d.charge(-int64(len(st.certificate)))
	st.certified, st.certificate, st.newCertificate = st.certificate != nil, nil, false
}

func digestOf(t *table) uint64 {
	h := fnv.New64a()
	h.Write(t.encode(t.born))
	return max(1, h.Sum64())
}

// saveBirth comes before the birth's readings. If it has no ack and nothing else waits, nobody sees those before new aliases are on flash.
func (d *Decoder) saveBirth(u *unit, m *message) {
	st := &u.stored
	st.digest, st.acked = digestOf(&u.table), m.acked && d.saver.acked.allows(ackedAllowance)
	if st.acked {
		d.saver.acked.use(ackedAllowance, len(m.item.payload))
	}
	d.touch(u)
	if ticket, urgent := d.save(unlessDeferred); urgent && !m.acked && d.intake.backlog() == 1 {
		timeout := time.NewTimer(syncWait)
		defer timeout.Stop()
		select {
		case <-ticket.Done():
		case <-timeout.C:
		}
	}
}

// save stores what has changed, in one write. That is urgent if a power cut would lose aliases or bring back old ones.
func (d *Decoder) save(on occasion) (ticket wal.Ticket, urgent bool) {
	s := &d.saver
	d.settle()
	if on != unlessDeferred {
		maps.Copy(s.touched, s.deferred)
		clear(s.deferred)
		s.failed = false
	}
	if len(s.touched) == 0 && (len(s.pending) == 0 || s.failed) {
		return wal.Ticket{}, false
	}
	w := write{pending: s.pending}
	changes := slices.Clone(s.pending)
	for u := range s.touched {
		before := len(changes)
		var isUrgent bool
		if changes, isUrgent = d.appendChanges(changes, u, on == always); len(changes) > before {
			w.units, urgent = append(w.units, u), urgent || isUrgent
		}
	}
	s.touched, s.pending = map[*unit]struct{}{}, nil
	if len(changes) == 0 {
		return wal.Ticket{}, false
	}
	var err error
	if w.ticket, err = appendFacts(d.storage, changes, urgent || on == always); err != nil {
		d.undo(w)
		return wal.Ticket{}, false
	}
	s.writes = append(s.writes, w)
	d.out.wrote(w.ticket)
	return w.ticket, urgent
}

func appendFacts(st *storage.Storage, changes []control.Change, urgent bool) (wal.Ticket, error) {
	w := wal.Write{Entries: []wal.Entry{st.Control.Entry(changes...)}, NoWait: true}
	if !urgent {
		w.Pace = pace.Patient
	}
	return st.Store.Append(context.Background(), &w)
}

func (d *Decoder) appendChanges(changes []control.Change, u *unit, regardless bool) (_ []control.Change, urgent bool) {
	st, id := &u.stored, u.address.String()
	regardless, st.acked = regardless || st.acked, false
	if regardless || d.mayCertify(u) {
		d.saveCertificate(u)
	}
	newBirth := u.born && st.digest != st.onFlash
	if (newBirth || st.newNames) && (regardless || st.tables.allows(tableAllowance) && d.saver.total.allows(totalAllowance)) {
		value := u.table.encode(len(u.table.entries))
		changes = append(changes, control.Change{Key: metricsPrefix + id, Value: value})
		st.tables.use(tableAllowance, len(value))
		d.saver.total.use(totalAllowance, len(value))
		st.onFlash, st.newNames, st.newState, regardless, urgent = st.digest, false, true, true, newBirth
	}
	usable := u.born && st.digest == st.onFlash
	outdated := st.usable && !usable
	if outdated || st.newState && (regardless || st.states.allows(stateAllowance)) {
		n := u.node
		flags := flag(usable, stateBorn) | flag(u.table.live > 0 || u == d.out.unit && u.born, stateOnline) | flag(n.hasBdSeq, stateHasBdSeq)
		changes = append(changes, control.Change{Key: statePrefix + id, Value: uvarint.Append(nil, storedVersion, flags, n.generation, n.bdSeq)})
		st.states.use(stateAllowance, 0)
		st.usable, st.newState, st.written = usable, false, true
		urgent = urgent || outdated && (u.born || st.superseded)
	}
	if st.newState || st.newNames || st.newCertificate || u.born && !usable {
		d.saver.deferred[u] = struct{}{}
	}
	return changes, urgent
}

func (d *Decoder) settle() {
	s := &d.saver
	for len(s.writes) > 0 && s.writes[0].ticket.Resolved() {
		if s.writes[0].ticket.Wait() != nil {
			d.undo(s.writes[0])
		}
		s.writes[0], s.writes = write{}, s.writes[1:]
	}
}

// undo has a failed write made again. Meanwhile the units' states are deleted, which takes the least room, so that no old aliases stay.
func (d *Decoder) undo(w write) {
	s := &d.saver
	s.pending, s.failed = append(w.pending, s.pending...), true
	s.total = meter{} // what was not written wore nothing
	var deletions []control.Change
	for _, u := range w.units {
		if d.find(u.address) != u {
			continue
		}
		st := &u.stored
		st.onFlash, st.usable, st.newState, st.newNames = 0, true, true, true
		st.tables, s.deferred[u] = meter{}, struct{}{}
		deletions = append(deletions, control.Change{Key: statePrefix + u.address.String()})
	}
	if len(deletions) > 0 {
		_, _ = appendFacts(d.storage, deletions, true) // the next upkeep tries again
	}
}

// storedOptions say where the readings went, so that a start with another config can make those bad.
type storedOptions struct {
	Namespace string   `json:"namespace"`
	To        Template `json:"to"`
	Retain    bool     `json:"retain"`
}

func readOptions(st *storage.Storage) (o storedOptions, found bool) {
	value, _ := st.Control.Get(optionsKey) // what cannot be read is not there
	return o, json.Unmarshal(value, &o) == nil
}

func (d *Decoder) saveOptions() {
	now := storedOptions{d.namespace.Name(), d.options.To, d.options.Retain}
	if was, _ := readOptions(d.storage); was != now {
		d.saver.pending = append(d.saver.pending, control.SetJSON(optionsKey, now))
	}
}

// Tidy removes what a Decoder of an earlier run has left, unless that served the wanted Namespace, which may be none.
func Tidy(st *storage.Storage, wanted string, find func(name string) *namespace.Namespace) {
	was, found := readOptions(st)
	if !found || was.Namespace == wanted {
		return
	}
	if n := find(was.Namespace); n != nil {
		Open(n, Options{}).Remove()
	} else {
		erase(st)
	}
}

// erase leaves the options to the last, so that the next start finishes what a failing disk prevents.
func erase(st *storage.Storage) {
	_ = st.Store.Flush()
	var changes []control.Change
	err := st.Control.Each(keyPrefix, func(rest string, _ []byte) {
		if key := keyPrefix + rest; key != optionsKey {
			changes = append(changes, control.Change{Key: key})
		}
	})
	if err == nil {
		_ = st.Control.Commit(context.Background(), append(changes, control.Change{Key: optionsKey})...)
	}
}

// load takes a unit whose facts it cannot read for one that has had no birth.
func (d *Decoder) load() {
	if was, found := readOptions(d.storage); found {
		d.options.To, d.options.Retain = was.To, was.Retain
	}
	facts, _ := d.storage.Control.Scan(keyPrefix)
	for _, rest := range slices.Sorted(maps.Keys(facts)) { // metrics before states, and a node before its devices
		key := keyPrefix + rest
		if id, ok := strings.CutPrefix(key, metricsPrefix); ok {
			d.loadUnit(id).loadTable(facts[rest])
		} else if id, ok := strings.CutPrefix(key, statePrefix); ok {
			d.loadUnit(id).loadState(facts[rest])
		}
	}
	for u := range d.units {
		d.charge(sizeOfUnit(u.address) + u.table.bytes)
		d.recount(u)
		d.expect(u)
		u.doubted, u.node.unheard = true, true
	}
}

func (d *Decoder) loadUnit(id string) *unit {
	var a address
	a.group, id, _ = strings.Cut(id, "/")
	a.node, a.device, _ = strings.Cut(id, "/")
	for _, a := range []address{a.ofNode(), a} {
		if d.find(a) == nil {
			d.add(a).stored = stored{written: true, certified: true}
		}
	}
	return d.find(a)
}

func (u *unit) loadTable(value []byte) {
	var ok bool
	if u.table, ok = decodeTable(value); ok {
		u.stored.digest = digestOf(&u.table)
		u.stored.onFlash = u.stored.digest
		u.setAllLive(true) // unless its state says otherwise
	}
}

func (u *unit) setAllLive(live bool) {
	for i, e := range u.table.entries {
		u.table.setLive(int32(i), live && e.datatype != typeTemplate)
	}
}

func (u *unit) loadState(value []byte) {
	in, n := uvarint.Reader{Rest: value}, u.node
	version, flags, generation, bdSeq := in.Next(), in.Next(), in.Next(), in.Next()
	if in.Bad || version != storedVersion {
		return
	}
	if u == &n.unit {
		n.generation, n.bdSeq, n.hasBdSeq = generation, bdSeq, flags&stateHasBdSeq != 0
	}
	u.stored.usable = flags&stateBorn != 0
	u.born = u.stored.usable && u.stored.onFlash != 0 && generation == n.generation
	u.setAllLive(flags&stateOnline != 0)
}
