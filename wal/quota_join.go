package wal

// Join puts one more Log under the Quota, for records that are moved out of its other Logs.
func (q *Quota) Join(l *Log) {
	if l.quota.Load() != q {
		l.leaveQuota()
		l.quota.Store(q)
		l.account()
	}
}

// Leave undoes Join, for a Log that is no longer written.
func (q *Quota) Leave(l *Log) {
	if l.quota.Load() == q {
		l.leaveQuota()
	}
}

// RoomToMove reports, without waiting, why a record cannot be copied within the
// Quota by an Overdraw. The original is freed only with its whole piece, so a
// copy may pass the cap by an eighth, and may take most of the disk's floor.
func (q *Quota) RoomToMove(bytes int64) error {
	limit := q.limits.Load().max
	if !q.reclaimUntil(QuotaFull, func() bool { return q.Used() <= limit+limit/8 }) {
		return CapError(q.name + " is full")
	}
	s := q.store
	// What is sent is freed first, so that the floor is used only when it must be.
	if s.freeDisk(func() bool { return s.volume.Fits(bytes) }) {
		return nil
	}
	if !q.reclaimUntil(DiskFull, func() bool { return s.volume.Fits(bytes - floorBytes*3/4) }) {
		return s.errDiskFull()
	}
	return nil
}
