package daemon

import "github.com/sluice-mq/sluice/daemon/admin/metrics"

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
		m.Flag("hardware_emmc_reserve_low", chip.Reserve == "warning" || chip.Reserve == "urgent", "1 once the chip has used most of its spare blocks.")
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
