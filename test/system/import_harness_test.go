//go:build system

package system

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/pem"
	"errors"
	"fmt"
	"math/big"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"
	"github.com/gorilla/websocket"
	"golang.org/x/sys/unix"

	"github.com/sluice-mq/sluice/test/rig/install"
	"github.com/sluice-mq/sluice/test/rig/process"
	"github.com/sluice-mq/sluice/test/rig/wait"
)

const importACL = `# Rights of the plant
topic read public/#
user press
topic write factory/#
user mes
topic readwrite #
topic deny factory/recipe
pattern readwrite devices/%u
`

var importTopics = []string{"public/news", "factory/temp", "factory/recipe", "devices/press"}

// An importPlant is a folder of the files that configs name, and the devices' certificates.
type importPlant struct {
	dir          string
	certificates map[string]tls.Certificate
}

func (p importPlant) write(t *testing.T, name, text string) {
	t.Helper()
	path := filepath.Join(p.dir, name)
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(t, os.WriteFile(path, []byte(text), 0o600))
}

func (p importPlant) read(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(p.dir, name))
	must(t, err)
	return string(text)
}

func importPEM(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}

// issue writes NAME.crt and NAME.key. An issuer that is not yet known makes a root.
func (p importPlant) issue(t *testing.T, name, issuer string, template x509.Certificate) {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	template.NotBefore, template.NotAfter = time.Now().Add(-48*time.Hour), time.Now().Add(48*time.Hour)
	template.BasicConstraintsValid = true
	signer, known := p.certificates[issuer]
	if !known {
		signer = tls.Certificate{Leaf: &template, PrivateKey: key}
	}
	der, err := x509.CreateCertificate(rand.Reader, &template, signer.Leaf, &key.PublicKey, signer.PrivateKey)
	must(t, err)
	leaf, err := x509.ParseCertificate(der)
	must(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	must(t, err)
	p.certificates[name] = tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}
	p.write(t, name+".crt", importPEM("CERTIFICATE", der))
	p.write(t, name+".key", importPEM("PRIVATE KEY", keyDER))
}

func newImportPlant(t *testing.T) importPlant {
	t.Helper()
	must(t, install.Programs("mosquitto", "openssl"))
	_, err := hostBinary()
	must(t, err)
	p := importPlant{scratchDir(t), map[string]tls.Certificate{}}
	for _, ca := range [][2]string{{"ca", ""}, {"other-ca", ""}, {"sub-ca", "other-ca"}, {"line-ca", "ca"}} {
		p.issue(t, ca[0], ca[1], x509.Certificate{Subject: pkix.Name{CommonName: ca[0]}, IsCA: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign})
	}
	for name, issuer := range map[string]string{"press": "ca", "stolen": "ca", "visitor": "other-ca", "contractor": "sub-ca", "robot": "line-ca"} {
		p.issue(t, name, issuer, x509.Certificate{Subject: pkix.Name{CommonName: name}})
	}
	robot := p.certificates["robot"]
	robot.Certificate = append(robot.Certificate, p.certificates["line-ca"].Leaf.Raw)
	p.certificates["robot"] = robot
	commonName := asn1.ObjectIdentifier{2, 5, 4, 3}
	p.issue(t, "two-names", "ca", x509.Certificate{Subject: pkix.Name{
		ExtraNames: []pkix.AttributeTypeAndValue{{Type: commonName, Value: "press"}, {Type: commonName, Value: "mes"}},
	}})
	p.issue(t, "nameless", "ca", x509.Certificate{Subject: pkix.Name{Organization: []string{"plant"}}})
	p.issue(t, "server", "ca", x509.Certificate{Subject: pkix.Name{CommonName: "gateway"}, DNSNames: []string{"gateway"}})
	p.issue(t, "line-server", "line-ca", x509.Certificate{Subject: pkix.Name{CommonName: "gateway"}, DNSNames: []string{"gateway"}})
	p.write(t, "ca-and-line.crt", p.read(t, "ca.crt")+p.read(t, "line-ca.crt"))
	p.write(t, "ca-and-sub.crt", p.read(t, "ca.crt")+p.read(t, "sub-ca.crt"))
	p.write(t, "hashed/ca.crt", p.read(t, "ca.crt"))
	must(t, process.Run("openssl", "rehash", filepath.Join(p.dir, "hashed")))
	p.write(t, "hashed/added-later.crt", p.read(t, "other-ca.crt"))
	p.write(t, "hashed/00000000.0", p.read(t, "other-ca.crt"))
	p.write(t, "both-cas.crt", p.read(t, "ca.crt")+p.read(t, "other-ca.crt"))
	for name, left := range map[string]time.Duration{"current.crl": time.Hour, "outdated.crl": -time.Hour} {
		ca := p.certificates["ca"]
		der, err := x509.CreateRevocationList(rand.Reader, &x509.RevocationList{
			Number: big.NewInt(1), ThisUpdate: time.Now().Add(-2 * time.Hour), NextUpdate: time.Now().Add(left),
			RevokedCertificateEntries: []x509.RevocationListEntry{{SerialNumber: p.certificates["stolen"].Leaf.SerialNumber, RevocationTime: time.Now()}},
		}, ca.Leaf, ca.PrivateKey.(*ecdsa.PrivateKey))
		must(t, err)
		p.write(t, name, importPEM("X509 CRL", der))
	}

	p.write(t, "acl", importACL)
	p.write(t, "office-acl", "user mes\ntopic factory/#\nuser CN=press\ntopic devices/#\npattern read public/#\n")
	for file, accounts := range map[string][]string{"passwd": {"press", "mes"}, "office-passwd": {"mes"}} {
		p.write(t, file, "")
		for _, account := range accounts {
			must(t, process.Run("mosquitto_passwd", "-b", filepath.Join(p.dir, file), account, "secret"))
		}
	}
	return p
}

// importIsolate moves the test's goroutine, and the processes that it starts, to a network
// namespace that has only loopback. There they can use port 1883, and listen on all addresses.
func importIsolate(t *testing.T) {
	t.Helper()
	runtime.LockOSThread()
	home, err := unix.Open("/proc/thread-self/ns/net", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	must(t, err)
	// The thread must outlive the test. Its end would kill whatever other tests had started from it.
	t.Cleanup(func() {
		defer unix.Close(home)
		must(t, unix.Setns(home, unix.CLONE_NEWNET))
		runtime.UnlockOSThread()
	})
	must(t, unix.Unshare(unix.CLONE_NEWNET))
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	must(t, err)
	defer unix.Close(socket)
	up, err := unix.NewIfreq("lo")
	must(t, err)
	up.SetUint16(unix.IFF_UP)
	must(t, unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, up))
}

// An importDevice is one way to log in.
type importDevice struct {
	certificate, name, password string
	idSuffix                    string
	noID                        bool
	// cipher is the only one that it offers, with TLS 1.2.
	cipher uint16
}

var importDevices = map[string]importDevice{
	"anonymous":                      {},
	"no client id":                   {noID: true},
	"TLS 1.2":                        {cipher: tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256},
	"an old cipher":                  {cipher: tls.TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA256},
	"name alone":                     {name: "mes"},
	"wrong password":                 {name: "mes", password: "guess"},
	"mes":                            {name: "mes", password: "secret"},
	"press":                          {name: "press", password: "secret"},
	"press with # in its id":         {name: "press", password: "secret", idSuffix: "#"},
	"certificate":                    {certificate: "press"},
	"certificate and a name":         {certificate: "press", name: "mes"},
	"certificate and a password":     {certificate: "press", name: "mes", password: "secret"},
	"revoked certificate":            {certificate: "stolen"},
	"certificate with no name":       {certificate: "nameless"},
	"certificate of another CA":      {certificate: "visitor"},
	"certificate of an intermediate": {certificate: "contractor"},
	"certificate with its chain":     {certificate: "robot"},
	"certificate with two names":     {certificate: "two-names"},
}

// An importClient speaks MQTT 5 one packet at a time, so that what it has read is certain.
type importClient struct {
	net.Conn
	port, label string
	allowed     map[string]bool
}

func (p importPlant) dial(t *testing.T, scheme, addr string, d importDevice) (net.Conn, error) {
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		return nil, err
	}
	socket := conn
	t.Cleanup(func() { socket.Close() })
	must(t, conn.SetDeadline(time.Now().Add(wait.Timeout)))
	if scheme == "tls" || scheme == "wss" {
		config := &tls.Config{RootCAs: x509.NewCertPool(), ServerName: "gateway"}
		config.RootCAs.AddCert(p.certificates["ca"].Leaf)
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			return new(p.certificates[d.certificate]), nil
		}
		if d.cipher != 0 {
			config.MaxVersion, config.CipherSuites = tls.VersionTLS12, []uint16{d.cipher}
		}
		conn = tls.Client(conn, config)
	}
	if scheme != "ws" && scheme != "wss" {
		return conn, nil
	}
	dialer := websocket.Dialer{Subprotocols: []string{"mqtt"}, NetDial: func(string, string) (net.Conn, error) { return conn, nil }}
	ws, _, err := dialer.DialContext(t.Context(), "ws://"+addr, nil) //nolint:bodyclose // the library does
	if err != nil {
		return nil, err
	}
	return &webSocketConn{Conn: conn, ws: ws}, nil
}

// A webSocketConn writes a frame at a time, and reads the frames as one stream.
type webSocketConn struct {
	net.Conn
	ws     *websocket.Conn
	unread []byte
}

func (c *webSocketConn) Write(p []byte) (int, error) {
	return len(p), c.ws.WriteMessage(websocket.BinaryMessage, p)
}

func (c *webSocketConn) Read(p []byte) (n int, err error) {
	for len(c.unread) == 0 && err == nil {
		_, c.unread, err = c.ws.ReadMessage()
	}
	if os.IsTimeout(err) {
		err = os.ErrDeadlineExceeded // which the library hides
	}
	n = copy(p, c.unread)
	c.unread = c.unread[n:]
	return n, err
}

// ask returns the next packet that is not a message, or nil if the broker hangs up.
func (c *importClient) ask(t *testing.T, request packets.Packet) packets.Packet {
	t.Helper()
	var whole strings.Builder // a WebSocket takes each write as a frame
	_, err := request.WriteTo(&whole)
	must(t, err)
	_, err = c.Write([]byte(whole.String()))
	for err == nil {
		var answer *packets.ControlPacket
		answer, err = packets.ReadPacket(c)
		if err != nil {
			break
		}
		message, ok := answer.Content.(*packets.Publish)
		if !ok {
			return answer.Content
		}
		if len(message.Payload) == len(c.port) {
			// Early releases of Mosquitto 2.0 leave the mount point on. The Topics differ without it too.
			topic := strings.ReplaceAll(message.Topic, "factory/", "")
			c.allowed[fmt.Sprintf("%s reads %s from %s", c.label, topic, message.Payload)] = true
		}
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("%s got no answer", c.label)
	}
	return nil
}

// publish sends the client's port, so that readers can tell which listener a message came from.
func (c *importClient) publish(t *testing.T, topic string, padding int) {
	t.Helper()
	request := &packets.Publish{Topic: topic, QoS: 1, PacketID: 1, Payload: append([]byte(c.port), make([]byte, padding)...), Properties: &packets.Properties{}}
	if ack, ok := c.ask(t, request).(*packets.Puback); ok && ack.ReasonCode < 0x80 {
		c.allowed[fmt.Sprintf("%s writes %d bytes to %s", c.label, len(request.Payload), topic)] = true
	}
}

// catchUp reads the messages that the broker has sent so far.
func (c *importClient) catchUp(t *testing.T) {
	t.Helper()
	c.ask(t, &packets.Unsubscribe{PacketID: 2, Topics: []string{"none"}, Properties: &packets.Properties{}})
}

// login returns nil if the broker refuses the device.
func (p importPlant) login(t *testing.T, scheme, addr, who string, allowed map[string]bool) *importClient {
	t.Helper()
	d := importDevices[who]
	conn, err := p.dial(t, scheme, addr, d)
	if err != nil {
		return nil
	}
	_, port, _ := net.SplitHostPort(addr)
	c := &importClient{conn, port, fmt.Sprintf("%s: over %s, %q", port, scheme, who), allowed}
	request := &packets.Connect{
		ProtocolName: "MQTT", ProtocolVersion: 5, CleanStart: true, KeepAlive: 600, Properties: &packets.Properties{},
		Username: d.name, UsernameFlag: d.name != "", Password: []byte(d.password), PasswordFlag: d.password != "",
	}
	if !d.noID {
		request.ClientID = fmt.Sprintf("%s-%x%s", port, who, d.idSuffix)
	}
	ack, ok := c.ask(t, request).(*packets.Connack)
	if !ok || ack.ReasonCode != 0 {
		return nil
	}
	allowed[c.label+" logs in"] = true
	if ack.Properties.MaximumQOS == nil {
		allowed[c.label+" may use QoS 2"] = true
	}
	if retain := ack.Properties.RetainAvailable; retain == nil || *retain == 1 {
		allowed[c.label+" may retain"] = true
	}
	return c
}
