package block

import "encoding/binary"

// Records are compressed as columns, since lengths and times would break up the matches in their data:
//
//	| lengths | steps of time | places of stamps | changes of skew | data, less the stamps |
//
// A stamp is a varint of 8 bytes near the start of a record, as a Message's time of arrival is. Its
// low bytes look random, but its skew from the record's own time hardly changes.
const (
	lengths = iota
	steps
	places
	skews
	numberColumns

	stampBytes = 8
	// stampWithin leaves room for what a Destination puts before the Message.
	stampWithin = 48
	// maxGrowth is the most by which a record is longer in columns.
	maxGrowth = 2
)

// findStamp gives one more than the place of the first stamp, or 0.
func findStamp(data []byte) (place int, stamp uint64) {
	continued := 0
	for i, b := range data[:min(len(data), stampWithin)] {
		if b >= 0x80 {
			continued++
		} else if continued < stampBytes-1 {
			continued = 0
		} else {
			stamp, _ = binary.Uvarint(data[i+1-stampBytes:])
			return i + 2 - stampBytes, stamp
		}
	}
	return 0, 0
}

func appendStamp(b []byte, stamp uint64) []byte {
	for range stampBytes - 1 {
		b, stamp = append(b, byte(stamp)|0x80), stamp>>7
	}
	return append(b, byte(stamp)&0x7f)
}

// columns is the room in which to take records apart.
type columns struct {
	numbers [numberColumns][]byte
	data    []byte
}

// split returns all the numbers, and the data. They are valid until the next call.
func (c *columns) split(records Records) (numbers, data []byte) {
	for i := range c.numbers {
		c.numbers[i] = c.numbers[i][:0]
	}
	c.data = c.data[:0]
	var lastTime, lastSkew int64
	for time, data := range records.All() {
		place, stamp := findStamp(data)
		skew := lastSkew
		if place > 0 {
			skew = skewOf(stamp, time)
			c.data = append(append(c.data, data[:place-1]...), data[place-1+stampBytes:]...)
		} else {
			c.data = append(c.data, data...)
		}
		c.numbers[lengths] = binary.AppendUvarint(c.numbers[lengths], uint64(len(data)))
		c.numbers[steps] = binary.AppendUvarint(c.numbers[steps], uint64(time-lastTime))
		c.numbers[places] = append(c.numbers[places], byte(place))
		c.numbers[skews] = binary.AppendVarint(c.numbers[skews], skew-lastSkew)
		lastTime, lastSkew = time, skew
	}
	for _, column := range c.numbers[1:] {
		c.numbers[0] = append(c.numbers[0], column...)
	}
	return c.numbers[0], c.data
}

// The varint of a positive number is twice that. Only a stamp's 56 bits count, so that a skew is never longer.
func skewOf(stamp uint64, time int64) int64 { return (int64(stamp) - 2*time) << 8 >> 8 }

// join appends the records that split took apart, and reports whether all is well-formed.
func join(records Records, split []byte, count int) (Records, bool) {
	var numbers [numberColumns][]byte
	data := split
	for i := range numbers {
		numbers[i] = data
		for range count {
			_, n := binary.Uvarint(data)
			if n <= 0 {
				return nil, false
			}
			data = data[n:]
		}
	}
	next := func(column int) uint64 {
		number, n := binary.Uvarint(numbers[column])
		numbers[column] = numbers[column][n:]
		return number
	}
	var time, skew int64
	for range count {
		length, step, place, change := next(lengths), next(steps), next(places), next(skews)
		time, skew = time+int64(step), skew+(int64(change>>1)^-int64(change&1))
		stored := length
		if place > 0 {
			stored -= stampBytes
		}
		if length > MaxBytes || stored > uint64(len(data)) || place > stored+1 {
			return nil, false
		}
		records = binary.AppendUvarint(binary.AppendUvarint(records, length), step)
		rest := data[:stored]
		if place > 0 {
			records, rest = appendStamp(append(records, rest[:place-1]...), uint64(skew+2*time)), rest[place-1:]
		}
		records, data = append(records, rest...), data[stored:]
	}
	return records, len(data) == 0 && len(records) <= MaxBytes
}
