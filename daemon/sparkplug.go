//go:build !core

package daemon

import (
	"sync/atomic"

	"github.com/sluice-mq/sluice/adapters/sparkplug"
	"github.com/sluice-mq/sluice/daemon/admin/metrics"
	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/router/topic"
)

func init() {
	builtIn["Sparkplug's intake"] = func(d *Daemon) component { return &sparkplugIntake{base: base{d: d}} }
	builtIn["Sparkplug"] = func(d *Daemon) component { return &sparkplugDecoding{base{d: d}} }
}

// A SparkplugStatus is the condition of [sparkplug].
type SparkplugStatus struct {
	Namespace string `json:"namespace"`
	sparkplug.Stats
	// DeadLettersIn is where its dead letters go.
	DeadLettersIn string `json:"dead_letters_in"`
}

// decoderReached tells sluice explain whether a Topic's messages become readings.
func decoderReached(c *config.Config, home, name string) []Reached {
	for _, filter := range sparkplug.Filters() {
		if s := c.Sparkplug; s != nil && s.Namespace == home && topic.Match(filter, name) {
			return []Reached{{"decoder", "sparkplug", filter, []Onward{{"namespace", home, s.To}}}}
		}
	}
	return nil
}

// sparkplugIntake has the Decoder, which is open for as long as any publisher runs, so that it misses no birth or will.
type sparkplugIntake struct {
	base
	decoder atomic.Pointer[sparkplug.Decoder]
}

func (s *sparkplugIntake) prepare(r *reload) (change, error) {
	wanted := ""
	if r.config.Sparkplug != nil {
		wanted = r.config.Sparkplug.Namespace
	}
	retire := func() {
		if open := s.decoder.Load(); open != nil && open.Namespace().Name() != wanted {
			s.decoder.Store(nil)
			open.Remove()
		}
	}
	return change{retire: retire, commit: func() {
		if s.decoder.Load() != nil {
			return
		}
		sparkplug.Tidy(s.d.storage, wanted, s.d.gate.Namespace)
		if wanted != "" {
			s.decoder.Store(sparkplug.Open(s.d.gate.Namespace(wanted), r.config.SparkplugOptions()))
		}
	}}, nil
}

func (s *sparkplugIntake) close() error {
	if open := s.decoder.Swap(nil); open != nil {
		open.Close()
	}
	return nil
}

// sparkplugDecoding starts the Decoder once all that takes readings is there.
type sparkplugDecoding struct{ base }

func (s *sparkplugDecoding) decoder() *sparkplug.Decoder {
	return only[*sparkplugIntake](s.d).decoder.Load()
}

func (s *sparkplugDecoding) prepare(r *reload) (change, error) {
	return change{commit: func() {
		if open := s.decoder(); open != nil {
			open.Start(r.config.SparkplugOptions())
		}
	}}, nil
}

// close lets stored sessions get the readings of what has come so far.
func (s *sparkplugDecoding) close() error {
	if open := s.decoder(); open != nil {
		open.Flush()
	}
	return nil
}

func (s *sparkplugDecoding) report(status *Status) {
	open := s.decoder()
	if open == nil {
		return
	}
	name := open.Namespace().Name()
	b := &SparkplugStatus{Namespace: name, Stats: open.Stats(), DeadLettersIn: "stream " + config.DeadStreamOf(name)}
	status.Sparkplug = b
	status.addProblemIf(b.AwaitingBirth > 0, "Sparkplug data cannot be decoded without a new birth of %s, such as %.200q; have it send one, or set sparkplug.rebirth = true",
		some(b.AwaitingBirth, "machine"), b.AwaitingExample)
	status.addProblemIf(b.StateFull, "Sparkplug has no room for more nodes or metrics, so their messages are dead letters; raise sparkplug.max_state, or limits.max_memory")
}

func (*sparkplugDecoding) metrics(s *Status, p *metrics.Page) {
	b := s.Sparkplug
	if b == nil {
		return
	}
	m := p.About("namespace", b.Namespace)
	m.Add("sparkplug_nodes", float64(b.Nodes), "Edge nodes that are online.")
	m.Add("sparkplug_devices", float64(b.Devices), "Devices that are online.")
	m.Add("sparkplug_offline", float64(b.Offline), "Nodes and devices that are offline.")
	m.Add("sparkplug_awaiting_birth", float64(b.AwaitingBirth), "Nodes and devices whose data cannot be decoded without a new birth.")
	m.Add("sparkplug_received_total", float64(b.Received), "Births, data and deaths taken for decoding.")
	m.Add("sparkplug_readings_total", float64(b.Readings), "Readings made of them.")
	m.Add("sparkplug_not_stored_total", float64(b.NotStored), "Readings that found no room.")
	m.Add("sparkplug_missing_total", float64(b.Missing), "Messages that a gap in seq shows to be missing.")
	m.Add("sparkplug_dead_letters_total", float64(b.DeadLetters), "Messages that could not be decoded, or not all of them.")
	m.Add("sparkplug_rebirth_requests_total", float64(b.Rebirths), "Rebirths that were asked for.")
	m.Add("sparkplug_backlog_messages", float64(b.Backlog), "Messages yet to be decoded.")
	m.Add("sparkplug_state_bytes", float64(b.StateBytes), "The memory that nodes, devices and their metrics take.")
	m.Flag("sparkplug_state_full", b.StateFull, "1 for an hour after a node or a metric found no room.")
}
