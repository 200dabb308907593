package opcua

import (
	"bytes"
	"crypto/x509"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gopcua/opcua/ua"
	"github.com/gopcua/opcua/uapolicy"

	"github.com/sluice-mq/sluice/adapters/opcua/internal/wire"
)

func tryConnect(t *testing.T, c Connection) string {
	s, err := Connect(t.Context(), c)
	if err != nil {
		return err.Error()
	}
	s.Close()
	return "connected"
}

func wantPart(t *testing.T, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) {
		t.Errorf("got %q, want %q in it", got, want)
	}
}

func refuse[R ua.Request](code ua.StatusCode) func(ua.Request) ua.StatusCode {
	return func(r ua.Request) ua.StatusCode {
		if _, ok := r.(R); ok {
			return code
		}
		return ua.StatusGood
	}
}

func TestTheStrongestPolicyIsTakenAndNeverAWeakerSecurity(t *testing.T) {
	for name, c := range map[string]struct {
		mode         ua.MessageSecurityMode
		offered      []string
		policy, want string
	}{
		"the strongest":     {encrypted, []string{"Basic256Sha256", "Aes256_Sha256_RsaPss", "ECC_nistP256", "Aes128_Sha256_RsaOaep"}, "", "connected #Aes256_Sha256_RsaPss"},
		"a named one":       {encrypted, []string{"Basic256Sha256", "Aes256_Sha256_RsaPss"}, "Basic256Sha256", "connected #Basic256Sha256"},
		"only deprecated":   {encrypted, []string{"Basic128Rsa15", "Basic256"}, "", `security_policy = "Basic256" #None`},
		"deprecated, named": {encrypted, []string{"Basic128Rsa15", "Basic256"}, "Basic128Rsa15", "connected #Basic128Rsa15"},
		"named and lacking": {encrypted, []string{"Basic256Sha256"}, "Basic256", "remove security_policy #None"},
		"only signing":      {signed, []string{"Basic256Sha256"}, "", `what it offers: "sign" #None`},
		"no security":       {plain, []string{"None"}, "", `what it offers: "none" #None`},
		"a false claim":     {encrypted, []string{"None"}, "", "Basic256Sha256 at the server"},
	} {
		t.Run(name, func(t *testing.T) {
			f := startFake(t, func(f *fake) {
				f.offered = nil
				for _, p := range c.offered {
					f.offered = append(f.offered, offerOf(c.mode, p, ""))
				}
			})
			connection := f.connection()
			connection.Policy = c.policy
			got := tryConnect(t, connection)
			f.with(func() { got += " #" + strings.TrimPrefix(f.policies[len(f.policies)-1], ua.SecurityPolicyURIPrefix) })
			wantPart(t, got, c.want)
		})
	}
}

func TestAServerThatListsItsEndpointsAtAPathOfTheirOwn(t *testing.T) {
	f := startFake(t, func(f *fake) {
		f.offered[0].EndpointURL += "/discovery"
		f.turnsAway = func(url, policy string) bool { return (policy == noPolicy.uri()) != (url == f.url+"/plant/discovery") }
	})
	c := f.connection()
	for _, path := range []string{"/plant", "/plant/", "/plant/discovery"} {
		c.URL = f.url + path
		wantPart(t, tryConnect(t, c), "connected")
	}
	c.Security = None
	wantPart(t, tryConnect(t, c), `does not offer security "none"`)
}

func TestAServerThatTakesOnlySecureChannelsNeedsItsCertificateAtHand(t *testing.T) {
	c := startFake(t, func(f *fake) {
		f.turnsAway = func(_, policy string) bool { return policy != ua.SecurityPolicyURIBasic256Sha256 }
	}).connection()
	wantPart(t, tryConnect(t, c), "set server_cert_file")
	c.Trust = Trust{Pinned: orPanic(x509.ParseCertificates(serverPair().Certificate[0]))}
	wantPart(t, tryConnect(t, c), "connected")
}

func TestNoLoginGoesToAServerThatHasNotProvedItself(t *testing.T) {
	pin := fmt.Sprintf("add server_fingerprint = %q", Fingerprint(serverPair().Certificate[0]))
	for name, c := range map[string]struct {
		server func(*fake)
		client func(*Connection)
		want   string
	}{
		"no trust":                            {nil, func(c *Connection) { c.Trust = Trust{} }, pin},
		"no trust, no security":               {nil, func(c *Connection) { c.Trust, c.Security = Trust{}, None }, pin},
		"another pin":                         {nil, func(c *Connection) { c.Trust.Fingerprint = Fingerprint(nil) }, "not the pinned one"},
		"another certificate for the channel": {func(f *fake) { f.channelPair = strangerPair() }, nil, "security check"},
		"another key for the channel": {
			func(f *fake) {
				f.channelPair = &KeyPair{Certificate: serverPair().Certificate, Key: strangerPair().Key}
			}, nil, "security check",
		},
		"another key for the session": {func(f *fake) { f.sessionPair = strangerPair() }, nil, "did not sign the session"},
		"a stronger policy left out": {
			func(f *fake) {
				f.confirmed = append(f.confirmed, f.offered[2], offerOf(encrypted, "Aes256_Sha256_RsaPss", ""))
			}, nil, "left out",
		},
		"no certificate": {func(f *fake) { f.offered[2].ServerCertificate = nil }, nil, "shows no certificate"},
		"a password in the clear": {
			func(f *fake) { f.offered[0] = offerOf(plain, "None", "") }, func(c *Connection) { c.Security = None }, "in the clear",
		},
		"a password that is only signed": {
			func(f *fake) { f.offered[1] = offerOf(signed, "Basic256Sha256", "None") }, func(c *Connection) { c.Security = Sign }, "in the clear",
		},
		"a password under SHA-1": {
			func(f *fake) { f.offered[0] = offerOf(plain, "None", "Basic128Rsa15") }, func(c *Connection) { c.Security = None }, "no longer safe",
		},
		"a user's signature with no security": {nil, func(c *Connection) { c.Security, c.User = None, strangerPair() }, "does not prove"},
	} {
		t.Run(name, func(t *testing.T) {
			f := startFake(t, c.server)
			connection := f.connection()
			connection.Username, connection.Password = "line-1", "hunter2"
			if c.client != nil {
				c.client(&connection)
			}
			wantPart(t, tryConnect(t, connection), c.want)
			if logins := requestsOf[*ua.ActivateSessionRequest](f); len(logins) > 0 {
				t.Error("the server got a login")
			}
		})
	}
}

func TestAFingerprintPinsACertificateThatBreaksTheRulesOfX509(t *testing.T) {
	// A machine puts its name into the certificate as it was typed.
	odd := bytes.Replace(serverPair().Certificate[0], []byte("\x13\x06Sluice"), []byte("\x13\x06PLC_01"), 2)
	if _, err := x509.ParseCertificate(odd); err == nil {
		t.Fatal("the certificate is in order")
	}
	f := startFake(t, func(f *fake) {
		f.channelPair = &KeyPair{Certificate: [][]byte{odd}, Key: serverPair().Key}
		f.sessionPair, f.offered[2].ServerCertificate = f.channelPair, slices.Concat(odd, strangerPair().Certificate[0])
	})
	c, pin := f.connection(), fmt.Sprintf("server_fingerprint = %q", Fingerprint(odd))
	wantPart(t, tryConnect(t, c), "replace the pin with "+pin)
	c.Trust = Trust{CAs: orPanic(x509.ParseCertificates(serverPair().Certificate[0]))}
	wantPart(t, tryConnect(t, c), "replace ca_file with "+pin)
	c.Trust = Trust{Fingerprint: Fingerprint(odd)}
	wantPart(t, tryConnect(t, c), "connected")
}

func TestWithNoSecurityAPasswordIsEncryptedToTheTrustedKey(t *testing.T) {
	f := startFake(t, nil)
	c := f.connection()
	c.Security, c.Username, c.Password = None, "line-1", "hunter2"
	wantPart(t, tryConnect(t, c), "connected")
	token := requestsOf[*ua.ActivateSessionRequest](f)[0].UserIdentityToken.Value.(*ua.UserNameIdentityToken)
	got, err := orPanic(uapolicy.Asymmetric(ua.SecurityPolicyURIBasic256Sha256, serverPair().Key, nil)).Decrypt(token.Password)
	if want := slices.Concat(words("", 7+32), []byte("hunter2"), fakeNonce); err != nil || !bytes.Equal(got, want) {
		t.Errorf("the server read %q, %v", got, err)
	}
}

func TestARefusalNamesItsRemedyAndLeavesNoSession(t *testing.T) {
	for want, fault := range map[string]func(ua.Request) ua.StatusCode{
		"(BadSecurityChecksFailed); have it trust the one with the thumbprint": refuse[*ua.OpenSecureChannelRequest](ua.StatusBadSecurityChecksFailed),
		"(BadCertificateUriInvalid); have it trust":                            refuse[*ua.CreateSessionRequest](ua.StatusBadCertificateURIInvalid),
		"BadTooManySessions; close one":                                        refuse[*ua.CreateSessionRequest](ua.StatusBadTooManySessions),
		"set username and password":                                            refuse[*ua.ActivateSessionRequest](ua.StatusBadIdentityTokenRejected),
	} {
		f := startFake(t, func(f *fake) { f.fault = fault })
		wantPart(t, tryConnect(t, f.connection()), want)
		logins := len(requestsOf[*ua.ActivateSessionRequest](f))
		awaitThat(t, "the session is closed", func() bool { return len(requestsOf[*ua.CloseSessionRequest](f)) == logins })
	}
}

func awaitThat(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(3 * time.Minute); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("it never held that %s", what)
		}
	}
}

func TestWhatIsNoServerIsRefusedAtOnce(t *testing.T) {
	ack := words("ACKF", 28, 0, 8192, 8192, 0, 0)
	for answer, want := range map[string]string{
		"HTTP/1.1 400 Bad Request\r\n\r\n":                "does not speak OPC UA",
		string(words("ACKF", 1<<31)):                      "not valid OPC UA",
		string(words("ACKF", 28, 0, 1, 1, 0, 0)):          "not valid OPC UA",
		string(words("ERRF", 16, 0x80830000, 1<<31-1)):    "BadTcpEndpointUrlInvalid; check the path",
		string(ack) + string(words("OPNF", 16, 0, 1<<30)): "not valid OPC UA",
	} {
		listener := orPanic(net.Listen("tcp", "127.0.0.1:0"))
		done := make(chan struct{})
		go func() {
			defer close(done)
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				_, _ = io.WriteString(conn, answer)
				_, _ = io.Copy(io.Discard, conn)
				conn.Close()
			}
		}()
		wantPart(t, tryConnect(t, Connection{URL: "opc.tcp://" + listener.Addr().String(), Security: None, Timeout: time.Minute}), want)
		listener.Close()
		<-done
	}
}

func TestAChunkThatIsChangedRepeatedOrLeftOutIsRefused(t *testing.T) {
	for name, tamper := range map[string]func([]byte) []byte{
		"changed":       func(chunk []byte) []byte { chunk[len(chunk)/2] ^= 1; return chunk },
		"repeated":      func(chunk []byte) []byte { return slices.Concat(chunk, chunk) },
		"another token": func(chunk []byte) []byte { chunk[12]++; return chunk },
		"cut short":     func(chunk []byte) []byte { binary.LittleEndian.PutUint32(chunk[4:], 32); return chunk[:32] },
	} {
		for _, security := range []string{Sign, SignAndEncrypt} {
			t.Run(name+"/"+security, func(t *testing.T) {
				c := startFake(t, func(f *fake) { f.tamper = tamper }).connection()
				c.Security = security
				wantPart(t, tryConnect(t, c), "security check")
			})
		}
	}
}

func TestReadKeepsWithinALimitThatTheServerDoesNotState(t *testing.T) {
	f := startFake(t, func(f *fake) { f.perCall = 3 })
	var nodes []*ua.NodeID
	for i := range 10 {
		nodes = append(nodes, ua.NewStringNodeID(1, fmt.Sprint(i)))
		f.with(func() { f.values[nodes[i].String()] = int32(i) })
	}
	s := orPanic(Connect(t.Context(), f.connection()))
	defer s.Close()
	var got []any
	for _, r := range orPanic(s.Read(t.Context(), nodes, ua.AttributeIDValue)) {
		got = append(got, r.Value)
	}
	wantPart(t, fmt.Sprint(got), "[0 1 2 3 4 5 6 7 8 9]")
}

func TestTheNetworksErrorsAreTheSameAtEachTry(t *testing.T) {
	timeout := &net.OpError{Op: "dial", Source: &net.TCPAddr{Port: 50123}, Err: errors.New("i/o timeout")}
	if got := explain(timeout).Error(); strings.Contains(got, "50123") || !strings.Contains(got, "cannot be reached (no answer)") {
		t.Error(got)
	}
}

func FuzzOffer(f *testing.F) {
	f.Add(orPanic(ua.Encode([]*ua.EndpointDescription{offerOf(plain, "None", "Basic256"), offerOf(encrypted, "Basic256Sha256", "")})))
	f.Add(words("", 1<<31-1))
	f.Fuzz(func(t *testing.T, message []byte) {
		c := Connection{Username: "u"}
		switch o := c.readOffer(wire.NewReader(message)); {
		case o.best == nil && c.explain(o) == nil:
			t.Error("no endpoint, and no reason")
		case o.best != nil && o.best.policy < firstSoundPolicy:
			t.Errorf("took %s", o.best.policy)
		}
	})
}
