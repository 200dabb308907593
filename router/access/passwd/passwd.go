// Package passwd owns Mosquitto's password file, with its $6$ and $7$ hashes.
package passwd

import (
	"bytes"
	"crypto/rand"
	"crypto/sha512"
	"crypto/subtle"
	"encoding/base64"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/sluice-mq/sluice/router/access/lines"
)

const (
	// newRounds is what a small board can do for every device that reconnects after a power cut.
	newRounds = 10_000
	maxRounds = 1_000_000
	// saltBytes is the only length that Mosquitto 2.0 reads.
	saltBytes = 12
)

// A Hash stands for a password. Equal ones come from the same line.
type Hash struct {
	rounds    int // 0 for $6$, which is one SHA-512 of password and salt
	salt, sum string
	verifiers [2]Verifier // by Digest; zero unless New made the line
}

// New hashes a password with a fresh salt.
func New(password []byte) Hash {
	h := Hash{rounds: newRounds, salt: newSalt()}
	h.sum = string(h.derive(password))
	h.verifiers = [...]Verifier{newVerifier(SHA256, password), newVerifier(SHA512, password)}
	return h
}

func newSalt() string {
	salt := make([]byte, saltBytes)
	rand.Read(salt)
	return string(salt)
}

// Matches takes as long as the Hash was made to take. Like Mosquitto, it takes a password
// that a zero byte ends, as firmware sends it that counts a string's terminator or its whole buffer.
func (h Hash) Matches(password []byte) bool {
	text, _, terminated := bytes.Cut(password, []byte{0})
	return h.matchesWhole(text) || terminated && h.matchesWhole(password)
}

func (h Hash) matchesWhole(password []byte) bool {
	return subtle.ConstantTimeCompare(h.derive(password), []byte(h.sum)) == 1
}

func (h Hash) derive(password []byte) []byte {
	if h.rounds == 0 {
		sum := sha512.Sum512([]byte(string(password) + h.salt))
		return sum[:]
	}
	return SHA512.stretch(password, h.salt, h.rounds)
}

func (h Hash) text() string {
	return fmt.Sprintf("$7$%d$%s$%s", h.rounds, encode(h.salt), encode(h.sum))
}

func encode(s string) string { return base64.StdEncoding.EncodeToString([]byte(s)) }

func parseHash(text string) (h Hash, err error) {
	parts := strings.Split(text, "$")
	switch {
	case len(parts) == 5 && parts[0] == "" && parts[1] == "7":
		if h.rounds, err = strconv.Atoi(parts[2]); err != nil || h.rounds < 1 || h.rounds > maxRounds {
			return h, fmt.Errorf("the hash's rounds are not between 1 and %d", maxRounds)
		}
	case len(parts) != 4 || parts[0] != "" || parts[1] != "6":
		return h, errors.New("the password is not a $6$ or $7$ hash")
	}
	salt, saltErr := base64.StdEncoding.DecodeString(parts[len(parts)-2])
	sum, sumErr := base64.StdEncoding.DecodeString(parts[len(parts)-1])
	if saltErr != nil || sumErr != nil || len(sum) != sha512.Size {
		return h, errors.New("the hash is damaged, cut short or not Mosquitto's")
	}
	h.salt, h.sum = string(salt), string(sum)
	return h, nil
}

// Parse returns the accounts in a file's text, and checks each line's characters with check. Its
// error starts with the line's number, and shows nothing of the line, which may hold a password.
func Parse(text string, check func(line string) error) (map[string]Hash, error) {
	text = lines.Clean(text)
	hashes, number := map[string]Hash{}, 0
	for line := range strings.Lines(text) {
		number++
		if err := check(line); err != nil {
			return nil, fmt.Errorf("line %d: %w", number, err)
		}
		name, hash, isEntry := split(line)
		if !isEntry {
			continue
		}
		h, err := parseHash(hash)
		if _, twice := hashes[name]; twice {
			return nil, fmt.Errorf("line %d: an earlier line has the same account; remove one of them", number)
		} else if name == "" || hash == "" {
			return nil, fmt.Errorf("line %d: expected NAME:HASH; remove the line, and add accounts with sluice passwd", number)
		} else if err != nil {
			return nil, fmt.Errorf("line %d: %w; set the password again with sluice passwd", number, err)
		}
		hashes[name] = h
	}
	addVerifiers(text, hashes)
	return hashes, nil
}

func split(line string) (name, hash string, isEntry bool) {
	line = strings.TrimSpace(line)
	name, hash, _ = strings.Cut(line, ":")
	return strings.TrimSpace(name), strings.TrimSpace(hash), line != "" && line[0] != '#'
}

// CheckName reports why a file cannot hold an account of this name.
func CheckName(name string) error {
	if name == "" || name[0] == '#' || name != strings.TrimSpace(name) || !utf8.ValidString(name) ||
		strings.ContainsFunc(name, func(r rune) bool { return r == ':' || unicode.IsControl(r) }) {
		return errors.New("an account's name cannot be empty, start with #, hold a colon or a control character, or have a space at either end")
	}
	return nil
}

// Edit returns the text with an account's lines replaced or added, or removed if
// h is nil, and says whether it had one. Other lines keep their text.
func Edit(text, name string, h *Hash) (edited string, found bool) {
	var out strings.Builder
	entry := ""
	if h != nil {
		entry = name + ":" + h.text() + "\n" + h.verifierLine(name)
	}
	for line := range strings.Lines(lines.Clean(text)) {
		if other, _, isEntry := split(line); isEntry && other == name {
			out.WriteString(entry)
			entry, found = "", true
		} else if other, _, ok := splitVerifiers(line); !ok || other != name {
			out.WriteString(strings.TrimSuffix(line, "\n") + "\n")
		}
	}
	return out.String() + entry, found
}
