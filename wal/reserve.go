package wal

// UseReserve gives up the reserve now if the disk is full, for a write that cannot wait for the Store to notice.
func (v *Volume) UseReserve() {
	if v.measure() < ampleBytes {
		v.maintainReserve()
	}
}
