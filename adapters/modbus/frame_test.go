package modbus

import (
	"bytes"
	"testing"
)

func TestRequestsOnTheWire(t *testing.T) {
	// 0x4B37 is the check value of CRC-16/MODBUS.
	if got := crc([]byte("123456789")); got != 0x4B37 {
		t.Errorf("the checksum is %04x", got)
	}
	if got := rtuRequest(1, Request{Holding, 0, 10}); !bytes.Equal(got, []byte{1, 3, 0, 0, 0, 10, 0xC5, 0xCD}) {
		t.Errorf("RTU: % x", got)
	}
	if got := tcpRequest(0x0102, 255, Request{Coil, 0x0304, 2000}); !bytes.Equal(got, []byte{1, 2, 0, 0, 0, 6, 255, 1, 3, 4, 0x07, 0xD0}) {
		t.Errorf("TCP: % x", got)
	}
}

// What a line finds must not depend on how the bytes were cut up, and must be safe to decode.
func FuzzAnswers(f *testing.F) {
	r := Request{Holding, 0x0400, 2}
	rtu := appendCRC([]byte{1, 3, 4, 1, 2, 3, 4})
	f.Add(false, rtu)
	f.Add(false, append(append(rtuRequest(1, r), 0, 1, 3), rtu...))
	f.Add(false, appendCRC([]byte{1, 0x83, 2}))
	f.Add(true, []byte{0, 1, 0, 0, 0, 7, 1, 3, 4, 1, 2, 3, 4, 0, 2, 0, 0, 0, 3, 1, 0x83, 11})
	f.Add(true, []byte{0, 1, 0, 0, 0, 4, 1, 3, 4, 1, 0, 1, 0, 0, 0xFF, 0xFF})
	f.Fuzz(func(t *testing.T, overTCP bool, data []byte) {
		find := func(pieceBytes int) (found []byte) {
			l := line{units: map[uint8]*unit{1: {pending: pending{recent: []Request{r}}}}, conn: new(conn)}
			if overTCP {
				l.conn.endpoint.Scheme = TCP
			}
			for rest := data; len(rest) > 0; rest = rest[min(pieceBytes, len(rest)):] {
				l.conn.received = append(l.conn.received, rest[:min(pieceBytes, len(rest))]...)
				a, ok, err := l.parse()
				for ; ok; a, ok, err = l.parse() {
					found = append(append(found, a.unit, byte(a.table), byte(a.exception)), a.data...)
					if a.fits(r) && !a.refusal && len(a.data) != r.answerBytes() {
						t.Fatalf("%+v fits %v", a, r)
					}
				}
				if err != nil {
					break
				}
				if len(l.conn.received) >= tcpHeaderBytes+mostBodyBytes {
					t.Fatalf("%d bytes are held", len(l.conn.received))
				}
			}
			return found
		}
		if whole, bytewise := find(len(data)), find(1); !bytes.Equal(whole, bytewise) {
			t.Errorf("found % x at once, and % x byte by byte", whole, bytewise)
		}
	})
}

func FuzzParseURL(f *testing.F) {
	for _, url := range []string{"tcp://PLC", "tcp://[::1]:502/", "rtuovertcp://10.0.0.1:4001", "rtu:///dev//ttyUSB0", "rtu://COM3", "tcp://[fe80::1%eth0]"} {
		f.Add(url)
	}
	f.Fuzz(func(t *testing.T, url string) {
		e, err := ParseURL(url)
		if err != nil {
			return
		}
		if again, err := ParseURL(e.String()); err != nil || again != e {
			t.Errorf("%v became %v, %v", e, again, err)
		}
	})
}
