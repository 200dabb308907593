package sluice

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
)

// Record is one line of `sluice export`.
type Record struct {
	ID            string
	Shard         int
	Offset        uint64
	Topic         string
	Payload       string
	PayloadBase64 []byte `json:"payload_base64"`
}

// Bytes returns the payload, from whichever field carries it.
func (r Record) Bytes() []byte { return append([]byte(r.Payload), r.PayloadBase64...) }

// Export gives visit each record that a Stream holds on disk. The daemon must not be running.
func (d *Daemon) Export(stream string, visit func(Record)) error {
	var stderr bytes.Buffer
	cmd := d.CLI("export", "--data-dir", d.DataDir, "--stream", stream)
	cmd.Stderr = &stderr
	out, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	for lines := json.NewDecoder(out); err == nil && lines.More(); {
		var record Record
		if err = lines.Decode(&record); err == nil {
			visit(record)
		}
	}
	out.Close() // after a bad line, this ends the command
	if err := errors.Join(err, cmd.Wait()); err != nil {
		return fmt.Errorf("exporting %s: %w\n%s", stream, err, &stderr)
	}
	return nil
}
