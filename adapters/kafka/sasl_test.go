package kafka

import (
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func (r *rig) beginSCRAM(token string) (*peer, *kmsg.SASLAuthenticateResponse) {
	p := r.dial()
	ask[*kmsg.SASLHandshakeResponse](p, &kmsg.SASLHandshakeRequest{Mechanism: scram256})
	return p, ask[*kmsg.SASLAuthenticateResponse](p, &kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte(token)})
}

func TestSCRAMTakesTheNonceThatOldLibrdkafkaRepeats(t *testing.T) {
	r := start(t)
	r.guard("", "a")
	mac := func(key []byte, text string) []byte {
		h := hmac.New(sha256.New, key)
		h.Write([]byte(text))
		return h.Sum(nil)
	}
	for _, c := range []struct {
		before, after string
		want          error
	}{{"", "", nil}, {"mine", "", nil}, {"", "x", kerr.SaslAuthenticationFailed}} {
		p, first := r.beginSCRAM("n,,n=a,r=mine")
		fields := strings.Split(string(first.SASLAuthBytes), ",")
		salt, _ := base64.StdEncoding.DecodeString(fields[1][2:])
		rounds, _ := strconv.Atoi(fields[2][2:])
		salted, err := pbkdf2.Key(sha256.New, "secret", salt, rounds, sha256.Size)
		must(t, err)
		final, key := "c=biws,r="+c.before+fields[0][2:]+c.after, mac(salted, "Client Key")
		stored := sha256.Sum256(key)
		subtle.XORBytes(key, key, mac(stored[:], "n=a,r=mine,"+string(first.SASLAuthBytes)+","+final))
		final += ",p=" + base64.StdEncoding.EncodeToString(key)
		wantCode(t, final, ask[*kmsg.SASLAuthenticateResponse](p, &kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte(final)}).ErrorCode, c.want)
	}
}

func TestSCRAMsFirstAnswerDoesNotShowWhoHasAnAccount(t *testing.T) {
	r := start(t)
	r.guard("", "a")
	saltAndRounds := func(name string) string {
		_, first := r.beginSCRAM("n,a=" + name + ",n=" + name + ",r=mine")
		wantCode(t, name, first.ErrorCode, nil)
		_, rest, _ := strings.Cut(string(first.SASLAuthBytes), ",")
		return rest
	}
	equal(t, "a stranger's second answer", saltAndRounds("nobody"), saltAndRounds("nobody"))
	equal(t, "its length", len(saltAndRounds("nobody")), len(saltAndRounds("a")))
	for _, token := range []string{"", "n,,n=a", "n,a=other,n=a,r=mine", "p=tls-unique,,n=a,r=mine"} {
		_, first := r.beginSCRAM(token)
		wantCode(t, token, first.ErrorCode, kerr.SaslAuthenticationFailed)
	}
}
