package control

import (
	"context"
	"errors"
	"maps"
	"time"

	"github.com/sluice-mq/sluice/wal"
)

const (
	// slackBytes is how far the Log may outgrow twice its facts.
	slackBytes = 1 << 20
	// recordOverhead is about what a fact costs on disk beyond its key and value.
	recordOverhead = 40
	// compactEvery spaces out the checks, and the tries on a failing disk.
	compactEvery = 250 * time.Millisecond
)

// compact writes every fact again and trims what came before, if the Log has
// grown enough. Each fact has its own record, so that damage loses only one.
func (m *Map) compact(ctx context.Context, _ bool) error {
	m.mu.Lock()
	err := m.catchUp()
	if err != nil || m.log.Bounds().Bytes < 2*(m.bytes+int64(len(m.values))*recordOverhead)+slackBytes {
		m.mu.Unlock()
		return err
	}
	values, asOf := maps.Clone(m.values), m.next
	m.mu.Unlock()

	var copier wal.Copier
	write := func(r record) error { return copier.Append(ctx, wal.Entry{Log: m.log, Body: r.encode()}) }
	for key, value := range values {
		if err := write(record{kindSnapshot, asOf, []Change{{key, value}}}); err != nil {
			return err
		}
	}
	if err := errors.Join(write(record{kind: kindSnapshotEnd, asOf: asOf}), copier.Sync()); err != nil {
		return err
	}
	return m.log.Trim(asOf)
}
