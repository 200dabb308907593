package passwd

import (
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/sha256"
	"crypto/sha512"
	"crypto/subtle"
	"encoding/base64"
	"fmt"
	"hash"
	"strconv"
	"strings"
)

// verifierMark starts the comment that holds an account's Verifiers, so that other readers skip it.
const verifierMark = "#scram1 "

// A Digest is a hash function that SCRAM can use.
type Digest int

// The Digests.
const (
	SHA256 Digest = iota
	SHA512
)

func (d Digest) new() hash.Hash {
	if d == SHA256 {
		return sha256.New()
	}
	return sha512.New()
}

func (d Digest) sum(data []byte) []byte {
	h := d.new()
	h.Write(data)
	return h.Sum(nil)
}

func (d Digest) mac(key, text string) []byte {
	h := hmac.New(d.new, []byte(key))
	h.Write([]byte(text))
	return h.Sum(nil)
}

func (d Digest) stretch(password []byte, salt string, rounds int) []byte {
	key, err := pbkdf2.Key(d.new, string(password), []byte(salt), rounds, d.new().Size())
	if err != nil {
		panic(err) // only in FIPS-only mode, for the short salt
	}
	return key
}

// A Verifier checks a SCRAM proof (RFC 5802) of a password, and cannot make one.
type Verifier struct {
	Salt   string
	Rounds int

	digest               Digest
	storedKey, serverKey string
}

// newVerifier draws a salt of its own. With the Hash's, the Hash would be the key to it.
func newVerifier(d Digest, password []byte) Verifier {
	salt := newSalt()
	salted := string(d.stretch(password, salt, newRounds))
	return Verifier{salt, newRounds, d, string(d.sum(d.mac(salted, "Client Key"))), string(d.mac(salted, "Server Key"))}
}

// Decoy returns a Verifier that looks real, is the same for the same seed, and accepts nothing.
func Decoy(d Digest, seed string) Verifier {
	return Verifier{Salt: string(d.sum([]byte(seed))[:saltBytes]), Rounds: newRounds, digest: d}
}

// Verifier reports false if the Hash was not written with any.
func (h Hash) Verifier(d Digest) (Verifier, bool) { return h.verifiers[d], h.verifiers[d].Rounds > 0 }

// Verify checks a client's proof of an exchange, and returns the server's own.
func (v Verifier) Verify(exchange string, proof []byte) (signature []byte, ok bool) {
	key := v.digest.mac(v.storedKey, exchange)
	if len(proof) != len(key) {
		return nil, false
	}
	subtle.XORBytes(key, key, proof)
	if !hmac.Equal(v.digest.sum(key), []byte(v.storedKey)) {
		return nil, false
	}
	return v.digest.mac(v.serverKey, exchange), true
}

// verifierLine repeats the Hash's salt, so that it lapses when another tool changes the password.
func (h Hash) verifierLine(name string) string {
	if h.verifiers[SHA256].Rounds == 0 {
		return ""
	}
	line := verifierMark + name + ":" + encode(h.salt)
	for _, v := range h.verifiers {
		line += fmt.Sprintf("$%d$%s$%s$%s", v.Rounds, encode(v.Salt), encode(v.storedKey), encode(v.serverKey))
	}
	return line + "\n"
}

func splitVerifiers(line string) (name, fields string, ok bool) {
	if line, ok = strings.CutPrefix(strings.TrimSpace(line), verifierMark); ok {
		return strings.Cut(line, ":")
	}
	return "", "", false
}

// addVerifiers takes a line that is stale or damaged for the comment that it is to others.
func addVerifiers(text string, hashes map[string]Hash) {
	for line := range strings.Lines(text) {
		name, rest, ok := splitVerifiers(line)
		h, known := hashes[name]
		if fields := strings.Split(rest, "$"); ok && known && len(fields) == 9 && fields[0] == encode(h.salt) {
			h.verifiers = [...]Verifier{parseVerifier(SHA256, fields[1:5]), parseVerifier(SHA512, fields[5:])}
			hashes[name] = h
		}
	}
}

func parseVerifier(d Digest, fields []string) Verifier {
	rounds, err := strconv.Atoi(fields[0])
	if err != nil || rounds < 1 || rounds > maxRounds {
		return Verifier{}
	}
	var parts [3]string
	for i := range parts {
		part, err := base64.StdEncoding.DecodeString(fields[1+i])
		if err != nil || i > 0 && len(part) != d.new().Size() {
			return Verifier{}
		}
		parts[i] = string(part)
	}
	return Verifier{parts[0], rounds, d, parts[1], parts[2]}
}
