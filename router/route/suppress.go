package route

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/sluice-mq/sluice/router/route/formula"
)

// suppress drops a reading that is within change of the last that passed under its id, in the window.
// It errs on the side of sending: what the memory has had to forget passes.
func suppress(passed *memory, id string, now int64, reading []byte, change float64) error {
	if e := passed.get(id); e != nil && !passed.over(e, now) && within(change, e.value, reading) {
		return errDropped
	}
	passed.begin(id, now, reading)
	passed.evict(nil)
	return nil
}

func (p *pipeline) deduplicate(o *Deduplicate) stage {
	by, seen := compiled(p, formula.Compile, o.By), newMemory(o.Window.Microseconds(), p.options.MaxStateBytes)
	s := each(func(_ context.Context, it *item) error {
		key, err := by.Key(&it.Message)
		if err != nil {
			return err
		}
		if key == "" && it.Key == nil && strings.TrimSpace(o.By) == "key" {
			return errors.New("the message has no key")
		}
		return suppress(seen, digest(o.By, key), it.time, nil, 0)
	})
	s.memory = seen
	return s
}

// A reading is stored as one of these, and then a float or a digest.
const (
	numeric = 'n'
	other   = 't'
)

func (p *pipeline) deadband(o *Deadband) stage {
	by, value := compiled(p, formula.Compile, o.By), compiled(p, formula.Compile, o.Value)
	reported := newMemory(o.MaxSilence.Microseconds(), p.options.MaxStateBytes)
	s := each(func(_ context.Context, it *item) error {
		key, err := by.Key(&it.Message)
		if err != nil {
			return err
		}
		v, err := value.Value(&it.Message)
		if err != nil {
			return err
		}
		reading, err := o.reading(v)
		if err != nil {
			return err
		}
		return suppress(reported, digest(o.By, o.Value, key), it.time, reading, o.Change)
	})
	s.memory = reported
	return s
}

func (o *Deadband) reading(value any) ([]byte, error) {
	n, exact, isNumber := formula.Number(value)
	if isNumber && (math.IsNaN(n) || math.IsInf(n, 0)) {
		return nil, fmt.Errorf("%.100s is %v, as after a division by 0", o.Value, n)
	} else if isNumber && (exact || o.Change > 0) {
		return binary.LittleEndian.AppendUint64([]byte{numeric}, math.Float64bits(n)), nil
	} else if value == nil {
		return nil, fmt.Errorf("%.100s has no value", o.Value)
	}
	text, err := formula.Text(value)
	return append([]byte{other}, digest(text)...), err
}

func within(change float64, last, next []byte) bool {
	if same := bytes.Equal(last, next); same || len(last) != len(next) || last[0] != numeric {
		return same
	}
	a, b := math.Float64frombits(binary.LittleEndian.Uint64(last[1:])), math.Float64frombits(binary.LittleEndian.Uint64(next[1:]))
	// In floats 20.2 - 20.1 is a little under 0.1, and must still count as that. The error grows with the readings.
	slack := max(change*1e-9, max(math.Abs(a), math.Abs(b))*0x1p-52)
	return a == b || math.Abs(a-b) < change-slack
}
