package changeover

import (
	"encoding/binary"
	"hash/crc32"

	"github.com/sluice-mq/sluice/daemon/changeover/mosquittodb"
)

// A later import knows what is new by Mosquitto's numbers for its messages. Those begin again if its
// database is deleted, so each import leaves a Bloom filter of its messages, under seenKey in the control Shard.
const (
	seenKey        = "mosquitto-import-seen"
	seenBytes      = 8 << 10
	maxHashedBytes = 64 << 10
)

// eachPrint visits a hash of each message up to a number.
func eachPrint(db *mosquittodb.DB, last uint64, visit func(uint32)) error {
	var payload []byte
	return db.Messages(func(m *mosquittodb.Message) (err error) {
		if m.ID > last || isFigure(m) {
			return nil
		}
		sum := crc32.Checksum(binary.LittleEndian.AppendUint64([]byte(m.Topic), m.ID), castagnoli)
		if m.Bytes <= maxHashedBytes {
			payload, err = db.Payload(m, payload)
			sum = crc32.Update(sum, castagnoli, payload)
		}
		visit(sum)
		return err
	})
}

func seenIn(db *mosquittodb.DB) ([]byte, error) {
	seen := make([]byte, seenBytes)
	return seen, eachPrint(db, db.LastID, func(sum uint32) {
		for _, bit := range [...]uint16{uint16(sum), uint16(sum >> 16)} {
			seen[bit/8] |= 1 << (bit % 8)
		}
	})
}

// isRenumbered reports whether a message with a number up to last is one that the earlier import never saw.
func isRenumbered(db *mosquittodb.DB, last uint64, seen []byte) (is bool, err error) {
	if db.LastID < last || len(seen) != seenBytes {
		return true, nil
	}
	err = eachPrint(db, last, func(sum uint32) {
		for _, bit := range [...]uint16{uint16(sum), uint16(sum >> 16)} {
			is = is || seen[bit/8]&(1<<(bit%8)) == 0
		}
	})
	return is, err
}
