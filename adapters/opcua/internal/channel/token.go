package channel

import (
	"bytes"
	"crypto/rand"
	"crypto/sha1"
	"slices"
	"time"

	"github.com/gopcua/opcua/id"
	"github.com/gopcua/opcua/ua"
	"github.com/gopcua/opcua/uapolicy"

	"github.com/sluice-mq/sluice/adapters/opcua/internal/wire"
)

const (
	// lifetime is what is asked for a token. The server may grant less.
	lifetime = time.Hour
	// soonestRenewal keeps a server from having the gateway do nothing but RSA.
	soonestRenewal = 100 * time.Millisecond
	// maxTokens are kept for a server that has had no request under the newer ones.
	maxTokens = 32
)

// A token is the keys of one part of a Channel's life.
type token struct {
	id   uint32
	seal Seal
}

// A tokenRequest awaits its answer.
type tokenRequest struct {
	id    uint32
	nonce []byte
	sent  time.Time
}

// requestToken opens the Channel, or renews it.
func (c *Channel) requestToken() error {
	request := &ua.OpenSecureChannelRequest{SecurityMode: c.options.Mode, RequestedLifetime: uint32(lifetime.Milliseconds()), ClientNonce: []byte{}}
	if len(c.tokens) > 0 {
		request.RequestType = ua.SecurityTokenRequestTypeRenew
	}
	var certificate, thumbprint []byte
	if keys := c.asymmetric.Keys; keys != nil {
		request.ClientNonce = make([]byte, keys.NonceLength())
		_, _ = rand.Read(request.ClientNonce) // it never fails
		sum := sha1.Sum(c.options.Server.Raw)
		certificate, thumbprint = c.options.Certificate, sum[:]
	}
	body, err := c.encode(request, c.options.Timeout)
	if err != nil {
		return err
	}
	c.requested = &tokenRequest{c.lastRequest, request.ClientNonce, time.Now()}
	header := appendUint32([]byte("OPNF"), 0, c.id)
	header = appendBytes(appendBytes(appendBytes(header, []byte(c.options.Policy)), certificate), thumbprint)
	return c.writeChunk(c.asymmetric, header, body)
}

// takeToken reads the answer. Its header names a policy and a certificate, but only those of the Options count.
func (c *Channel) takeToken(chunk []byte) error {
	r := wire.NewReader(chunk[headerBytes:])
	r.Uint32() // the Channel's id, which the body has too
	policy, certificates := r.Text(), r.Bytes()
	r.Bytes() // the thumbprint of our own
	if r.Err() != nil || c.requested == nil || chunk[3] != 'F' {
		return wire.ErrMalformed
	}
	if c.asymmetric.Keys != nil && (policy != c.options.Policy || !bytes.HasPrefix(certificates, c.options.Server.Raw)) {
		return ErrInsecure
	}
	request, body, err := c.openChunk(c.asymmetric, chunk, len(chunk)-len(r.Rest()))
	if err != nil {
		return err
	}
	r, err = Message{Body: body}.Open(id.OpenSecureChannelResponse_Encoding_DefaultBinary)
	if err != nil {
		return err
	}
	r.Uint32() // the version
	c.id = r.Uint32()
	fresh := token{id: r.Uint32()}
	r.Timestamp() // by the server's clock, which need not agree with ours
	granted, nonce := min(time.Duration(r.Uint32())*time.Millisecond, lifetime), r.Bytes()
	if r.Err() != nil || request != c.requested.id {
		return wire.ErrMalformed
	}
	if c.asymmetric.Keys != nil {
		if len(nonce) < len(c.requested.nonce) {
			return ErrInsecure
		}
		fresh.seal.Encrypt = c.options.Mode == ua.MessageSecurityModeSignAndEncrypt
		if fresh.seal.Keys, err = uapolicy.Symmetric(c.options.Policy, c.requested.nonce, nonce); err != nil {
			return err
		}
	}
	if granted == 0 {
		granted = lifetime
	}
	if len(c.tokens) == maxTokens {
		c.tokens = slices.Delete(c.tokens, 0, 1)
	}
	c.tokens = append(c.tokens, fresh)
	c.renewAt, c.requested = c.requested.sent.Add(max(granted*3/4, soonestRenewal)), nil
	return nil
}

// sealOf finds a token that the server uses. It goes on with an old one until it has seen the new one in a request.
func (c *Channel) sealOf(tokenID uint32) (seal Seal, ok bool) {
	for i, t := range slices.Backward(c.tokens) {
		if t.id == tokenID {
			c.tokens = c.tokens[max(i-1, 0):] // an answer that was sealed earlier may still follow
			return t.seal, true
		}
	}
	return Seal{}, false
}
