package mqttwire

import (
	"errors"
	"io"
	"time"

	"github.com/gorilla/websocket"
)

// closeTimeout is how long a WebSocket tries to send its close frame.
const closeTimeout = time.Second

// ErrTextFrame is what a read of a text frame gives.
var ErrTextFrame = errors.New("a WebSocket frame is text; send MQTT in binary frames")

// A WebSocket is a stream of bytes, since packets need not line up with frames.
type WebSocket struct {
	conn         *websocket.Conn
	writeTimeout time.Duration
	frame        io.Reader
}

// NewWebSocket takes the time that each write may last, or 0 for no limit. The
// library replaces any write deadline that is set on the socket beneath it.
func NewWebSocket(conn *websocket.Conn, writeTimeout time.Duration) *WebSocket {
	return &WebSocket{conn: conn, writeTimeout: writeTimeout}
}

func (w *WebSocket) Read(p []byte) (int, error) {
	for {
		if w.frame == nil {
			kind, frame, err := w.conn.NextReader()
			if _, closed := errors.AsType[*websocket.CloseError](err); closed {
				return 0, io.EOF
			} else if err != nil {
				return 0, err
			}
			if kind != websocket.BinaryMessage {
				return 0, ErrTextFrame
			}
			w.frame = frame
		}
		n, err := w.frame.Read(p)
		if errors.Is(err, io.EOF) {
			w.frame, err = nil, nil
		}
		if n > 0 || err != nil {
			return n, err
		}
	}
}

func (w *WebSocket) Write(p []byte) (int, error) {
	if w.writeTimeout > 0 {
		_ = w.conn.SetWriteDeadline(time.Now().Add(w.writeTimeout))
	}
	return len(p), w.conn.WriteMessage(websocket.BinaryMessage, p)
}

// CloseWrite sends a close frame, and then ends the writing of the stream beneath, if that can be.
func (w *WebSocket) CloseWrite() error {
	closing := websocket.FormatCloseMessage(websocket.CloseNormalClosure, "")
	_ = w.conn.WriteControl(websocket.CloseMessage, closing, time.Now().Add(closeTimeout))
	if stream, ok := w.conn.NetConn().(interface{ CloseWrite() error }); ok {
		return stream.CloseWrite()
	}
	return nil
}
