package channel

import (
	"bytes"
	"errors"
	"math"
	"testing"
	"time"

	"github.com/gopcua/opcua/id"
	"github.com/gopcua/opcua/ua"
	"github.com/gopcua/opcua/uapolicy"
)

// sealsOf gives the two ends of one token.
func sealsOf(encrypt bool) (ours, theirs Seal) {
	a, b := bytes.Repeat([]byte{1}, 32), bytes.Repeat([]byte{2}, 32)
	ours.Keys, _ = uapolicy.Symmetric(ua.SecurityPolicyURIBasic256Sha256, a, b)
	theirs.Keys, _ = uapolicy.Symmetric(ua.SecurityPolicyURIBasic256Sha256, b, a)
	ours.Encrypt, theirs.Encrypt = encrypt, encrypt
	return ours, theirs
}

func chunkOf(seal Seal, kind string, sequence uint32, body []byte) []byte {
	chunk, _ := seal.Close(append(appendUint32([]byte(kind), 0, 0, 0, sequence, 1), body...), symmetricHeaderBytes)
	return chunk
}

func TestABodyOfAnyLengthComesThroughItsSeal(t *testing.T) {
	for _, encrypt := range []bool{false, true} {
		ours, theirs := sealsOf(encrypt)
		for n := range 40 {
			body := bytes.Repeat([]byte("x"), n)
			chunk := chunkOf(theirs, "MSGF", 1, body)
			if len(chunk) > n+overheadBytes || n > 8 && bytes.Contains(chunk, body) == encrypt {
				t.Errorf("%d bytes became %x", n, chunk)
			}
			if got, err := ours.Open(chunk, symmetricHeaderBytes); err != nil || !bytes.Equal(got[sequenceBytes:], body) {
				t.Errorf("%d bytes came as %x, %v", n, got, err)
			}
		}
	}
}

func TestSequenceNumbersFollowEachOtherOrWrap(t *testing.T) {
	ours, theirs := sealsOf(true)
	for pair, want := range map[[2]uint32]error{
		{7, 8}: nil, {math.MaxUint32 - 1000, 1}: nil, {math.MaxUint32, 0}: nil, {7, 7}: ErrInsecure, {7, 9}: ErrInsecure, {5000, 1}: ErrInsecure,
	} {
		c := &Channel{tokens: []token{{seal: ours}}, lastReceived: pair[0], hasReceived: true}
		if _, _, err := c.takeChunk(chunkOf(theirs, "MSGF", pair[1], nil)); !errors.Is(err, want) {
			t.Errorf("%v gave %v", pair, err)
		}
	}
}

func TestEndlessChunksAreRefused(t *testing.T) {
	for _, size := range []int{0, 60_000} {
		c := &Channel{}
		var err error
		for i := 0; err == nil && i <= maxChunks; i++ {
			_, _, err = c.takeChunk(chunkOf(Seal{}, "MSGC", 0, make([]byte, size)))
		}
		if !errors.Is(err, ErrTooLarge) || len(c.partial.Body) > MaxMessageBytes {
			t.Errorf("chunks of %d bytes gave %v", size, err)
		}
	}
}

func TestAPauseOfTheGatewayIsNotTheServersSilence(t *testing.T) {
	tries := 0
	err := within(time.Nanosecond, func(time.Time) error {
		tries++
		if tries == 1 {
			return errNotYet // and the whole timeout has passed
		}
		return nil
	})
	if err != nil {
		t.Error(err)
	}
}

func FuzzChunks(f *testing.F) {
	response := append([]byte{1, 0, 0xc1, 1}, make([]byte, 52)...)
	opened := append(appendUint32([]byte("OPNF"), 0, 0, 0, 0, 0, 1, 0), response...)
	f.Add(opened, chunkOf(Seal{}, "MSGF", 2, response))
	f.Add(chunkOf(Seal{}, "MSGC", 1, response), chunkOf(Seal{}, "MSGA", 2, []byte{0, 0, 0xb9, 0x80}))
	f.Fuzz(func(t *testing.T, first, second []byte) {
		ours, _ := sealsOf(true)
		plain, secure := &Channel{requested: &tokenRequest{}}, &Channel{asymmetric: ours, tokens: []token{{seal: ours}}}
		for _, chunk := range [][]byte{first, second} {
			if len(chunk) < headerBytes {
				return
			}
			if m, whole, _ := plain.takeChunk(bytes.Clone(chunk)); whole {
				_, _ = m.Open(id.ReadResponse_Encoding_DefaultBinary)
			}
			if _, _, err := secure.takeChunk(bytes.Clone(chunk)); err == nil {
				t.Error("a chunk passed without a signature")
			}
		}
	})
}
