// Package budget shares out the memory that clients can make the gateway use.
//
// Whatever grows with clients or their traffic is counted under a Kind, by an estimate. What is new
// and lasts must be admitted, and is refused while there is still room for the traffic of those who
// are connected. What passes is reserved, or waited for in a [Pool].
package budget

import (
	"math"
	"sync"
	"sync/atomic"
)

// A Kind is a use of memory.
type Kind int

// The first three Kinds last. The others pass with the traffic.
const (
	// Stored is what a start reads back: sessions, filters, and what clients have defined.
	Stored Kind = iota
	// Clients is connections, and what ends with them.
	Clients
	// Routes is the state of their stages.
	Routes
	// Logins is connections that have yet to be admitted.
	Logins
	// Buffers are borrowed for small packets that are arriving, and Input is for large ones.
	Buffers
	Input
	// Waiting is the kernel's buffers of the connections that wait for Input.
	Waiting
	// Output is what is on its way to clients.
	Output
	// Messages is those that are held because the disk cannot take them.
	Messages
	kinds
)

// shares are percentages of the Budget. A Kind can always have its floor, so that none shuts
// out another, and up to its ceiling while that leaves so much of the Budget free.
var shares = [kinds]struct{ floor, ceiling, leaves int64 }{
	Clients: {floor: 8},
	Routes:  {12, 12, 0},
	// A crowd of logins leaves room for the traffic of those who are connected.
	Logins:  {5, 80, 15},
	Buffers: {8, 25, 0},
	Input:   {8, 25, 0},
	// One who cannot wait is disconnected, so waiting may take all that is free.
	Waiting:  {4, 100, 0},
	Output:   {6, 25, 0},
	Messages: {6, 25, 0},
}

// overfilledShare is the most that is counted of what a start found stored. The rest
// of the Budget lets the owners of those sessions connect and collect their Messages.
const overfilledShare = 60

// A Budget is safe for concurrent use. The zero value has no limit.
type Budget struct {
	// AwaitCollection, if set before any use, returns once the garbage has been collected or fits the memory.
	AwaitCollection func()

	size atomic.Int64
	used [kinds]atomic.Int64
	// uncounted is in use under no Kind, and excess is the part of Stored past overfilledShare.
	uncounted, excess atomic.Int64

	mu       sync.Mutex // guards refusals; nothing is taken under it
	refusals map[string]*Refusal
}

// New returns a Budget of so many bytes.
func New(size int64) *Budget {
	b := new(Budget)
	b.Resize(size)
	return b
}

// Resize sets the size. What is in use stays so.
func (b *Budget) Resize(size int64) { b.size.Store(size) }

// Size is the bytes that all Kinds share.
func (b *Budget) Size() int64 {
	if size := b.size.Load(); size > 0 {
		return size
	}
	return math.MaxInt64 / 128 // so that a percentage of it does not overflow
}

func (b *Budget) percent(n int64) int64 { return b.Size() / 100 * n }

// Ceiling is the most that Reserve gives a Kind.
func (b *Budget) Ceiling(k Kind) int64 { return b.percent(shares[k].ceiling) }

// Used is what is counted under a Kind.
func (b *Budget) Used(k Kind) int64 { return b.used[k].Load() }

// Total is what is counted under all Kinds.
func (b *Budget) Total() int64 { return b.sum(kinds) }

func (b *Budget) sum(before Kind) (total int64) {
	for k := range before {
		total += b.used[k].Load()
	}
	return total
}

// correction turns a sum of Kinds into what it means for admissions.
func (b *Budget) correction() int64 { return b.uncounted.Load() - b.excess.Load() }

// Reserve counts bytes under a Kind that passes, unless it has no room for them. It does not wait or allocate.
func (b *Budget) Reserve(k Kind, bytes int64) bool {
	if !b.allows(k, b.used[k].Add(bytes)) {
		b.used[k].Add(-bytes)
		return false
	}
	return true
}

// Short reports whether a Kind has been charged more than Reserve would have given it.
func (b *Budget) Short(k Kind) bool { return !b.allows(k, b.Used(k)) }

func (b *Budget) allows(k Kind, used int64) bool {
	return used <= b.percent(shares[k].floor) || used <= b.Ceiling(k) && b.Total()+b.uncounted.Load() <= b.Size()-b.percent(shares[k].leaves)
}

// Roomy reports whether memory may be spent on what is only a saving.
func (b *Budget) Roomy() bool { return b.Total()+b.correction() <= b.percent(50) }

// Pace goes with the allocation of a large buffer, under no lock. What is released stays in memory until it is
// collected, and near the limit a fast client could make garbage faster than the runtime is willing to collect it.
func (b *Budget) Pace(bytes int64) {
	const largeBytes = 32 << 10
	if bytes > largeBytes && b.AwaitCollection != nil {
		b.AwaitCollection()
	}
}

// Charge counts bytes that cannot be refused. They may be negative.
func (b *Budget) Charge(k Kind, bytes int64) { b.used[k].Add(bytes) }

// Release undoes Admit, Reserve or Charge.
func (b *Budget) Release(k Kind, bytes int64) { b.used[k].Add(-bytes) }

// SetUncounted says how much is measured to be in use beyond what is counted and expected.
func (b *Budget) SetUncounted(bytes int64) { b.uncounted.Store(bytes) }

// NoteRestored is called once a start has read back what is stored, which may have had more memory.
func (b *Budget) NoteRestored() { b.excess.Store(b.presentExcess()) }

// Excess is how much more is stored than this Budget would have admitted. It is called from
// time to time, since it also notices that some of that has gone.
func (b *Budget) Excess() int64 {
	excess := min(b.excess.Load(), b.presentExcess())
	b.excess.Store(excess)
	return excess
}

func (b *Budget) presentExcess() int64 { return max(b.Used(Stored)-b.percent(overfilledShare), 0) }
