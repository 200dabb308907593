package session

// Bytes is the space that the Shards take. Unlike Stats, it does not visit the Sessions.
func (k *Store) Bytes() int64 { return k.log.Bounds().Bytes + k.archiveBytes() }
