package transaction

import (
	"encoding/binary"
	"errors"
	"strconv"
	"strings"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/uvarint"
)

// The stored forms. docs/storage-format.md has the diagrams.

const (
	openKeys    = "open/"
	outcomeKeys = "outcome/"
	wordBytes   = 8
)

var errDamaged = errors.New("the transaction's messages are damaged")

func (s *Set) key(rest string) string { return "transaction/" + s.options.Namespace + "/" + rest }

func (s *Set) openKey(n name) string { return s.key(openKeys + n.encode()) }

func (s *Set) outcomeKey(serial uint64) string {
	return s.key(outcomeKeys + strconv.FormatUint(serial%remembered, 10))
}

// encode puts the account last, since only it may hold a slash.
func (n name) encode() string { return n.producer + "/" + n.id + "/" + n.account }

func decodeName(text string) (n name) {
	n.producer, text, _ = strings.Cut(text, "/")
	n.id, n.account, _ = strings.Cut(text, "/")
	return n
}

func (t *transaction) encode() []byte {
	return binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(nil, t.body), uint64(t.prepared))
}

func (o outcome) encode() []byte {
	return append(append(binary.LittleEndian.AppendUint64(nil, o.serial), byte(o.state)), o.name.encode()...)
}

func encodeBody(body uint64, messages []*router.Message) []byte {
	b, head := binary.LittleEndian.AppendUint64(nil, body), []byte(nil)
	for _, m := range messages {
		head = m.AppendHead(head[:0])
		b = append(append(binary.AppendUvarint(b, uint64(len(head)+len(m.Payload))), head...), m.Payload...)
	}
	return b
}

func bodyOf(record []byte) (body uint64, ok bool) {
	if len(record) < wordBytes {
		return 0, false
	}
	return binary.LittleEndian.Uint64(record), true
}

func countMessages(record []byte) (messages int) {
	for in := (uvarint.Reader{Rest: record[wordBytes:]}); len(in.Rest) > 0; in.Sized() {
		messages++
	}
	return messages
}

func decodeBody(record []byte) (messages []*router.Message, err error) {
	in := uvarint.Reader{Rest: record[wordBytes:]}
	for len(in.Rest) > 0 {
		m := new(router.Message)
		if m.Decode(in.Sized()) != nil { // also if it is cut short, and so empty
			return nil, errDamaged
		}
		messages = append(messages, m)
	}
	return messages, nil
}

func (s *Set) restore() error {
	facts, err := s.storage.Control.Scan(s.key(""))
	if err != nil {
		return err
	}
	wanted := map[uint64]*transaction{}
	for key, value := range facts {
		if len(value) <= wordBytes {
			continue
		}
		first, rest := binary.LittleEndian.Uint64(value), value[wordBytes:]
		if text, open := strings.CutPrefix(key, openKeys); open && len(rest) >= wordBytes {
			wanted[first] = &transaction{body: first, prepared: int64(binary.LittleEndian.Uint64(rest))}
			s.open[decodeName(text)] = wanted[first]
		} else if state := State(rest[0]); strings.HasPrefix(key, outcomeKeys) && state > Open && state <= Damaged {
			s.outcomes.add(outcome{decodeName(string(rest[1:])), first, state})
		}
	}
	if len(facts) == 0 {
		return nil
	}
	return s.bodies.restore(wanted)
}
