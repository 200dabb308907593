//go:build system

package system

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice-mq/sluice/test/rig/install"
	"github.com/sluice-mq/sluice/test/rig/process"
	"github.com/sluice-mq/sluice/test/rig/sluice"
	"github.com/sluice-mq/sluice/test/rig/wait"
)

// oldCertificates has OpenSSL write what plants have. To save time, all devices that can share a key do.
const oldCertificates = `set -e
cat >ca.cnf <<END
[ca]
default_ca = plant
[plant]
database = index
serial = serial
new_certs_dir = .
certificate = ca.pem
private_key = ca.key
default_md = sha256
default_crl_days = 30
policy = any
[any]
commonName = supplied
END
touch index; echo 1000 >serial
for name in ca other device; do openssl ecparam -name prime256v1 -genkey -out $name.key; done
openssl genrsa -traditional -out gateway.key 2048
openssl genrsa -out short.key 1024
openssl genrsa -out broken.key 512

# sign FILE NAME KEY EXTENSIONS OPTION...
sign() {
	file=$1 name=$2 key=$3 extensions=$4; shift 4
	[ -z "$extensions" ] || { printf "$extensions\n" >extensions; set -- "$@" -extfile extensions; }
	openssl req -new -subj "/CN=$name" -key $key.key | openssl x509 -req -days 365 -out $file.pem "$@"
}
root() { file=$1 name=$2 key=$3 extensions=$4; shift 4; sign $file $name $key "$extensions" -key $key.key "$@"; }
device() { name=$1 by=$2 extensions=$3; shift 3; sign $name $name device "$extensions" -CA $by.pem -CAkey $by.key "$@"; }
dated() {
	openssl req -new -subj /CN=$1 -key device.key -out request
	openssl ca -config ca.cnf -batch -notext -in request -startdate $2 -enddate $3 -out $1.pem
}

authority=basicConstraints=CA:TRUE
root ca plant ca $authority
root negative-ca negative-ca other $authority -set_serial -7
root v1-ca v1-ca other ''
root unconstrained-ca unconstrained-ca other keyUsage=keyCertSign,cRLSign
root no-ca no-ca other basicConstraints=CA:FALSE
root foreign-ca foreign-ca other $authority
root namesake-ca plant other $authority
for name in negative v1 unconstrained no foreign namesake; do
	cp other.key $name-ca.key
	device of-$name-ca $name-ca ''
done
cat ca.pem negative-ca.pem v1-ca.pem unconstrained-ca.pem no-ca.pem >cas.pem

sign gateway gateway gateway subjectAltName=DNS:gateway,IP:127.0.0.1 -CA ca.pem -CAkey ca.key
sign gateway-ec gateway device subjectAltName=DNS:gateway,IP:127.0.0.1 -CA ca.pem -CAkey ca.key
device press ca extendedKeyUsage=clientAuth
device version-1 ca ''
device no-usage ca basicConstraints=CA:FALSE
device server-usage ca extendedKeyUsage=serverAuth
device sha1 ca '' -sha1
device negative ca '' -set_serial -4242
device twin ca '' -set_serial 4343
device stolen ca '' -set_serial -4343
device due ca '' -days 20
sign short short short '' -CA ca.pem -CAkey ca.key
sign broken broken broken '' -CA ca.pem -CAkey ca.key
openssl ecparam -name brainpoolP256r1 -genkey -out brainpool.key
sign brainpool brainpool brainpool '' -CA ca.pem -CAkey ca.key
dated expired 20200101000000Z 20210203040500Z
dated early 20980102030400Z 20990101000000Z
openssl ca -config ca.cnf -revoke stolen.pem
openssl ca -config ca.cnf -gencrl -out revoked.pem
`

func newOldCertificates(t *testing.T) (dir string) {
	t.Helper()
	must(t, install.Debian("openssl", "python3", "mosquitto-clients"))
	dir = scratchDir(t)
	script := process.Command("sh", "-c", oldCertificates)
	script.Dir = dir
	_, err := process.Output(script)
	must(t, err)
	return dir
}

// rawPacket is a packet of MQTT 3.1.1. A string goes with its length, and bytes as they are.
func rawPacket(first byte, parts ...any) []byte {
	var body []byte
	for _, part := range parts {
		if text, ok := part.(string); ok {
			body = append(binary.BigEndian.AppendUint16(body, uint16(len(text))), text...)
		} else {
			body = append(body, part.([]byte)...)
		}
	}
	return append(binary.AppendUvarint([]byte{first}, uint64(len(body))), body...)
}

// rawConnect takes a user name and then a password.
func rawConnect(id string, login ...any) []byte {
	flags := []byte{0x02, 0x82, 0xc2}[len(login)]
	return rawPacket(0x10, append([]any{"MQTT", []byte{4, flags, 0, 0}, id}, login...)...)
}

var rawConnack = []byte{0x20, 2, 0, 0}

// An oldClient gives the command that connects from a host to an address, and joins that to its input and output.
type oldClient func(host, addr string) []string

// sClient has OpenSSL's lowest security level, so that only the broker refuses anything.
func sClient(ciphers string, options ...string) oldClient {
	return func(host, addr string) []string {
		return append([]string{
			"openssl", "s_client", "-quiet", "-no_ign_eof", "-nocommands", "-bind", host + ":0", "-connect", addr,
			"-CAfile", "ca.pem", "-verify_return_error", "-auth_level", "0", "-cipher", ciphers + ":@SECLEVEL=0",
		}, options...)
	}
}

func withCertificate(name string, options ...string) oldClient {
	return sClient("DEFAULT", append([]string{"-cert", name + ".pem", "-key", "device.key"}, options...)...)
}

// pythonClient changes the default context by a statement, and dials the gateway by a name.
func pythonClient(name, statement string) oldClient {
	return func(host, addr string) []string {
		return []string{"/usr/bin/python3", "-c", `
import os, socket, ssl, sys
context = ssl.create_default_context(cafile="ca.pem")
exec(sys.argv[4])
stream = context.wrap_socket(socket.create_connection(sys.argv[2].split(":"), source_address=(sys.argv[1], 0)), server_hostname=sys.argv[3])
stream.sendall(os.read(0, 1024))
os.write(1, stream.recv(4))
`, host, addr, name, statement}
	}
}

// exchange sends a request through a client, and returns so many bytes of the answer, or fewer if the connection ends.
func exchange(t *testing.T, dir string, argv []string, request []byte, answerBytes int) (answer []byte, complaint string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), wait.Timeout)
	defer cancel()
	var stderr bytes.Buffer
	client := exec.CommandContext(ctx, argv[0], argv[1:]...)
	client.Dir, client.Stderr = dir, &stderr
	in, err := client.StdinPipe()
	must(t, err)
	out, err := client.StdoutPipe()
	must(t, err)
	must(t, client.Start())
	_, _ = in.Write(request) // a client that is refused may have ended already
	answer, err = io.ReadAll(io.LimitReader(out, int64(answerBytes)))
	must(t, err)
	_ = in.Close()
	_ = client.Wait()
	must(t, ctx.Err())
	return answer, stderr.String()
}

// A listedClient is an entry of `sluice clients --json`.
type listedClient struct {
	ID, Address, Reason, Certificate string
	Refused                          bool      `json:"connection_refused"`
	Expires                          time.Time `json:"certificate_expires"`
	Due                              bool      `json:"certificate_due"`
}

func listedFrom(t *testing.T, daemon *sluice.Daemon, host string) (clients []listedClient) {
	t.Helper()
	must(t, json.Unmarshal([]byte(accessRun(t, daemon, "clients", "--json")), &clients))
	return slices.DeleteFunc(clients, func(c listedClient) bool { return !strings.HasPrefix(c.Address, host+":") })
}

// wantRefusal waits until a host is listed, and requires that to be once, and as refused with all these words.
func wantRefusal(t *testing.T, daemon *sluice.Daemon, host string, words ...string) listedClient {
	t.Helper()
	var listed []listedClient
	must(t, daemon.Await("the refusal of "+host, func() error {
		listed = listedFrom(t, daemon, host)
		if len(listed) == 0 {
			return fmt.Errorf("%s is not listed", host)
		}
		return nil
	}))
	t.Log(listed[0].Reason)
	if len(listed) > 1 || !listed[0].Refused || slices.ContainsFunc(words, func(w string) bool { return !strings.Contains(listed[0].Reason, w) }) {
		t.Errorf("listed as %+v, want one refusal with %q", listed, words)
	}
	return listed[0]
}

// deviceHosts gives each device a loopback address of its own, since refusals are listed by host.
func deviceHosts() (next func() string) {
	n := 0
	return func() string {
		n++
		return fmt.Sprintf("127.0.1.%d", n)
	}
}

func dialFrom(t *testing.T, host, addr string) *net.TCPConn {
	t.Helper()
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(host)}}
	conn, err := dialer.Dial("tcp", addr)
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	must(t, conn.SetDeadline(time.Now().Add(wait.Timeout)))
	return conn.(*net.TCPConn)
}

// sendFrom sends bytes and no more, and waits until the gateway has closed the connection.
func sendFrom(t *testing.T, host, addr string, request []byte) (answer []byte) {
	t.Helper()
	conn := dialFrom(t, host, addr)
	_, err := conn.Write(request)
	must(t, err)
	_ = conn.CloseWrite()        // the gateway may have reset it
	answer, _ = io.ReadAll(conn) // likewise
	conn.Close()
	return answer
}

func gatewayKeys(dir, certificate, key string) string {
	return fmt.Sprintf("cert_file = %q\nkey_file = %q\n", filepath.Join(dir, certificate), filepath.Join(dir, key))
}
