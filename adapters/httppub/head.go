package httppub

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net/http"
	"strings"

	"github.com/sluice-mq/sluice/router/loss"
)

const (
	// maxHeadBytes is the size of a connection's buffer, which a request's line and headers must fit.
	maxHeadBytes = 8 << 10
	// maxHeadLines bounds the map that net/http makes of them.
	maxHeadLines = 100
	// padding is what firmware sends after a body without counting it.
	padding = "\r\n\x00 "
)

// skipPadding waits for the first byte of a request.
func skipPadding(in *bufio.Reader) error {
	for range maxHeadBytes {
		b, err := in.ReadByte()
		if err != nil {
			return err
		}
		if strings.IndexByte(padding, b) < 0 {
			return in.UnreadByte()
		}
	}
	return nil // and readHead refuses the rest
}

// beginsRequest reports whether bytes could be the start of a request line.
func beginsRequest(b []byte) bool {
	method, _, _ := bytes.Cut(b, []byte(" "))
	return !bytes.ContainsFunc(method, func(r rune) bool { return (r < 'A' || r > 'Z') && (r < 'a' || r > 'z') })
}

// malformed never quotes the request, since a line that could not be parsed may hold a password.
func malformed() error {
	return refusal(http.StatusBadRequest, loss.Invalid, "the request is not valid HTTP/1; check its first line and its headers, "+
		"and in the Topic write a space as %%20 and a %% as %%25")
}

// readHead parses a request's line and headers once all of them are in the buffer, which bounds their size.
func readHead(in *bufio.Reader) (*http.Request, error) {
	if first, _ := in.Peek(in.Buffered()); !beginsRequest(first) {
		return nil, malformed()
	}
	for scanned, lineStart, lines := 0, 0, 0; ; {
		if scanned == maxHeadBytes || lines > maxHeadLines {
			return nil, refusal(http.StatusRequestHeaderFieldsTooLarge, loss.TooLarge, "the URL and the headers are over 8 KiB or %d lines; send fewer", maxHeadLines)
		}
		head, err := in.Peek(max(in.Buffered(), scanned+1))
		if errors.Is(err, io.EOF) {
			return nil, io.ErrUnexpectedEOF
		} else if err != nil {
			return nil, err
		}
		end := bytes.IndexByte(head[scanned:], '\n')
		if end < 0 {
			scanned = len(head)
			continue
		}
		scanned += end + 1
		if line := string(head[lineStart:scanned]); line == "\n" || line == "\r\n" {
			break
		}
		lineStart, lines = scanned, lines+1
	}
	r, err := http.ReadRequest(in)
	switch {
	case err != nil:
		return nil, malformed()
	case r.ProtoMajor != 1:
		return nil, refusal(http.StatusHTTPVersionNotSupported, loss.Invalid, "this listener speaks HTTP/1.0 and HTTP/1.1; set the client to one of them")
	}
	return r, nil
}
