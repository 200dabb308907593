package config

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

const (
	door = "[hardware.inputs.door]\nline = 'GPIO5'\ntopic = 'a/door'\n"
	horn = "[hardware.outputs.horn]\nline = 'GPIO6'\ntopic = 'a/horn'\n"
)

func TestHardwareResolves(t *testing.T) {
	t.Chdir(t.TempDir())
	got := mustLoad(t, door+horn+"safe = 'ON'\n[hardware.leds.s]\nline = 'led:ACT'\n[hardware.watchdog]\n").Hardware
	want := Hardware{
		SensorInterval: time.Minute,
		LEDs:           []LED{{Name: "s", Line: "led:ACT", Shows: "all"}},
		Inputs:         []Input{{Name: "door", Line: "GPIO5", Namespace: "default", Topic: "a/door", Pull: "keep", Debounce: 20 * time.Millisecond, Mode: "state", Interval: 10 * time.Second}},
		Outputs:        []Output{{Name: "horn", Line: "GPIO6", Namespace: "default", Topic: "a/horn", Safe: "on"}},
		Watchdog:       &Watchdog{"/dev/watchdog", time.Minute},
	}
	if diff := cmp.Diff(want, got); diff != "" || !got.UsesGPIO() {
		t.Errorf("-want +got:\n%s", diff)
	}
	got = mustLoad(t, "[hardware]\nsensor_interval = '5s'\nleds.s.line = 'led:ACT'").Hardware
	if got.UsesGPIO() || got.SensorInterval != 5*time.Second {
		t.Errorf("got %+v", got)
	}
}

func TestBadHardwareIsExplained(t *testing.T) {
	t.Chdir(t.TempDir())
	var many strings.Builder
	for i := range maxLines + 1 {
		fmt.Fprintf(&many, "hardware.leds.l%d.line = 'L%[1]d'\n", i)
	}
	refusals(t, map[string]string{
		"[hardware.leds.s]":                               `1: hardware.leds.s.line: missing or empty`,
		"[hardware.leds.s]\nline = 17":                    `2: hardware.leds.s.line: expected text`,
		"[hardware.leds.s]\nline = 'GPIO5 '":              `2: hardware.leds.s.line: …space`,
		"[hardware.power_fail]\nline = 'led:ACT'":         `2: hardware.power_fail.line: …cannot be an input`,
		"[hardware.inputs.i]\nline = 'A'":                 `1: hardware.inputs.i.topic: missing or empty`,
		"[hardware.outputs.o]\nline = 'A'\ntopic = 'a/#'": `3: hardware.outputs.o.topic: "a/#": …wildcards`,
		"[hardware.watchdog]\ntimeout = '1s'":             `2: hardware.watchdog.timeout: "1s": too small`,
		door + "debounce = '-1ms'":                        `4: hardware.inputs.door.debounce: "-1ms"`,
		door + "mode = 'counter'":                         `4: hardware.inputs.door.mode: …count`,
		horn + "namespace = 'hall'":                       `4: hardware.outputs.horn.namespace: "hall"`,
		door + "namespace = 'hall'":                       `4: hardware.inputs.door.namespace: "hall"`,
		horn + "safe = 'low'":                             `4: hardware.outputs.horn.safe: …off, on`,
		door + "[hardware.power_fail]\nline = 'GPIO5'":    `5: hardware.power_fail.line: "GPIO5": hardware.inputs.door has this line already`,
		many.String():                                     `1: hardware: there are 257 lines`,
	})
	if got := mustLoad(t, stream+door+"interval = '1s'").Warnings(); len(got) != 1 || !says(got[0], "6: hardware.inputs.door.interval: …does nothing") {
		t.Errorf("got %q", got)
	}
}
