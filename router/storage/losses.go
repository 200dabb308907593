package storage

import (
	"context"
	"errors"

	"github.com/sluice-mq/sluice/router/control"
	"github.com/sluice-mq/sluice/router/loss"
	"github.com/sluice-mq/sluice/wal"
)

// copyFloorBytes is the free space below which losses are not copied. A write that finds none fails its whole round.
const copyFloorBytes = 256 << 10

// countFailed counts the Messages of a round that failed.
func (s *Storage) countFailed(v *wal.Volume, refused, lost uint64) {
	cause := loss.DiskFault
	if !v.Fits(0) { // another program has filled it
		cause = loss.NoRoom
	}
	s.Losses.Counter("storage", loss.Refused, cause).Add(refused)
	s.Losses.Counter("storage", loss.Lost, cause).Add(lost)
}

// lossCopy is the [loss.Copy] in the control Shard.
type lossCopy struct{ *Storage }

func (c lossCopy) Scan(prefix string) map[string][]byte {
	found, _ := c.Control.Scan(prefix) // it has what Open could read
	return found
}

func (c lossCopy) Put(values map[string][]byte) bool {
	if v := c.Store.Volume(); v.ReadOnly() || !v.Fits(0) && v.Free() < copyFloorBytes || errors.Is(c.Store.Err(), wal.ErrFailed) {
		return false
	}
	var changes []control.Change
	for key, value := range values {
		changes = append(changes, control.Change{Key: key, Value: value})
	}
	_, err := c.Control.Apply(context.Background(), changes...)
	return err == nil
}
