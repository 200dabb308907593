// Package load publishes numbered messages from many MQTT clients, remembers which were
// acknowledged, and checks that against what is read back.
//
// It speaks MQTT on raw sockets, since a client library would cost more CPU than the broker
// it shares the machine with. It never sends a message twice, so any duplicate is the broker's.
package load

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

type outcome uint8

const (
	unanswered outcome = iota
	acked
	refused
)

// Fleet is a set of devices whose messages are numbered from 0, across all their runs.
// One Run at a time may use it.
type Fleet struct {
	prefix         string
	content        content
	outcomes       [][]outcome // by device and number; each row belongs to its client during a Run
	acked, refused atomic.Int64
}

// NewFleet returns devices that publish to <prefix>/<device number>.
func NewFleet(prefix string, devices int) *Fleet {
	return &Fleet{prefix: prefix, content: text{}, outcomes: make([][]outcome, devices)}
}

// Identify returns who sent a payload and its number, if it is of this Fleet's kind and wholly intact.
func (f *Fleet) Identify(payload []byte) (device, seq int, ok bool) {
	return f.content.identify(payload)
}

// Payload returns the one that a device sends under a number.
func (f *Fleet) Payload(device, seq, size int) []byte {
	return f.content.appendPayload(nil, device, seq, size)
}

// Send gives a device's next payload to a client other than this package's, and counts it as acknowledged if send returns nil.
func (f *Fleet) Send(device, size int, send func(payload []byte) error) error {
	seq := len(f.outcomes[device])
	f.outcomes[device] = append(f.outcomes[device], unanswered)
	if err := send(f.Payload(device, seq, size)); err != nil {
		return err
	}
	f.outcomes[device][seq] = acked
	f.acked.Add(1)
	return nil
}

// Topic is where a device publishes.
func (f *Fleet) Topic(device int) string { return fmt.Sprintf("%s/%d", f.prefix, device) }

// Key is that of a Keyed message.
func (f *Fleet) Key(device, seq int) string { return fmt.Sprintf("%s-%d-%d", f.prefix, device, seq) }

// Acked counts the messages acknowledged as a success. It may be called during a Run.
func (f *Fleet) Acked() int { return int(f.acked.Load()) }

// Refused counts the messages answered with an MQTT 5 failure code. It may be called during a Run.
func (f *Fleet) Refused() int { return int(f.refused.Load()) }

// Options shape one Run.
type Options struct {
	Each     int           // messages from each device; 0 goes on until Stop
	InFlight int           // unacknowledged messages for each device; 1 by default
	Size     int           // payload bytes, MinSize to MaxSize; 200 by default
	Pause    time.Duration // a device's rest before it refills its window
	V5       bool          // MQTT 5, whose refusals have a code; 3.1.1 by default
	Retained bool          // each message is retained, on <Topic>/<its number>
	Topics   int           // if set, a device goes round this many Topics: <Topic>/<number modulo Topics>
	Keyed    bool          // with V5, each message has its own Key, and its Topic as a tag

	RetainLast   bool // each message is retained on its usual Topic, in the place of the one before
	QoS2         bool // with MQTT 3.1.1 and one message in flight; the answer that counts is the PUBCOMP
	Persistent   bool // with MQTT 3.1.1, each device has a persistent session
	UntilRefused bool // with V5, the Run finishes at its first refusal

	// Hold may block a device before it refills its window. It is told how many the device has sent.
	Hold func(sent int)
	// Every, if set, starts each device's refills this far apart, and spreads the devices evenly.
	Every time.Duration
	// RandomPhases spreads the devices at random instead, the same in each Run.
	RandomPhases bool
	// NoCatchUp has a device that is late for its turn count Every from then on, so that its lost time stays lost.
	NoCatchUp bool
	// Timed is told of each answer, and when the device last wrote. Devices call it at the same time.
	Timed func(device, seq int, written time.Time)
}

// Run is a Fleet at work.
type Run struct {
	fleet   *Fleet
	options Options
	cancel  context.CancelFunc
	clients []*client
	workers sync.WaitGroup

	finishing atomic.Bool
}

// Publish runs to the end, and returns an error unless every message was acknowledged.
func (f *Fleet) Publish(addr string, options Options) error {
	before := f.Refused()
	run, err := f.Start(addr, options)
	if err != nil {
		return err
	}
	if err := run.Wait(); err != nil {
		return err
	}
	if n := f.Refused() - before; n > 0 {
		return fmt.Errorf("the broker refused %d messages", n)
	}
	return nil
}

// Start connects every device to the broker at host:port, then sets them all publishing.
// The caller must end the Run with Wait, Finish or Stop.
func (f *Fleet) Start(addr string, options Options) (*Run, error) {
	options.InFlight = max(options.InFlight, 1)
	options.Size = cmp.Or(options.Size, 200)
	if options.Size < MinSize || options.Size > MaxSize {
		return nil, fmt.Errorf("a payload of %d bytes is outside %d to %d", options.Size, MinSize, MaxSize)
	}
	if options.QoS2 && options.InFlight > 1 || options.V5 && (options.QoS2 || options.Persistent) {
		return nil, errors.New("QoS2 and Persistent need MQTT 3.1.1, and QoS2 needs one message in flight")
	}
	ctx, cancel := context.WithCancel(context.Background())
	r := &Run{fleet: f, options: options, cancel: cancel}
	kind := cleanV311
	if options.V5 {
		kind = cleanV5
	} else if options.Persistent {
		kind = persistentV311
	}
	for device := range f.outcomes {
		conn, err := connect(ctx, addr, kind, fmt.Sprintf("%s-%d", f.prefix, device))
		if err != nil {
			cancel()
			return nil, fmt.Errorf("connecting %s: %w", f.Topic(device), err)
		}
		r.clients = append(r.clients, &client{conn: conn, run: r, device: device})
	}
	for _, c := range r.clients {
		r.workers.Go(func() { c.err = c.publish() })
	}
	return r, nil
}

// Wait waits until each device is done or has lost its connection, and returns the first failure.
func (r *Run) Wait() error {
	r.workers.Wait()
	r.cancel()
	for _, c := range r.clients {
		if c.err != nil {
			return fmt.Errorf("%s: %w", r.fleet.Topic(c.device), c.err)
		}
	}
	return nil
}

// Finish sends nothing more, and waits for the answers to what is in flight.
func (r *Run) Finish() error {
	r.finishing.Store(true)
	return r.Wait()
}

// Stop drops the connections at once. It reports only a broker that broke the protocol.
func (r *Run) Stop() error {
	r.cancel()
	r.workers.Wait()
	for _, c := range r.clients {
		if errors.Is(c.err, errProtocol) {
			return c.err
		}
	}
	return nil
}
