// Package readings makes up the JSON that a plant's sensors send, for tests of compression and wear.
//
// Each value drifts slowly and has noise in its last digits. Devices differ in what they measure, in their
// levels and precisions, and in how they write the time. A payload depends only on its device and number,
// so a reader can check every byte.
package readings

import (
	"bytes"
	"fmt"
	"math"
	"strconv"
	"time"
)

// Devices is the size of the plant that the package's test measures. Higher device numbers work too.
const Devices = 50

// A Kind is how many values a reading has.
type Kind int

const (
	One   Kind = 1 // about 60 bytes
	Three Kind = 3 // about 100 bytes
	Eight Kind = 8 // about 200 bytes
)

// A quantity is something that is measured. Drift and noise are shares of the level.
type quantity struct {
	name, unit          string
	level, drift, noise float64
	decimals            int
}

var quantities = [Eight]quantity{
	{"vibration", "g", 0.21, 0.2, 0.05, 6},
	{"current", "A", 2.4, 0.15, 0.2, 5},
	{"pressure", "bar", 5.8, 0.1, 0.05, 5},
	{"temperature", "C", 79, 0.08, 0.004, 4},
	{"voltage", "V", 231, 0.01, 0.04, 3},
	{"flow_rate", "l/min", 122, 0.1, 0.01, 3},
	{"motor_speed", "rpm", 1460, 0.02, 0.004, 2},
	{"shaft_torque", "Nm", 36, 0.2, 0.05, 4},
}

var machines = []string{"pump", "press", "oven", "mixer", "chiller", "conveyor", "fan"}

// start is the time of the first readings, in Unix milliseconds.
const start = 1_773_050_400_000

// Topic is where a device publishes, such as factory/line-2/oven-16/data.
func Topic(device int) string {
	return fmt.Sprintf("factory/line-%d/%s-%02d/data", device%5+1, machines[device%len(machines)], device)
}

// Time is when a device took a reading: once a second, at a phase of its own, and up to 40 ms late.
func Time(device, seq int) time.Time {
	phase, late := hash(device, 0, -1)%960, hash(device, 0, seq)%40
	return time.UnixMilli(start + int64(seq)*1000 + int64(phase+late)).UTC()
}

// Payload returns a device's reading number seq, such as {"id":3,"ts":1773050400512,"temperature":79.3366,"unit":"C"}.
func (k Kind) Payload(device, seq int) []byte { return k.Append(nil, device, seq) }

// Append adds Payload to buf.
func (k Kind) Append(buf []byte, device, seq int) []byte {
	buf = strconv.AppendInt(append(buf, `{"id":`...), int64(device), 10)
	buf = append(buf, `,"ts":`...)
	if taken := Time(device, seq); device%3 == 2 {
		buf = taken.AppendFormat(buf, quotedTime)
	} else {
		buf = strconv.AppendInt(buf, taken.UnixMilli(), 10)
	}
	for i := range int(k) {
		which := (device + i) % len(quantities)
		q := &quantities[which]
		buf = append(append(append(buf, `,"`...), q.name...), `":`...)
		// A device with one value prints all the digits that it has; some of the others print one fewer.
		decimals := q.decimals
		if k != One {
			decimals -= int(hash(device, which, -2) % 2)
		}
		buf = strconv.AppendFloat(buf, q.value(device, which+1, seq), 'f', decimals, 64)
		if k == One {
			buf = append(append(append(buf, `,"unit":"`...), q.unit...), '"')
		}
	}
	return append(buf, '}')
}

const quotedTime = `"2006-01-02T15:04:05.000Z"`

// Identify returns who sent a payload and its number, if it is of this Kind and wholly intact.
func (k Kind) Identify(payload []byte) (device, seq int, ok bool) {
	deviceText, rest, _ := bytes.Cut(bytes.TrimPrefix(payload, []byte(`{"id":`)), []byte(`,"ts":`))
	timeText, _, _ := bytes.Cut(rest, []byte(`,`))
	number, err := strconv.ParseUint(string(deviceText), 10, 16)
	if err != nil {
		return 0, 0, false
	}
	millis, err := strconv.ParseInt(string(timeText), 10, 64)
	if err != nil {
		taken, _ := time.Parse(quotedTime, string(timeText)) // a failure gives a time before start
		millis = taken.UnixMilli()
	}
	if millis < start || (millis-start)/1000 > math.MaxInt32 {
		return 0, 0, false
	}
	device, seq = int(number), int((millis-start)/1000)
	return device, seq, bytes.Equal(payload, k.Append(make([]byte, 0, 256), device, seq))
}

// value is the sensor's own level, with a drift over an hour and one over a minute, and bell-shaped noise.
// The conversions keep a compiler from fusing operations, which would change last digits on some processors.
func (q *quantity) value(device, sensor, seq int) float64 {
	level := q.level * (1 + signed(hash(device, sensor, -1))/2)
	drift := wander(device, sensor+100, seq, 3600) + wander(device, sensor+200, seq, 60)/4
	noise := signed(hash(device, sensor, seq)) + signed(hash(device, sensor+300, seq))
	return level * (1 + float64(q.drift*drift) + float64(q.noise*noise))
}

// wander goes in straight lines between random points from -1 to 1, which are period readings apart.
func wander(device, sensor, seq, period int) float64 {
	from, to := signed(hash(device, sensor, seq/period)), signed(hash(device, sensor, seq/period+1))
	return from + (to-from)*float64(seq%period)/float64(period)
}

// signed maps a hash to a number from -1 to 1.
func signed(h uint64) float64 { return float64(int64(h)) / (1 << 63) }

func hash(device, sensor, n int) uint64 {
	h := uint64(device)<<48 | uint64(sensor)<<32 | uint64(uint32(n))
	for range 3 {
		h = (h ^ h>>32 + 1) * 0x9e3779b97f4a7c15
	}
	return h ^ h>>32
}
