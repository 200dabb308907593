// Package loopback hands out addresses on 127.0.0.1 for servers that stop and start again.
package loopback

import (
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
	"syscall"
)

// Ports come from below the kernel's ephemeral range, so that no outgoing connection takes one
// while its server is down.
const firstPort, ports = 12000, 20000

var given sync.Map

// Addr returns a host:port that is free now and that this process has not been given before.
func Addr() (string, error) {
	// A child that started during the trial would keep its socket open for a moment, and the port with it.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	var err error
	for range 100 {
		addr := fmt.Sprintf("127.0.0.1:%d", firstPort+rand.IntN(ports))
		if _, taken := given.LoadOrStore(addr, true); taken {
			continue
		}
		var l net.Listener
		if l, err = net.Listen("tcp", addr); err == nil {
			return addr, l.Close()
		}
	}
	return "", fmt.Errorf("no free port on loopback: %w", err)
}

// Answers reports whether something accepts connections at addr.
func Answers(addr string) error {
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		return err
	}
	return conn.Close()
}
