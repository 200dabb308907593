package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-mq/sluice/hw"
	"github.com/sluice-mq/sluice/hw/hwtest"
)

// onBoard runs a command on a fake board, since Main would use this machine's.
func onBoard(t *testing.T, run func(Process) error) outcome {
	t.Helper()
	var stdout, stderr bytes.Buffer
	must(t, run(Process{Stdout: &stdout, Stderr: &stderr}))
	return outcome{0, stdout.String(), stderr.String()}
}

func TestHWListsWhatTheBoardHas(t *testing.T) {
	b := hwtest.New(t, "GPIO17", "", "a\x1b[2J")
	b.Write("class/leds/ACT", "trigger", "none [mmc0]")
	b.Write("class/thermal/thermal_zone0", "type", "cpu", "temp", "48312")
	b.Write("block/mmcblk0/device", "life_time", "0x01 0x02", "pre_eol_info", "0x01")
	list := func(c listHardwareCommand) outcome {
		return onBoard(t, func(p Process) error { return c.Run(p, b.Board) })
	}
	list(listHardwareCommand{}).expect(t, 0, "gpiochip0:0  GPIO17", "gpiochip0:1  -", `"a\x1b[2J"`, "led:ACT  mmc0", "48.3 C", "20% of its life")
	var all map[string][]map[string]any
	must(t, json.Unmarshal([]byte(list(listHardwareCommand{JSON: true}).stdout), &all))
	if all["lines"][0]["name"] != "GPIO17" || all["temperatures"][0]["celsius"] != 48.312 {
		t.Errorf("got %v", all)
	}

	b.Board = hw.Board{Sysfs: t.TempDir(), Lines: func() ([]hw.Line, error) { return nil, errors.New("no chip") }}
	list(listHardwareCommand{}).expect(t, 0, "warning: no chip", "No GPIO lines.", "No kernel LEDs.", "No sensors.")
	list(listHardwareCommand{JSON: true}).expect(t, 0, `"lines": []`)
}

func TestHWTriesALineAndLeavesItOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := hwtest.New(t, "IN", "OUT")
		onBoard(t, func(p Process) error {
			return blinkLineCommand{lineFlags{"OUT", true}, 1200 * time.Millisecond}.Run(t.Context(), p, b.Board)
		})
		if got := b.Pins["OUT"].Driven(); got != "10101" || b.Pins["OUT"].Claimed() {
			t.Errorf("got %s, or the line is still held", got)
		}

		b.Write("class/leds/ACT", "trigger", "none [mmc0]", "brightness", "0")
		onBoard(t, func(p Process) error {
			return blinkLineCommand{lineFlags{Line: "led:ACT"}, time.Second}.Run(t.Context(), p, b.Board)
		})
		if got := b.Read("class/leds/ACT/trigger"); got != "mmc0" {
			t.Errorf("the trigger is %s", got)
		}

		time.AfterFunc(time.Second, func() { b.Pins["IN"].Move(true) })
		words := strings.Fields(onBoard(t, func(p Process) error {
			return watchLineCommand{lineFlags: lineFlags{Line: "IN"}, For: 2 * time.Second}.Run(t.Context(), p, b.Board)
		}).stdout)
		if len(words) != 4 || words[1] != "off" || words[3] != "on" {
			t.Errorf("got %q", words)
		}
	})
}
