package opcua

import (
	"crypto/x509"
	"encoding/binary"
	"errors"
	"slices"

	"github.com/gopcua/opcua/ua"

	"github.com/sluice-mq/sluice/adapters/opcua/internal/channel"
)

func (c *Connection) loginType() ua.UserTokenType {
	switch {
	case c.User != nil:
		return ua.UserTokenTypeCertificate
	case c.Username != "":
		return ua.UserTokenTypeUserName
	}
	return ua.UserTokenTypeAnonymous
}

// login adds the user's identity to a request. The server is nil only for an anonymous one.
func (c *Connection) login(request *ua.ActivateSessionRequest, e *endpoint, server *x509.Certificate, nonce []byte) (err error) {
	request.UserTokenSignature = &ua.SignatureData{}
	switch c.loginType() {
	case ua.UserTokenTypeCertificate:
		request.UserIdentityToken = ua.NewExtensionObject(&ua.X509IdentityToken{PolicyID: e.loginID, CertificateData: c.User.Certificate[0]})
		request.UserTokenSignature, err = proveKey(c.User, e.loginPolicy, server, nonce)
	case ua.UserTokenTypeUserName:
		token := &ua.UserNameIdentityToken{PolicyID: e.loginID, UserName: c.Username, Password: []byte(c.Password)}
		if e.loginPolicy != noPolicy {
			err = encryptPassword(token, e.loginPolicy, server, nonce)
		}
		request.UserIdentityToken = ua.NewExtensionObject(token)
	default:
		request.UserIdentityToken = ua.NewExtensionObject(&ua.AnonymousIdentityToken{PolicyID: e.loginID})
	}
	return err
}

// proveKey signs the server's certificate and nonce.
func proveKey(pair *KeyPair, p policy, server *x509.Certificate, nonce []byte) (*ua.SignatureData, error) {
	keys, err := channel.Asymmetric(p.uri(), pair.Key, server)
	if err != nil {
		return nil, err
	}
	signature, err := keys.Signature(slices.Concat(server.Raw, nonce))
	return &ua.SignatureData{Algorithm: keys.SignatureURI(), Signature: signature}, err
}

// encryptPassword leaves it readable only with the trusted certificate's key, and good only for this session.
func encryptPassword(token *ua.UserNameIdentityToken, p policy, server *x509.Certificate, nonce []byte) error {
	if len(nonce) < minNonceBytes {
		return errors.New(`the server gives no nonce, so whoever saw the login could repeat it; use security = "sign_and_encrypt"`)
	}
	keys, err := channel.Asymmetric(p.uri(), nil, server)
	if err != nil {
		return err
	}
	length := binary.LittleEndian.AppendUint32(nil, uint32(len(token.Password)+len(nonce)))
	token.EncryptionAlgorithm = keys.EncryptionURI()
	token.Password, err = keys.Encrypt(slices.Concat(length, token.Password, nonce))
	return err
}
