package mosquittodb

import (
	"encoding/binary"
	"errors"
	"hash/maphash"
	"os"
)

const (
	slotBytes = 16
	// maxIndexInMemory is enough for about 40,000 messages.
	maxIndexInMemory = 2 << 20
	// referred is set in a message's offset once a delivery or the retained list has named it.
	referred = 1 << 62
)

func messageKey(id uint64) string { return string(binary.BigEndian.AppendUint64([]byte{'m'}, id)) }
func clientKey(id string) string  { return "c" + id }
func topicKey(name string) string { return "t" + name }

// An index is a hash table of fixed size, from keys to offsets, which are never 0. A slot has
// 8 bytes of a key's hash and then the offset. It is in memory or else in a file.
type index struct {
	seed   maphash.Seed
	slots  uint64
	memory []byte
	file   *os.File
}

func newIndex(keys int64, scratch string) (_ *index, err error) {
	slots := keys + keys/2 + 1
	x := &index{seed: maphash.MakeSeed(), slots: uint64(slots)}
	if slots*slotBytes <= maxIndexInMemory {
		x.memory = make([]byte, slots*slotBytes)
		return x, nil
	}
	if x.file, err = os.CreateTemp(scratch, "mosquitto-index-*~"); err != nil {
		return nil, err
	}
	return x, errors.Join(os.Remove(x.file.Name()), x.file.Truncate(slots*slotBytes))
}

func (x *index) close() error {
	if x == nil || x.file == nil {
		return nil
	}
	return x.file.Close()
}

// find returns the place of a key's slot, or else of the free one that it would take.
func (x *index) find(hash uint64) (place, offset int64, err error) {
	var slot [slotBytes]byte
	for i := hash % x.slots; ; i = (i + 1) % x.slots {
		place = int64(i) * slotBytes
		if x.file == nil {
			copy(slot[:], x.memory[place:])
		} else if _, err := x.file.ReadAt(slot[:], place); err != nil {
			return 0, 0, err
		}
		offset = int64(binary.LittleEndian.Uint64(slot[8:]))
		if offset == 0 || binary.LittleEndian.Uint64(slot[:]) == hash {
			return place, offset, nil
		}
	}
}

// get returns 0 for a key that is not there.
func (x *index) get(key string) (int64, error) {
	_, offset, err := x.find(maphash.String(x.seed, key))
	return offset, err
}

// swap sets a key's offset, and returns the one that it had.
func (x *index) swap(key string, offset int64) (int64, error) {
	hash := maphash.String(x.seed, key)
	place, old, err := x.find(hash)
	if err != nil {
		return 0, err
	}
	var slot [slotBytes]byte
	binary.LittleEndian.PutUint64(slot[:], hash)
	binary.LittleEndian.PutUint64(slot[8:], uint64(offset))
	if x.file == nil {
		copy(x.memory[place:], slot[:])
		return old, nil
	}
	_, err = x.file.WriteAt(slot[:], place)
	return old, err
}
