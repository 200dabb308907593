//go:build !core

package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sluice-mq/sluice/adapters/modbus"
	"github.com/sluice-mq/sluice/daemon"
	"github.com/sluice-mq/sluice/daemon/admin"
	"github.com/sluice-mq/sluice/daemon/config"
)

type modbusCommands struct {
	Read modbusReadCommand `cmd:"" help:"Show a range of registers and config lines for them, or a source's points. It only reads."`
}

type modbusReadCommand struct {
	liveFlags
	Source string `arg:"" help:"A source of the config, or a URL: tcp://HOST:502, rtu:///dev/ttyUSB0 or rtuovertcp://HOST:PORT."`

	// Addresses are text, as the parser would take a manual's 0100 for octal.
	Holding  string `xor:"table" placeholder:"ADDRESS" help:"The first holding register, counted from 0. With a URL, the default is 0."`
	Input    string `xor:"table" placeholder:"ADDRESS" help:"The first input register."`
	Coil     string `xor:"table" placeholder:"ADDRESS" help:"The first coil."`
	Discrete string `xor:"table" placeholder:"ADDRESS" help:"The first discrete input."`
	Count    *int   `short:"n" placeholder:"N" help:"How many addresses, up to 2000. The default is 12."`

	Type      *string `enum:"int16,uint16,int32,uint32,int64,uint64,float32,float64,string" placeholder:"TYPE" help:"The type for the config lines, such as float32. The default is uint16."`
	WordOrder *string `enum:"high_first,low_first" placeholder:"ORDER" help:"high_first or low_first, for the config lines."`
	ByteOrder *string `enum:"high_first,low_first" placeholder:"ORDER" help:"high_first or low_first, for the table and the config lines."`

	Unit     *int           `placeholder:"N" help:"The unit. The default is the source's, or 1."`
	Timeout  *time.Duration `placeholder:"TIME" help:"How long to wait for an answer. The default is the source's, or 1s."`
	Baud     *int           `placeholder:"N" help:"With rtu://. The default is 19200."`
	Parity   *string        `placeholder:"PARITY" help:"With rtu://: even, odd or none. The default is even."`
	StopBits *int           `placeholder:"N" help:"With rtu://: 1 or 2. The default is 1."`
}

const (
	// defaultModbusCount holds a whole number of values of each size.
	defaultModbusCount = 12
	// newModbusSource names the source in the config lines for a URL.
	newModbusSource = "machine"
)

func (c modbusReadCommand) Run(ctx context.Context, p Process) error {
	r, table, err := c.request()
	if err != nil {
		return err
	}
	result, err := c.read(ctx, r)
	if errors.Is(err, modbus.ErrPortBusy) {
		return fmt.Errorf("%w\nto read through a running Sluice, give its --config, and no --baud, --parity or --stop-bits", err)
	} else if err != nil {
		return err
	}
	bad := slices.DeleteFunc(slices.Clone(result.Readings), func(r daemon.ModbusReading) bool { return r.Quality != "bad" })
	switch {
	case r.Table != "" && len(bad) == len(result.Readings):
		return fmt.Errorf("nothing in the range can be read: %s", bad[0].Reason)
	case c.JSON:
		err = p.printJSON(result)
	case r.Table != "":
		c.printRange(p, newModbusRange(table, r.Address, result.Readings), result)
	default:
		printTable(p, "POINT\tVALUE\tQUALITY\tREASON", result.Readings, func(r daemon.ModbusReading) []any {
			return []any{r.Name, r.Value, r.Quality, r.Reason}
		})
	}
	if err == nil && r.Table == "" && len(bad) > 0 {
		return fmt.Errorf("bad points: %d of %d", len(bad), len(result.Readings))
	}
	return err
}

// isURL also holds for a mistyped one, such as an address with no scheme.
func (c modbusReadCommand) isURL() bool {
	return strings.ContainsAny(c.Source, ":/") || c.Config == "" && c.DataDir == ""
}

func (c modbusReadCommand) hasSerialFlags() bool {
	return c.Baud != nil || c.Parity != nil || c.StopBits != nil
}

func (c modbusReadCommand) request() (r daemon.ModbusRead, table modbus.Table, err error) {
	r = daemon.ModbusRead{Source: c.Source, Unit: c.Unit, Count: valueOr(c.Count, defaultModbusCount)}
	if c.Timeout != nil {
		r.TimeoutMS = new(c.Timeout.Milliseconds())
	}
	address := ""
	if c.isURL() {
		r.Unit, table, address = new(valueOr(c.Unit, 1)), modbus.Holding, "0"
	}
	for t, text := range map[modbus.Table]string{modbus.Holding: c.Holding, modbus.Input: c.Input, modbus.Coil: c.Coil, modbus.Discrete: c.Discrete} {
		if text != "" {
			table, address = t, text
		}
	}
	decodes := c.Type != nil || c.WordOrder != nil || c.ByteOrder != nil
	switch {
	case c.hasSerialFlags() && !c.isURL():
		return r, table, errors.New("a source has its own baud, parity and stop_bits; to try others, give its URL")
	case address == "" && (decodes || c.Count != nil):
		return r, table, errors.New("--count, --type and the orders are for a range; add --holding, --input, --coil or --discrete")
	case address == "":
		return r, table, nil
	case decodes && table.IsBit():
		return r, table, errors.New("a bit has no type and no order; leave those out")
	}
	r.Table = table.String()
	if r.Address, err = parseModbusAddress(address); err != nil {
		return r, table, fmt.Errorf("--%v %q is not an address; give the first one, such as 100 or 0x64, and --count", table, address)
	}
	if size := c.point(table).Size(); r.Count > 0 && r.Count < size {
		return r, table, fmt.Errorf("one %s takes %d registers; raise --count", *c.Type, size)
	}
	if c.point(table).Type == modbus.String && r.Count > table.MaxCount() {
		return r, table, fmt.Errorf("a string takes the whole range, and at most %d registers; lower --count", table.MaxCount())
	}
	return r, table, nil
}

func parseModbusAddress(text string) (int, error) {
	digits, isHex := strings.CutPrefix(strings.ToLower(text), "0x")
	base := 10
	if isHex {
		base = 16
	}
	address, err := strconv.ParseUint(digits, base, 31)
	return int(address), err
}

func valueOr[T any](flag *T, otherwise T) T {
	if flag == nil {
		return otherwise
	}
	return *flag
}

// read prefers a daemon that has a source on the line, since a line can have only one master.
func (c modbusReadCommand) read(ctx context.Context, r daemon.ModbusRead) (result *daemon.ModbusResult, err error) {
	var cfg *config.Config
	if c.isURL() {
		if cfg, err = c.configOfURL(); err != nil {
			return nil, err
		}
	}
	if cmp.Or(c.Config, c.DataDir) != "" && !c.hasSerialFlags() {
		err := c.call(ctx, http.MethodPost, daemon.ModbusReadPath, r, &result)
		notRunning := errors.Is(err, admin.ErrNotRunning) && (c.isURL() || c.Config != "")
		if err != nil && !notRunning || err == nil && result.Source != "" {
			return result, err
		}
	}
	if cfg == nil {
		if cfg, err = c.load(); err != nil {
			return nil, err
		}
	}
	return daemon.ReadModbus(ctx, cfg, r)
}

// configOfURL has the URL and the flags checked as their keys would be.
func (c modbusReadCommand) configOfURL() (*config.Config, error) {
	e, err := modbus.ParseURL(c.Source)
	if err != nil && !strings.ContainsAny(c.Source, ":/.") {
		return nil, fmt.Errorf("%w; or for a source's name, add --config", err)
	} else if err != nil {
		return nil, err
	}
	text := fmt.Sprintf("gateway.id = 'g'\n[modbus.%s]\nurl = %s\npoints = [{ name = 'p', holding = 0, type = 'uint16' }]\n", newModbusSource, tomlText(e.String()))
	if c.Baud != nil {
		text += fmt.Sprintf("baud = %d\n", *c.Baud)
	}
	if c.Parity != nil {
		text += fmt.Sprintf("parity = %s\n", tomlText(*c.Parity))
	}
	if c.StopBits != nil {
		text += fmt.Sprintf("stop_bits = %d\n", *c.StopBits)
	}
	cfg, err := config.LoadText("flags", text)
	if err != nil {
		place := regexp.MustCompile(`(?m)^flags:\d+: modbus\.` + newModbusSource + `\.`)
		return nil, errors.New(place.ReplaceAllString(err.Error(), ""))
	}
	return cfg, nil
}
