package table

import (
	"context"
	"slices"

	"github.com/sluice-mq/sluice/router"
)

// Latest is Get that also gives a Message which has expired, or which deleted the row, until compaction drops that.
func (t *Table) Latest(ctx context.Context, key string) (*router.Message, error) {
	if err := t.lockIndex(ctx); err != nil {
		return nil, err
	}
	defer t.mu.Unlock()
	_, r, err := t.find(key)
	if t.noteFault(err) != nil || !r.known() {
		return nil, err
	}
	record, ok, err := t.recordOf(r)
	m := new(router.Message)
	if _, stored := split(record); !ok || m.Decode(slices.Clone(stored)) != nil {
		return nil, err
	}
	return m, nil
}
