package listen

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/sluice-mq/sluice/test/rig/certs"
)

func sized(body ...byte) []byte {
	return append(binary.BigEndian.AppendUint16(nil, uint16(len(body))), body...)
}

// helloWith is a ClientHello of TLS 1.2, with a decoy, one suite and a signal.
func helloWith(extensions ...byte) []byte {
	body := slices.Concat([]byte{3, 3}, make([]byte, 33), sized(0x1a, 0x1a, 0, 0x2f, 0, 0xff), []byte{1, 0}, sized(extensions...))
	return append([]byte{1, 0}, sized(body...)...)
}

func TestHelloIsReadHoweverItIsSplitAndIsLeftForTheLibrary(t *testing.T) {
	for want, extensions := range map[int][]byte{
		0:    {0, 1, 0, 1, 9, 0, 28, 0, 2, 0, 1}, // neither is a legal size
		1024: {0, 1, 0, 1, 2},
		511:  {0, 28, 0, 2, 2, 0, 0, 1, 0, 1, 4},
	} {
		message := helloWith(extensions...)
		for _, recordBytes := range []int{1, 7, len(message)} {
			var wire []byte
			for part := range slices.Chunk(message, recordBytes) {
				wire = slices.Concat(wire, []byte{recordHandshake, 3, 1}, sized(part...))
			}
			r := &recordReader{Conn: readerConn{Reader: iotest.OneByteReader(bytes.NewReader(wire))}}
			h, err := r.readHello()
			must(t, err)
			if h.recordBytes != want || h.version != tls.VersionTLS12 || !slices.Equal(h.suites, []uint16{0x2f}) {
				t.Errorf("in records of %d: got %+v, want a limit of %d", recordBytes, h, want)
			}
			if again, _ := io.ReadAll(r); !bytes.Equal(again, wire) {
				t.Errorf("the library would read %x, want %x", again, wire)
			}
		}
		for cut := range len(message) - 5 {
			if h := parseHello(message[4 : 4+cut]); len(h.suites) > 1 {
				t.Errorf("cut at %d: got %+v", cut, h)
			}
		}
	}
}

func TestHelloThatNeverEndsIsNotKept(t *testing.T) {
	empty := bytes.Repeat([]byte{recordHandshake, 3, 1, 0, 0}, 1<<16)
	r := &recordReader{Conn: readerConn{Reader: bytes.NewReader(empty)}}
	if h, err := r.readHello(); err != nil || h.version != 0 || len(r.unread) > maxHelloBytes+readAheadBytes {
		t.Errorf("got %+v and %v, after %d bytes", h, err, len(r.unread))
	}
}

// refusalOf gives the cause of a handshake that fails.
func refusalOf(t *testing.T, server, client *tls.Config) string {
	t.Helper()
	socket, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer socket.Close()
	far, err := net.Dial("tcp", socket.Addr().String())
	must(t, err)
	near, err := socket.Accept()
	must(t, err)
	defer near.Close()
	go func() {
		defer far.Close()
		_, _ = io.Copy(io.Discard, tls.Client(far, client))
	}()
	c := &Conn{Conn: near, Port: &Port{Address: Address{Name: "line.1"}}, server: &Server{protocol: Protocol{Name: "MQTT"}}}
	_, _, err = c.handshake(server)
	if err == nil {
		t.Fatal("the handshake succeeded")
	}
	return err.Error()
}

// The system tests have the causes that OpenSSL can provoke.
func TestCausesOfAnUnsetClockAndOfABrokenCipher(t *testing.T) {
	set, err := certs.New(t.TempDir())
	must(t, err)
	own, err := tls.LoadX509KeyPair(set.Server.Cert, set.Server.Key)
	must(t, err)
	device, err := tls.LoadX509KeyPair(set.Client.Cert, set.Client.Key)
	must(t, err)
	server := &tls.Config{
		Certificates: []tls.Certificate{own}, ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: x509.NewCertPool(),
		Time: func() time.Time { return time.Unix(90, 0) },
	}
	for want, client := range map[string]*tls.Config{
		"the gateway's clock reads 1970-01-01 00:01 UTC; set that clock": {
			GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &device, nil },
		},
		`a listener of its own with ciphers = ["TLS_ECDHE_ECDSA_WITH_RC4_128_SHA"]`: {
			MaxVersion: tls.VersionTLS12, CipherSuites: []uint16{tls.TLS_ECDHE_ECDSA_WITH_RC4_128_SHA},
		},
		`legacy_ciphers = true under [mqtt.listeners."line.1".tls]`: {
			MaxVersion: tls.VersionTLS12, CipherSuites: []uint16{tls.TLS_ECDHE_ECDSA_WITH_RC4_128_SHA, tls.TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA256},
		},
	} {
		client.InsecureSkipVerify = true
		if got := refusalOf(t, server, client); !strings.Contains(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
