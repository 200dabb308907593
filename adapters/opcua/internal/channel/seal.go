package channel

import (
	"encoding/binary"
	"slices"

	"github.com/gopcua/opcua/uapolicy"
)

// A Seal signs and encrypts chunks with one set of keys. Without Keys, it does neither.
type Seal struct {
	Keys    *uapolicy.EncryptionAlgorithm
	Encrypt bool
}

// paddingSizeBytes is how many bytes tell the padding's size, by the size of the key that encrypts.
func paddingSizeBytes(keyBytes int) int {
	if keyBytes > 2048/8 {
		return 2
	}
	return 1
}

// Close completes a chunk, whose first bytes stay in the clear. It fills in the size.
func (s Seal) Close(chunk []byte, inClear int) ([]byte, error) {
	if s.Keys == nil {
		binary.LittleEndian.PutUint32(chunk[4:], uint32(len(chunk)))
		return chunk, nil
	}
	size := len(chunk) + s.Keys.SignatureLength()
	if s.Encrypt {
		block, sizeBytes := s.Keys.PlaintextBlockSize(), paddingSizeBytes(s.Keys.RemoteSignatureLength())
		blocks := (size - inClear + sizeBytes + block - 1) / block
		padding := blocks*block - (size - inClear + sizeBytes)
		for range 1 + padding {
			chunk = append(chunk, byte(padding))
		}
		if sizeBytes == 2 {
			chunk = append(chunk, byte(padding>>8))
		}
		size = inClear + blocks*s.Keys.BlockSize()
	}
	binary.LittleEndian.PutUint32(chunk[4:], uint32(size))
	signature, err := s.Keys.Signature(chunk)
	chunk = append(chunk, signature...)
	if err != nil || !s.Encrypt {
		return chunk, err
	}
	secret, err := s.Keys.Encrypt(chunk[inClear:])
	return slices.Concat(chunk[:inClear], secret), err
}

// Open checks a chunk, which it overwrites, and returns what follows the part in the clear.
// All faults give the same error, which tells an attacker nothing about the padding.
func (s Seal) Open(chunk []byte, inClear int) ([]byte, error) {
	if s.Keys == nil {
		return chunk[inClear:], nil
	}
	if s.Encrypt {
		plain, err := s.Keys.Decrypt(chunk[inClear:])
		if err != nil {
			return nil, ErrInsecure
		}
		chunk = append(chunk[:inClear], plain...)
	}
	end := len(chunk) - s.Keys.RemoteSignatureLength()
	if end < inClear+sequenceBytes || s.Keys.VerifySignature(chunk[:end], chunk[end:]) != nil {
		return nil, ErrInsecure
	}
	if s.Encrypt {
		padding, sizeBytes := int(chunk[end-1]), paddingSizeBytes(s.Keys.SignatureLength())
		if sizeBytes == 2 {
			padding = padding<<8 | int(chunk[end-2])
		}
		end -= padding + sizeBytes
	}
	if end < inClear {
		return nil, ErrInsecure
	}
	return chunk[inClear:end], nil
}
