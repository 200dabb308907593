package client

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/eclipse/paho.golang/packets"
	"github.com/eclipse/paho.golang/paho/log"
)

// A socket buffers reads, which paho makes a byte at a time, and has the lock that paho takes to write.
type socket struct {
	net.Conn
	sync.Mutex
	reader *bufio.Reader
	cancel func()
	// waits counts the starts and ends of waits for bytes, so it is odd during one.
	waits atomic.Uint64
}

func (s *socket) Read(p []byte) (int, error) {
	if s.reader.Buffered() == 0 {
		s.waits.Add(1)
		defer s.waits.Add(1)
	}
	return s.reader.Read(p)
}

// Close releases a blocked receiver first, since paho waits for that before it reports the end.
func (s *socket) Close() error {
	s.cancel()
	return s.Conn.Close()
}

// A pinger takes a link for dead only if a wait for bytes lasts from one ping to the next. paho's
// own wants each PINGRESP in time, and so drops a sound connection, with what waits in it, whenever
// that is behind a backlog or a slow handler keeps it from being read.
type pinger struct{ socket *socket }

func (p pinger) Run(ctx context.Context, _ net.Conn, seconds uint16) error {
	if seconds == 0 {
		return nil
	}
	every := time.Duration(seconds) * time.Second
	var writing atomic.Bool
	failed := make(chan error, 1)
	for last := uint64(0); ; {
		select {
		case <-ctx.Done():
			return nil
		case err := <-failed:
			return err
		case <-time.After(every):
		}
		waits := p.socket.waits.Load()
		if waits == last && waits%2 == 1 {
			return fmt.Errorf("the gateway has been silent for %v after a ping", every)
		}
		last = waits
		if !writing.Swap(true) {
			go func() { // a dead link may block it until the socket is closed
				if _, err := packets.NewControlPacket(packets.PINGREQ).WriteTo(p.socket); err != nil {
					failed <- err
					return
				}
				writing.Store(false)
			}()
		}
	}
}

func (pinger) PacketSent()         {}
func (pinger) PacketReceived()     {}
func (pinger) PingResp()           {}
func (pinger) SetDebug(log.Logger) {}
