package modbus

import (
	"encoding/binary"
	"encoding/json"
	"math"
	"math/big"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

func TestDecoding(t *testing.T) {
	for _, c := range []struct {
		point     Point
		registers []uint16
		want      string
	}{
		{Point{Type: Int16}, []uint16{0xFFFE}, "-2"},
		{Point{Type: Uint16}, []uint16{0xFFFE}, "65534"},
		{Point{Type: Int16, LowByteFirst: true}, []uint16{0xFEFF}, "-2"},
		{Point{Type: Int32}, []uint16{0x8000, 1}, "-2147483647"},
		{Point{Type: Uint32}, []uint16{0x0102, 0x0304}, "16909060"},
		{Point{Type: Uint32, LowWordFirst: true}, []uint16{0x0304, 0x0102}, "16909060"},
		{Point{Type: Uint32, LowByteFirst: true}, []uint16{0x0201, 0x0403}, "16909060"},
		{Point{Type: Uint32, LowWordFirst: true, LowByteFirst: true}, []uint16{0x0403, 0x0201}, "16909060"},
		{Point{Type: Int64}, []uint16{0x8000, 0, 0, 1}, "-9223372036854775807"},
		{Point{Type: Uint64, LowWordFirst: true, Scale: 1}, []uint16{0xFFFE, 0xFFFF, 0xFFFF, 0xFFFF}, "18446744073709551614"},
		{Point{Type: Float32}, []uint16{0x428F, 0}, "71.5"},
		{Point{Type: Float32}, []uint16{0x3DCC, 0xCCCD}, "0.1"},
		{Point{Type: Float64}, []uint16{0x3FB9, 0x9999, 0x9999, 0x999A}, "0.1"},
		{Point{Type: Float32, Scale: 2}, []uint16{0x7FC0, 0}, `null,"quality":"bad"`},
		{Point{Type: Float64, Scale: 10}, []uint16{0x7FEF, 0xFFFF, 0xFFFF, 0xFFFF}, `null,"quality":"bad"`},

		{Point{Type: Bool}, []uint16{0x0100}, "true"},
		{Point{Type: Bool}, []uint16{0}, "false"},
		{Point{Type: Bool, Mask: 1 << 15}, []uint16{0x8000}, "true"},
		{Point{Type: Bool, Mask: 1}, []uint16{0xFFFE}, "false"},
		{Point{Type: Bool, Mask: 1, LowByteFirst: true}, []uint16{0x0100}, "true"},

		{Point{Type: String}, []uint16{0x4142, 0x4300, 0x5858}, `"ABC","quality":"good"`},
		{Point{Type: String, LowWordFirst: true}, []uint16{0x4120, 0x4220, 0x2020}, `"A B"`},
		{Point{Type: String, LowByteFirst: true}, []uint16{0x4241, 0x0043}, `"ABC"`},
		{Point{Type: String}, []uint16{0, 0}, `""`},
		{Point{Type: String}, []uint16{0x4DC3, 0xBC00}, `"Mü","quality":"good"`},
		{Point{Type: String}, []uint16{0x4DFC}, `"Mü","quality":"uncertain"`},

		{Point{Type: Uint16, Scale: 0.1}, []uint16{715}, "71.5"},
		{Point{Type: Uint16, Scale: 0.1}, []uint16{3}, "0.3"},
		{Point{Type: Uint16, Scale: 0.01, Offset: -273.15}, []uint16{29325}, "20.1"},
		{Point{Type: Uint16, Scale: -0.1}, []uint16{0}, "0"},
		{Point{Type: Int16, Offset: -40}, []uint16{0xFFFF}, "-41"},
		{Point{Type: Float32, Scale: 3}, []uint16{0x3DCC, 0xCCCD}, "0.3"},
		{Point{Type: Float64, Offset: 0.2}, []uint16{0x3FB9, 0x9999, 0x9999, 0x999A}, "0.3"},
		{Point{Type: Uint64, Offset: -2}, []uint16{0xFFFF, 0xFFFF, 0xFFFF, 0xFFFF}, "18446744073709551613"},
		{Point{Type: Int64, Scale: 10}, []uint16{0x0020, 0, 0, 1}, "90071992547409930"},
	} {
		if got := string(c.point.reading(c.registers, time.Time{}).Append(nil)); !strings.HasPrefix(got, `{"value":`+c.want+",") {
			t.Errorf("%+v of %04x gave %s, want %s", c.point, c.registers, got, c.want)
		}
	}
}

func FuzzScalingRoundsOnce(f *testing.F) {
	f.Add(int64(715), 0.1, 0.0)
	f.Add(int64(-3), 1e-30, 1e30)
	f.Add(int64(1<<53+1), 1.0, -0.5)
	f.Add(int64(65535), 0.0015259021896696422, -50.0)
	random := rand.New(rand.NewPCG(1, 2))
	for range 50 {
		f.Add(random.Int64()>>random.IntN(63), float64(random.IntN(2000)-1000)/math.Pow10(random.IntN(8)), float64(random.IntN(2000)-1000)/100)
	}
	f.Fuzz(func(t *testing.T, raw int64, scale, offset float64) {
		if scale == 0 || !isFinite(scale) || !isFinite(offset) {
			return
		}
		spelled := func(f float64) *big.Rat {
			r, _ := new(big.Rat).SetString(strconv.FormatFloat(f, 'g', -1, 64))
			return r
		}
		exact := new(big.Rat).SetInt64(raw)
		exact.Add(exact.Mul(exact, spelled(scale)), spelled(offset))
		got := scaled(raw, scale, offset)
		if f, isFloat := got.(float64); isFloat {
			if want, _ := exact.Float64(); f != want {
				t.Errorf("got %v, want %v", f, want)
			}
		} else if text, _ := json.Marshal(got); string(text) != exact.RatString() {
			t.Errorf("got %s, want %s", text, exact.RatString())
		}
	})
}

func FuzzAnyRegistersGiveAReading(f *testing.F) {
	for i := range Types {
		f.Add(uint8(i), []byte("\xff\xf0\x00 a\"\\\x01"), i%2 == 0, 0.1)
	}
	f.Fuzz(func(t *testing.T, kind uint8, data []byte, low bool, scale float64) {
		p := Point{Type: Types[int(kind)%len(Types)], Length: len(data) / 2, LowWordFirst: low, LowByteFirst: low, Scale: scale}
		if len(data) < 2*p.Size() || !isFinite(scale) {
			return
		}
		registers := make([]uint16, p.Size())
		for i := range registers {
			registers[i] = binary.BigEndian.Uint16(data[2*i:])
		}
		if text := p.reading(registers, time.Time{}).Append(nil); !json.Valid(text) {
			t.Errorf("got %s", text)
		}
	})
}

func TestNeighboursAreReadTogether(t *testing.T) {
	floats := func(count int) (points []Point) {
		for i := range count {
			points = append(points, Point{Table: Input, Address: uint16(2 * i), Type: Float32})
		}
		return points
	}
	coils := registers(0, 2001)
	for i := range coils {
		coils[i].Table = Coil
	}
	apart := append(registers(10, 1), registers(4, 2)...)
	for _, c := range []struct {
		points []Point
		maxGap int
		want   []Request
	}{
		{registers(0, 126), 0, []Request{{Holding, 0, 125}, {Holding, 125, 1}}},
		{floats(63), 0, []Request{{Input, 0, 124}, {Input, 124, 2}}},
		{coils, 0, []Request{{Coil, 0, 2000}, {Coil, 2000, 1}}},
		{append(floats(1), registers(1, 2)...), 0, []Request{{Holding, 1, 2}, {Input, 0, 2}}},
		{apart, 3, []Request{{Holding, 4, 2}, {Holding, 10, 1}}},
		{apart, 4, []Request{{Holding, 4, 7}}},
		{append(registers(65533, 1), Point{Table: Holding, Address: 65532, Type: Int64}), 0, []Request{{Holding, 65532, 4}}},
	} {
		var got []Request
		for _, b := range plan(c.points, c.maxGap) {
			got = append(got, b.request)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("got %v, want %v", got, c.want)
		}
	}
}

func TestEachPointIsWholeInOneBlockHoweverBlocksAreSplit(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for range 100 {
		points := make([]Point, 1+random.IntN(300))
		for i := range points {
			points[i] = Point{Table: Holding + Table(random.IntN(2)), Address: uint16(random.IntN(400)), Type: Types[random.IntN(len(Types))], Length: 1 + random.IntN(125)}
		}
		seen := make([]int, len(points))
		for blocks := plan(points, random.IntN(5)); len(blocks) > 0; blocks = blocks[1:] {
			b := blocks[0]
			for _, i := range b.points {
				if p, r := points[i], b.request; p.Table != r.Table || p.Address < r.Address || p.end() > r.end() || r.Count > 125 {
					t.Fatalf("%+v is in %v", p, r)
				}
			}
			if b.split(points) {
				blocks = append(blocks, b.halves...)
				continue
			}
			for _, i := range b.points {
				seen[i]++
				if points[i].Size() != int(b.request.Count) {
					t.Fatalf("%+v cannot be read alone", points[i])
				}
			}
		}
		if slices.Min(seen) != 1 || slices.Max(seen) != 1 {
			t.Fatalf("the points are read %v times", seen)
		}
	}
}
