package sparkplug

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/sluice-mq/sluice/router/topic"
)

func aFloat(f float32) []byte {
	return protowire.AppendFixed32(protowire.AppendTag(nil, 12, protowire.Fixed32Type), math.Float32bits(f))
}

func aDouble(f float64) []byte {
	return protowire.AppendFixed64(protowire.AppendTag(nil, 13, protowire.Fixed64Type), math.Float64bits(f))
}

type valueCase struct {
	datatype uint64
	value    []byte
	want     string
}

func valueCases() []valueCase {
	row := func(elements ...[]byte) []byte { return nested(4, elements...) }
	columns := slices.Concat(text(2, "n"), text(2, "s"), varint(3, 1), varint(3, 12))
	return []valueCase{
		{1, varint(10, 0xE9), "-23"}, {1, varint(10, 0xFFFFFFE9), "-23"}, {1, varint(10, math.MaxUint64-22), "-23"}, {1, varint(10, 127), "127"},
		{2, varint(10, 0x8000), "-32768"}, {2, varint(10, 0xFFFF8000), "-32768"}, {1, varint(10, 300), "bad"},
		{3, varint(10, 0xFFFFFFFF), "-1"}, {3, varint(11, math.MaxUint64), "-1"}, {3, varint(11, 1<<40), "bad"},
		{4, varint(11, 1<<63), "-9223372036854775808"}, {4, varint(11, 9007199254740993), "9007199254740993"}, {4, varint(11, 0xFFFFFFFF), "4294967295"},
		{5, varint(10, 255), "255"}, {6, varint(10, 65535), "65535"}, {7, varint(10, 0xFFFFFFFF), "4294967295"}, {7, varint(11, 0xFFFFFFFF), "4294967295"},
		{8, varint(11, math.MaxUint64), "18446744073709551615"},
		{9, aFloat(0.1), "0.1"}, {10, aDouble(-1e300), "-1e+300"}, {9, aFloat(float32(math.NaN())), "bad"}, {10, aDouble(math.Inf(1)), "bad"},
		{11, varint(14, 1), "true"}, {11, varint(14, 0), "false"},
		{12, text(15, "\"ü\n"), `"\"ü\n"`}, {14, text(15, ""), `""`}, {15, text(15, "a-b"), `"a-b"`}, {12, text(15, "M\xfcller"), "bad"},
		{13, varint(11, 1798900000123), "1798900000123"}, {17, text(16, "\x00\xff"), `"AP8="`}, {18, text(16, "abc"), `"YWJj"`},
		{22, text(16, "\xff\x01"), "[-1,1]"}, {23, text(16, "\x00\x80"), "[-32768]"}, {24, text(16, "\xfe\xff\xff\xff"), "[-2]"},
		{25, text(16, "\xfd\xff\xff\xff\xff\xff\xff\xff"), "[-3]"}, {26, text(16, "\xff"), "[255]"}, {27, text(16, "\x01\xff"), "[65281]"},
		{28, text(16, "\xff\xff\xff\xff"), "[4294967295]"}, {29, text(16, "\xff\xff\xff\xff\xff\xff\xff\xff"), "[18446744073709551615]"},
		{30, text(16, "\x00\x00\xc0\x3f\x00\x00\xc0\x7f"), "[1.5,null]"}, {31, text(16, "\x00\x00\x00\x00\x00\x00\x04\xc0"), "[-2.5]"},
		{32, text(16, "\x03\x00\x00\x00\xbf"), "[true,false,true]"}, {33, text(16, "a\x00\x00[\x00"), `["a","","["]`},
		{34, text(16, "\x01\x01\x00\x00\x00\x00\x00\x00"), "[257]"}, {24, text(16, ""), "[]"},
		{24, text(16, "\x01"), "bad"}, {32, text(16, "\xff\xff\xff\xff\x00"), "bad"},
		{16, nested(17, columns, row(nested(1, varint(1, 0xFF)), nested(1, text(6, "x"))), row(nested(1), nested(1, text(6, "")))), `{"columns":["n","s"],"rows":[[-1,"x"],[null,""]]}`},
		{16, nested(17, columns, row(nested(1, varint(1, 1)))), "bad"},
		{3, text(15, "7"), "bad"}, {99, varint(10, 1), "bad"}, {3, varint(7, 1), "bad"}, {3, nil, "bad"},
		{3, append(varint(10, 1), quality(192)...), "1"}, {3, append(varint(10, 1), quality(500)...), "1 uncertain"}, {3, append(varint(10, 1), quality(0)...), "bad"},
		{17, append(text(16, "a"), nested(8, varint(1, 1))...), `"YQ==" uncertain`},
	}
}

func TestEachDatatypeDecodesWithItsTypeOrWithThatOfItsBirth(t *testing.T) {
	inPlant(t, defaults(), func(p *plant) {
		for i, c := range valueCases() {
			p.send(fmt.Sprint("NBIRTH/", i), seq(0), aMetric(named("v"), aliased(0), typed(c.datatype), c.value))
			p.send(fmt.Sprint("NDATA/", i), seq(1), aMetric(aliased(0), c.value))
			p.send(fmt.Sprint("NDATA/", i), seq(2), aMetric(named("v"), c.value))
			p.want(slices.Repeat([]string{fmt.Sprintf("%d/v %s", i, c.want)}, 3)...)
		}
	})
}

func TestAReadingHasTheTimeOfItsMetricOrItsPayloadOrItsArrival(t *testing.T) {
	inPlant(t, defaults(), func(p *plant) {
		p.send("NBIRTH/n", varint(1, 2000), aMetric(named("a"), varint(3, 1000), aDouble(1)), aMetric(named("b"), aDouble(2)))
		p.send("NDATA/n", aMetric(named("b"), aDouble(3)))
		got := p.take()
		for i, ms := range []int64{1000, 2000, 946684800000} { // the last is when the fake clock starts
			if want := fmt.Sprintf(`{"value":%d,"quality":"good","timestamp_ms":%d}`, i+1, ms); string(got[i].Payload) != want {
				t.Errorf("got %s; want %s", got[i].Payload, want)
			}
		}
	})
}

func TestAHistoricalValueIsNotThePresentOne(t *testing.T) {
	o := defaults()
	o.Retain = true
	inPlant(t, o, func(p *plant) {
		p.send("NBIRTH/n", declared("a", 1, 5))
		p.send("NDATA/n", aMetric(aliased(1), varint(5, 1), varint(10, 4)))
		p.want("n/a 5", "n/a 4 uncertain")
		if got := p.retained("plant/g/n/a"); !bytes.HasPrefix(got, []byte(`{"value":5,`)) {
			t.Errorf("%s is retained", got)
		}
	})
}

func TestTheMembersOfAnInstanceAreReadings(t *testing.T) {
	instance := func(members ...[]byte) []byte { return nested(18, text(4, "Motor"), slices.Concat(members...)) }
	inPlant(t, defaults(), func(p *plant) {
		p.send("NBIRTH/n",
			aMetric(named("Motor"), typed(19), nested(18, varint(5, 1), declared("rpm", 1, 0))),
			aMetric(named("m1"), aliased(1), typed(19), instance(declared("rpm", 1, 10), aMetric(named("fan"), typed(19), instance(declared("rpm", 1, 11))))),
			aMetric(named("m2"), aliased(2), typed(19), instance(declared("rpm", 1, 20))))
		p.want("n/m1/fan/rpm 11", "n/m1/rpm 10", "n/m2/rpm 20")
		p = p.restart()
		p.send("NDATA/n", aMetric(aliased(2), instance(changed(1, 21))), aMetric(aliased(1), quality(500), instance(aMetric(named("rpm"), varint(10, 0xFFFFFFFF)))))
		p.want("n/m1/rpm -1 uncertain", "n/m2/rpm 21")
		p.send("NDATA/n", aMetric(aliased(1), varint(7, 1)))
		p.want("n/m1/fan/rpm bad", "n/m1/rpm bad")
		p.send("NDEATH/n")
		p.want("n/m2/rpm bad")

		deep := declared("x", 1, 1)
		for range 100 {
			deep = aMetric(named("t"), instance(deep))
		}
		p.send("NBIRTH/n", deep)
		p.wantDeadLetters("nested more than 16 deep")
	})
}

func compressed(algorithm string, plain ...[]byte) []byte {
	var body bytes.Buffer
	var w io.WriteCloser = zlib.NewWriter(&body)
	var metric []byte
	if algorithm != "" {
		metric = aMetric(named("algorithm"), typed(12), text(15, algorithm))
	}
	if algorithm == "GZIP" {
		w = gzip.NewWriter(&body)
	}
	_, _ = w.Write(slices.Concat(plain...))
	_ = w.Close()
	return slices.Concat(text(4, "SPBV1.0_COMPRESSED"), nested(5, body.Bytes()), metric)
}

func TestCompressedPayloadsAreUnpackedUpToALimit(t *testing.T) {
	inPlant(t, defaults(), func(p *plant) {
		p.send("NBIRTH/n", compressed("", seq(0), declared("a", 1, 1)))
		p.send("NDATA/n", seq(1), compressed("GZIP", changed(1, 2)))
		p.send("NDATA/n", seq(2), compressed("DEFLATE", text(5, strings.Repeat("x", 4<<20))))
		p.send("NDATA/n", seq(3), compressed("LZ4", changed(1, 3)))
		p.send("NDATA/n", seq(4), aMetric(named("bits"), typed(32), text(16, "\x00\x00\x08\x00"+strings.Repeat("\x00", 1<<16))))
		p.want("n/a 1", "n/a 2", "n/bits bad")
		p.wantDeadLetters("more than 4194304 bytes", `compressed with "LZ4"`, "larger than mqtt.max_packet_size")
		p.wantLosses("sparkplug set_aside rejected 3")
	})
}

func TestTopicsOfReadings(t *testing.T) {
	limits := topic.Limits{MaxLength: 60, MaxDepth: 6}
	for _, c := range []struct{ to, device, name, want string }{
		{"p/{group}/{node}/{device}/{name}", "d", "a/b", "p/g/n/d/a/b"},
		{"p/{group}/{node}/{device}/{name}", "", "a/b", "p/g/n/a/b"},
		{"p/{name}/{device}", "", "a//", "p/a//"},
		{"p/{node}-{device}/{name}", "", "{node}", "p/n-/{node}"},
		{"p/{device}/{name}", "d\r", "C# + 5% %41\x00\xff", "p/d%0D/C%23 %2B 5% %2541%00%FF"},
		{"p/{name}/v", "", "1/2/3/4/5/6", "p/1/2/3/4%2F5%2F6/v"},
	} {
		if got := Template(c.to).namer(address{"g", "n", c.device}).topicOf(c.name, limits); got != c.want {
			t.Errorf("%v gives %q", c, got)
		}
	}
}

func TestDifferentNamesHaveDifferentValidTopics(t *testing.T) {
	limits, random, names := topic.Limits{MaxLength: 40, MaxDepth: 5}, rand.New(rand.NewPCG(1, 0)), map[string]string{}
	n, pieces := defaults().To.namer(address{"g", "n", ""}), []string{"/", "+", "#", "%", "2", "F", "B", "%2F", "\n", "\xff", "ü", "aaaaaaaaaaaa"}
	for range 20000 {
		name := ""
		for range 1 + random.IntN(6) {
			name += pieces[random.IntN(len(pieces))]
		}
		got := n.topicOf(name, limits)
		if other, taken := names[got]; taken && other != name || limits.Check(got) != nil || topic.EscapeTopic(got) != got || !topic.Match(defaults().To.Filter(), got) {
			t.Fatalf("%q gives %q, which is not valid or is that of %q", name, got, other)
		}
		names[got] = name
	}
}

func FuzzPayload(f *testing.F) {
	for _, c := range valueCases() {
		f.Add(aMetric(named("v"), aliased(1), typed(c.datatype), c.value))
	}
	f.Add(compressed("GZIP", seq(1), bdSeq(2)))
	f.Add(aMetric(named("m"), typed(19), nested(18, declared("a", 1, 1))))
	f.Fuzz(func(t *testing.T, b []byte) {
		decodeTable(b)
		p, err := parsePayload(b, 1<<16)
		if err != nil {
			return
		}
		p.bdSeq()
		for m := range p.metrics() {
			if got, err := m.value.appendJSON(nil, m.datatype, 1<<12); err == nil && (!json.Valid(got) || len(got) > 1<<12) {
				t.Fatalf("the value is %s", got)
			}
		}
		read, _ := readTable(&p, 1<<20)
		contradicts(&read, &p)
		if stored, ok := decodeTable(read.encode(read.born)); !ok || !slices.Equal(stored.entries, read.entries) {
			t.Fatalf("stored %v as %v", read.entries, stored.entries)
		}
	})
}
