package transaction

import (
	"encoding/binary"
	"time"

	"github.com/sluice-mq/sluice/router/storage"
)

// Overdue counts a namespace's undecided transactions that a shorter Timeout would roll back,
// and the earlier one would not. The Set need not be open.
func Overdue(st *storage.Storage, namespace string, timeout, was time.Duration) (count uint64, err error) {
	s := &Set{options: Options{Namespace: namespace}}
	open, err := st.Control.Scan(s.key(openKeys))
	for _, value := range open {
		if len(value) < 2*wordBytes {
			continue
		}
		age := st.Clock.Now() - int64(binary.LittleEndian.Uint64(value[wordBytes:]))
		if age >= timeout.Microseconds() && age < was.Microseconds() {
			count++
		}
	}
	return count, err
}
