package envelope

import (
	"cmp"
	"crypto/aes"
	"crypto/cipher"
	"crypto/ed25519"
	"crypto/hpke"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-mq/sluice/client/envelope/internal/wire"
)

const (
	version      = 1
	bodyKeyBytes = 32
)

// A body key encrypts one body, so the nonce need not vary.
var bodyNonce [12]byte

func bodyCipher(key []byte) (cipher.AEAD, error) {
	if len(key) != bodyKeyBytes {
		return nil, aes.KeySizeError(len(key))
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCM(block)
}

// wrapInfo ties the body key to the header, which names the sender. So nobody can
// pass off another's envelope as their own by signing it again.
func wrapInfo(header []byte) []byte {
	sum := sha256.Sum256(header)
	return append([]byte("sluice envelope 1 key"), sum[:]...)
}

func toSign(content []byte) []byte { return append([]byte("sluice envelope 1 signature"), content...) }

// Seal encrypts a Message for its Receivers, and signs it.
func (e *Endpoint) Seal(m Message) ([]byte, error) {
	from, own := &m.Sender, e.address
	*from = Address{
		cmp.Or(from.System, own.System), cmp.Or(from.Application, own.Application),
		cmp.Or(from.Domain, own.Domain), cmp.Or(from.Module, own.Module), cmp.Or(from.Function, own.Function),
	}
	if from.owner() != own.owner() {
		return nil, fmt.Errorf("cannot seal as %q with the keys of %s", from.owner(), own.owner())
	}
	m.ID = cmp.Or(m.ID, rand.Text())
	if err := m.check(); err != nil {
		return nil, fmt.Errorf("cannot seal the message: %w", err)
	}
	keys := e.keys.Load()
	content, err := keys.encrypt(&m, e.stamp())
	if err != nil {
		return nil, err
	}
	return keys.sign(content)
}

// stamp only rises, as receivers tell by it what is too old to remember. But it
// follows a clock that is set far back, or they would refuse all that came after as dated ahead.
func (e *Endpoint) stamp() int64 {
	for {
		last, now := e.lastSealed.Load(), time.Now().UnixMicro()
		if last-now < defaultMaxAhead.Microseconds() {
			now = max(now, last+1)
		}
		if e.lastSealed.CompareAndSwap(last, now) {
			return now
		}
	}
}

func (r *keyring) encrypt(m *Message, stamp int64) (_ *wire.Content, err error) {
	header := &wire.Header{Id: m.ID, Type: m.Type, Time: stamp, Sender: m.Sender.wire()}
	for _, to := range m.Receivers {
		header.Receivers = append(header.Receivers, to.wire())
	}
	content := &wire.Content{}
	if content.Header, err = proto.Marshal(header); err != nil {
		return nil, err
	}
	bodyKey, info, served := make([]byte, bodyKeyBytes), wrapInfo(content.Header), map[Address]bool{}
	rand.Read(bodyKey)
	for _, to := range m.Receivers {
		if to = to.owner(); served[to] {
			continue
		}
		served[to] = true
		if len(r.public[to]) == 0 {
			return nil, fmt.Errorf("%w: cannot seal for %s without its .pub file", ErrNoKey, to)
		}
		for _, k := range r.public[to] {
			wrapped, err := hpke.Seal(k.encrypt, hpke.HKDFSHA256(), hpke.AES256GCM(), info, bodyKey)
			if err != nil {
				return nil, fmt.Errorf("the key %v: %w", k, err)
			}
			content.Keys = append(content.Keys, &wire.WrappedKey{KeyId: k.id[:], Wrapped: wrapped})
		}
	}
	gcm, err := bodyCipher(bodyKey)
	if err != nil {
		return nil, err
	}
	content.Body = gcm.Seal(nil, bodyNonce[:], m.Body, content.Header)
	return content, nil
}

func (r *keyring) sign(content *wire.Content) (_ []byte, err error) {
	envelope := &wire.Envelope{Version: version}
	if envelope.Content, err = proto.Marshal(content); err != nil {
		return nil, err
	}
	signed := toSign(envelope.Content)
	for _, k := range r.own {
		envelope.Signatures = append(envelope.Signatures, &wire.Signature{KeyId: k.id[:], Signature: ed25519.Sign(k.secret.sign, signed)})
	}
	return proto.Marshal(envelope)
}
