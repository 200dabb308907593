package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// maxLines is more than a gateway has terminals. Each costs a goroutine or two.
const maxLines = 256

// Hardware is [hardware].
type Hardware struct {
	SensorInterval time.Duration `toml:"sensor_interval" default:"1m" min:"1s" max:"1d"`
	LEDs           []LED         `toml:"leds" named:"true"`
	Inputs         []Input       `toml:"inputs" named:"true"`
	Outputs        []Output      `toml:"outputs" named:"true"`
	PowerFail      *PowerFail    `toml:"power_fail"`
	Watchdog       *Watchdog     `toml:"watchdog"`
}

// LED is [hardware.leds.NAME].
type LED struct {
	Name      string
	Line      string `toml:"line" required:"\"GPIO17\" or \"led:ACT\""`
	ActiveLow bool   `toml:"active_low" default:"false"`
	Shows     string `toml:"shows" default:"all" oneof:"all running online offline nearly_full fault"`
}

// Input is [hardware.inputs.NAME].
type Input struct {
	Name      string
	Line      string        `toml:"line" required:"\"GPIO17\""`
	Namespace string        `toml:"namespace" default:"default"`
	Topic     string        `toml:"topic" required:"\"factory/line1/door\""`
	ActiveLow bool          `toml:"active_low" default:"false"`
	Pull      string        `toml:"pull" default:"keep" oneof:"keep up down"`
	Debounce  time.Duration `toml:"debounce" default:"20ms" min:"0s" max:"1m"`
	Mode      string        `toml:"mode" default:"state" oneof:"state count"`
	Interval  time.Duration `toml:"interval" default:"10s" min:"100ms" max:"1d"`
}

// Output is [hardware.outputs.NAME].
type Output struct {
	Name      string
	Line      string        `toml:"line" required:"\"GPIO17\""`
	Namespace string        `toml:"namespace" default:"default"`
	Topic     string        `toml:"topic" required:"\"commands/line1/horn\""`
	ActiveLow bool          `toml:"active_low" default:"false"`
	Safe      string        `toml:"safe" default:"off" oneof:"off on"` // off is read as empty
	Timeout   time.Duration `toml:"timeout" default:"off" min:"10ms"`
}

// PowerFail is [hardware.power_fail].
type PowerFail struct {
	Line      string `toml:"line" required:"\"GPIO17\""`
	ActiveLow bool   `toml:"active_low" default:"false"`
	Pull      string `toml:"pull" default:"keep" oneof:"keep up down"`
}

// Watchdog is [hardware.watchdog].
type Watchdog struct {
	Device  Path          `toml:"device" default:"/dev/watchdog"`
	Timeout time.Duration `toml:"timeout" default:"1m" min:"5s" max:"1h"`
}

// A lineUse is a line, and the table that names it.
type lineUse struct {
	line  string
	table []string
}

func (h Hardware) uses() (uses []lineUse) {
	for _, o := range h.Outputs {
		uses = append(uses, lineUse{o.Line, []string{"outputs", o.Name}})
	}
	for _, l := range h.LEDs {
		uses = append(uses, lineUse{l.Line, []string{"leds", l.Name}})
	}
	for _, in := range h.Inputs {
		uses = append(uses, lineUse{in.Line, []string{"inputs", in.Name}})
	}
	if h.PowerFail != nil {
		uses = append(uses, lineUse{h.PowerFail.Line, []string{"power_fail"}})
	}
	return uses
}

// UsesGPIO reports whether any line is a GPIO line, and not a kernel LED.
func (h Hardware) UsesGPIO() bool {
	return slices.ContainsFunc(h.uses(), func(u lineUse) bool { return !isKernelLED(u.line) })
}

func isKernelLED(line string) bool { return strings.HasPrefix(line, "led:") }

// check does not look at the board, so that a file can be checked on a laptop.
func (h *Hardware) check(_ *Config, at place) {
	uses := h.uses()
	if len(uses) > maxLines {
		at.fail("there are %d lines; use at most %d", len(uses), maxLines)
		return
	}
	users := map[string]string{}
	for _, u := range uses {
		table := at
		for _, key := range u.table {
			table = table.child(key)
		}
		switch line := table.child("line"); {
		case u.line == "":
		case users[u.line] != "":
			line.refuse(fmt.Errorf("%s has this line already; give each a line of its own", users[u.line]))
		case strings.TrimSpace(u.line) != u.line:
			line.refuse(errors.New("the name starts or ends with a space; remove it"))
		case isKernelLED(u.line) && (u.table[0] == "inputs" || u.table[0] == "power_fail"):
			line.refuse(errors.New("a kernel LED cannot be an input; name a GPIO line"))
		}
		users[u.line] = table.key
	}
}

func (in *Input) check(c *Config, at place) {
	checkLineTopic(c, at, in.Namespace, &in.Topic)
	if interval := at.child("interval"); interval.isSet() && in.Mode == "state" {
		interval.warn(`a state is published when it changes, so this does nothing; remove it, or set mode = "count"`)
	}
}

func (o *Output) check(c *Config, at place) { checkLineTopic(c, at, o.Namespace, &o.Topic) }

func checkLineTopic(c *Config, table place, namespace string, name *string) {
	c.fillGateway(name)
	c.checkNamespace(table, namespace)
	at := table.child("topic")
	if err := c.Limits.Topic().Check(*name); err != nil {
		at.refuse(err)
	} else if strings.TrimSpace(*name) != *name {
		at.warn("the Topic starts or ends with a space, which clients must then write too; remove it")
	}
}
