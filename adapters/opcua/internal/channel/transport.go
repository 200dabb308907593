package channel

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"
	"time"

	"github.com/sluice-mq/sluice/adapters/opcua/internal/wire"
)

const (
	// MaxMessageBytes caps an answer. The server is told so, and should split what is larger.
	MaxMessageBytes = 4 << 20
	maxChunks       = 1024
	maxChunkBytes   = 1<<16 - 1
	// minChunkBytes is the least that a server may offer to take.
	minChunkBytes = 1024
	// headerBytes are a chunk's type and size.
	headerBytes = 8
)

// The errors that end a Channel, beside those of the network, a wire.StatusError and wire.ErrMalformed.
var (
	ErrClosed   = errors.New("the server closed the connection")
	ErrNoAnswer = errors.New("the server does not answer; check that it runs, and the network to it")
	ErrNotOPCUA = errors.New("the port does not speak OPC UA; check the port in url")
	ErrTooLarge = errors.New("the server sent a message over the limit of 4 MiB; leave out the points with the largest values")
	ErrInsecure = errors.New("a message failed its security check, so it is damaged or not from the trusted server; check what lies between the two")
)

// errNotYet says that a deadline has passed, and that reading can go on later.
var errNotYet = errors.New("no message yet")

// A transport carries chunks over TCP.
type transport struct {
	conn net.Conn
	// buffer[start:end] has been received and not yet taken.
	buffer     []byte
	start, end int
	// The server's limits. Zero is none.
	chunkBytes, messageBytes, chunks uint32
}

// readChunk returns one with its header. It is valid until the next call.
func (t *transport) readChunk(ctx context.Context, deadline time.Time) ([]byte, error) {
	if err := t.fill(ctx, headerBytes, deadline); err != nil {
		return nil, err
	}
	header := t.buffer[t.start:]
	kind, size := string(header[:3]), binary.LittleEndian.Uint32(header[4:])
	if kind != "MSG" && kind != "OPN" && kind != "CLO" && kind != "ACK" && kind != "ERR" {
		return nil, ErrNotOPCUA
	}
	if size < headerBytes || size > maxChunkBytes {
		return nil, wire.ErrMalformed
	}
	if err := t.fill(ctx, int(size), deadline); err != nil {
		return nil, err
	}
	chunk := t.buffer[t.start : t.start+int(size)]
	t.start += int(size)
	switch kind {
	case "ERR":
		return nil, &wire.StatusError{Code: wire.CodeOf(wire.NewReader(chunk[headerBytes:]).Status())}
	case "CLO":
		return nil, ErrClosed
	}
	return chunk, nil
}

func (t *transport) fill(ctx context.Context, n int, deadline time.Time) error {
	if t.end-t.start >= n {
		return nil
	}
	t.start, t.end = 0, copy(t.buffer, t.buffer[t.start:t.end])
	_ = t.conn.SetReadDeadline(deadline) // the Read reports a closed connection
	interrupted := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		_ = t.conn.SetReadDeadline(time.Unix(1, 0))
		close(interrupted)
	})
	got, err := io.ReadAtLeast(t.conn, t.buffer[t.end:], n-t.end)
	t.end += got
	if !stop() {
		<-interrupted // or it could cut short a later read
		return ctx.Err()
	}
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return errNotYet
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return ErrClosed
	}
	return err
}

func (t *transport) write(chunk []byte, timeout time.Duration) error {
	_ = t.conn.SetWriteDeadline(time.Now().Add(timeout))
	_, err := t.conn.Write(chunk)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return ErrNoAnswer
	}
	return err
}

// hello agrees on the limits.
func (t *transport) hello(ctx context.Context, url string, timeout time.Duration) error {
	const fields, version = 6, 0
	hello := appendUint32([]byte("HELF"), uint32(headerBytes+4*fields+len(url)), version, maxChunkBytes, maxChunkBytes, MaxMessageBytes, maxChunks)
	if err := t.write(appendBytes(hello, []byte(url)), timeout); err != nil {
		return err
	}
	return within(timeout, func(deadline time.Time) error {
		chunk, err := t.readChunk(ctx, deadline)
		if err != nil {
			return err
		}
		r := wire.NewReader(chunk[headerBytes:])
		r.Uint32() // the version
		t.chunkBytes = min(r.Uint32(), maxChunkBytes)
		r.Uint32() // what it sends, which may not be more than we take
		t.messageBytes, t.chunks = r.Uint32(), r.Uint32()
		if r.Err() != nil || string(chunk[:3]) != "ACK" || t.chunkBytes < minChunkBytes {
			return wire.ErrMalformed
		}
		return nil
	})
}

// within repeats a step until it gives something other than errNotYet. It counts the timeout
// in slices, so that a pause of the gateway itself is not taken for the server's silence.
func within(timeout time.Duration, step func(deadline time.Time) error) error {
	const slices = 10
	for range slices {
		if err := step(time.Now().Add(timeout / slices)); !errors.Is(err, errNotYet) {
			return err
		}
	}
	return ErrNoAnswer
}

func appendUint32(to []byte, values ...uint32) []byte {
	for _, v := range values {
		to = binary.LittleEndian.AppendUint32(to, v)
	}
	return to
}

// appendBytes adds a ByteString, which is null if it is empty.
func appendBytes(to, field []byte) []byte {
	if len(field) == 0 {
		return appendUint32(to, 1<<32-1)
	}
	return append(appendUint32(to, uint32(len(field))), field...)
}
