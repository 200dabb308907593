package daemon

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sluice-mq/sluice/daemon/admin/metrics"
	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/hw"
	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/wal/worker"
)

// A HardwareStatus is the board's condition.
type HardwareStatus struct {
	Temperatures []hw.Temperature `json:"temperatures"`
	EMMC         []hw.EMMC        `json:"emmc"`
	Inputs       []InputStatus    `json:"inputs"`
	Outputs      []OutputStatus   `json:"outputs"`
	PowerFailing bool             `json:"power_failing"`
	// WatchdogSeconds is the timeout of the hardware watchdog, or 0 if it is not armed.
	WatchdogSeconds int `json:"watchdog_seconds"`
	// Problems has a line for each table of the config whose hardware does not work.
	Problems []string `json:"problems"`
}

// hardware is one [hardware] section at work. Closing it leaves outputs safe, LEDs dark,
// the watchdog disarmed and every line free, so that another can be opened.
type hardware struct {
	base
	board hw.Board
	// powerFails has a channel for each pulse counter, which then publishes at once.
	powerFails []worker.Signal

	mu      sync.Mutex
	status  HardwareStatus
	inputs  []*InputStatus
	outputs []*OutputStatus
}

func (h *hardware) prepare(r *reload) (change, error) {
	return r.atStart(func() { h.open(r.config.Hardware) })
}

// open cannot fail, since messages matter more than a missing line.
func (h *hardware) open(c config.Hardware) {
	for _, o := range c.Outputs {
		h.startOutput(o)
	}
	h.startLEDs(c.LEDs)
	for _, in := range c.Inputs {
		h.startInput(in)
	}
	if c.PowerFail != nil {
		h.startPowerFail(*c.PowerFail)
	}
	if c.Watchdog != nil {
		h.startWatchdog(*c.Watchdog)
	}
	h.run(func(ctx context.Context) { h.readSensors(ctx, c.SensorInterval) })
}

func (h *hardware) report(s *Status) {
	h.mu.Lock()
	defer h.mu.Unlock()
	s.Hardware = h.status
	s.Hardware.Temperatures = append([]hw.Temperature{}, h.status.Temperatures...)
	s.Hardware.EMMC = append([]hw.EMMC{}, h.status.EMMC...)
	s.Hardware.Problems = append([]string{}, h.status.Problems...)
	s.Hardware.Inputs, s.Hardware.Outputs = copies(h.inputs), copies(h.outputs)
	if h.status.PowerFailing {
		s.addProblemAt(minor, "the power is failing")
	}
	for _, problem := range h.status.Problems {
		s.addProblemAt(minor, "%s", problem)
	}
	for _, chip := range h.status.EMMC {
		if chip.Worn() {
			s.addProblem("the eMMC %s is near the end of its life: it says that it has %s; plan to replace the board", chip.Device, wearOf(chip))
		}
	}
}

func wearOf(chip hw.EMMC) string {
	if chip.ReserveLow() {
		return "used most of its spare blocks"
	}
	return fmt.Sprintf("used over %d%% of its rated life", chip.LifeUsedPercent-10)
}

func copies[T any](from []*T) []T {
	to := make([]T, len(from))
	for i, p := range from {
		to[i] = *p
	}
	return to
}

// update changes what report reads.
func (h *hardware) update(change func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	change()
}

// failed reports whether there is an error, and notes it.
func (h *hardware) failed(table string, err error) bool {
	if err != nil {
		h.note(table, err)
	}
	return err != nil
}

// note sets or clears the problem of a table under [hardware].
func (h *hardware) note(table string, err error) {
	table = "hardware." + table
	h.update(func() {
		h.status.Problems = slices.DeleteFunc(h.status.Problems, func(p string) bool { return strings.HasPrefix(p, table+": ") })
		if err != nil {
			h.status.Problems = append(h.status.Problems, table+": "+err.Error())
		}
	})
	if err != nil {
		h.d.log.Warn("hardware does not work, so Sluice runs without it", "event", "hardware", "table", table, "cause", err)
	} else {
		h.d.log.Info("hardware works again", "event", "hardware", "table", table)
	}
}

func (h *hardware) startWatchdog(c config.Watchdog) {
	w, err := hw.OpenWatchdog(string(c.Device), c.Timeout)
	if h.failed("watchdog", err) {
		return
	}
	h.d.log.Info("the hardware watchdog is armed", "device", string(c.Device), "timeout", w.Timeout.String())
	h.update(func() { h.status.WatchdogSeconds = int(w.Timeout / time.Second) })
	h.run(func(ctx context.Context) {
		h.d.feed(ctx, "hardware", w.Timeout, w.Feed)
		h.failed("watchdog", w.Close())
	})
}

func jsonMessage(topic string, payload any) *router.Message {
	text, _ := json.Marshal(payload) // payloads hold only finite numbers, booleans and text
	return &router.Message{Topic: topic, Payload: text, ContentType: "application/json", Text: true}
}

func (*hardware) metrics(s *Status, p *metrics.Page) {
	h := s.Hardware
	p.About().Flag("hardware_power_failing", h.PowerFailing, "1 while the power-fail input is on.")
	p.About().Add("hardware_watchdog_timeout_seconds", float64(h.WatchdogSeconds), "The hardware watchdog's timeout, or 0 if it is not armed.")
	p.About().Add("hardware_problems", float64(len(h.Problems)), "Configured hardware that does not work.")
	for _, t := range h.Temperatures {
		p.About("sensor", t.Sensor).Add("hardware_temperature_celsius", t.Celsius, "A sensor's last reading.")
	}
	for _, chip := range h.EMMC {
		m := p.About("device", chip.Device)
		m.Add("hardware_emmc_life_used_ratio", float64(chip.LifeUsedPercent)/100, "The chip's own estimate, rounded up to a tenth; 1.1 past its rated life.")
		m.Flag("hardware_emmc_reserve_low", chip.ReserveLow(), "1 once the chip has used most of its spare blocks.")
	}
	for _, in := range h.Inputs {
		m := p.About("input", in.Name)
		m.Flag("hardware_input_on", in.On, "An input's state.")
		m.Add("hardware_input_pulses_total", float64(in.Count), "How often it has turned on.")
		m.Add("hardware_input_dropped_total", float64(in.Dropped), "Changes that gave way to later ones before they were stored.")
	}
	for _, out := range h.Outputs {
		m := p.About("output", out.Name)
		m.Flag("hardware_output_on", out.On, "An output's state.")
		m.Add("hardware_output_ignored_total", float64(out.Ignored), "Messages that were no command, or gave way to later ones.")
	}
}

const sensorPrefix = access.SystemPrefix + "sluice/hardware/"

// readSensors keeps its readings for the Status, which must not wait for a stuck bus.
func (h *hardware) readSensors(ctx context.Context, every time.Duration) {
	warned := map[hw.EMMC]bool{}
	for going := true; going; going = worker.Sleep(ctx, every) {
		temperatures, chips := h.board.Temperatures(), h.board.EMMCs()
		h.update(func() { h.status.Temperatures, h.status.EMMC = temperatures, chips })
		// Not retained, so that they wear the flash only if a Stream asks for them.
		var p router.Publish
		for _, t := range temperatures {
			p.Messages = append(p.Messages, jsonMessage(sensorPrefix+"temperature/"+t.Sensor, t))
		}
		for _, e := range chips {
			p.Messages = append(p.Messages, jsonMessage(sensorPrefix+"emmc/"+e.Device, e))
			if e.Worn() && !warned[e] {
				warned[e] = true
				h.d.log.Warn("the eMMC is near the end of its life; plan to replace the board",
					"event", "wear", "device", e.Device, "life_used_percent", e.LifeUsedPercent, "reserve", e.Reserve)
			}
		}
		_, _ = h.d.system(namespace.Default).Publish(ctx, &p) // the next reading takes its place
	}
}
