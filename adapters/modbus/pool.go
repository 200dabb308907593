package modbus

import (
	"context"
	"sync"
	"time"
)

// shared is the process's pool. Sources, reloads and doctor all use it, and so take turns.
var shared = pool{open: openPort}

// A pool has every line that was ever used. One with no Client is closed, but keeps what is pending on it.
type pool struct {
	open func(context.Context, Endpoint, time.Duration) (port, error)

	// mu guards lines, and each one's clients.
	mu    sync.Mutex
	lines map[string]*line
}

// join gives a Client its line. That changes if a serial port's name now leads to another device.
func (p *pool) join(c *Client) *line {
	name := c.endpoint.Line()
	if c.line != nil && c.line.name == name {
		return c.line
	}
	p.leave(c)
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.lines == nil {
		p.lines = map[string]*line{}
	}
	if p.lines[name] == nil {
		p.lines[name] = &line{pool: p, name: name, clients: map[*Client]bool{}, turn: make(chan struct{}, 1), units: map[uint8]*unit{}}
	}
	c.line = p.lines[name]
	c.line.clients[c] = true
	return c.line
}

func (p *pool) leave(c *Client) {
	l := c.line
	if l == nil {
		return
	}
	c.line = nil
	p.mu.Lock()
	delete(l.clients, c)
	p.mu.Unlock()
	isUnused := func() bool { return !l.hasClient(func(*Client) bool { return true }) }
	if isUnused() {
		l.turn <- struct{}{}
		if isUnused() {
			l.disconnect()
		}
		<-l.turn
	}
}

func (l *line) hasClient(chosen func(*Client) bool) bool {
	l.pool.mu.Lock()
	defer l.pool.mu.Unlock()
	for c := range l.clients {
		if chosen(c) {
			return true
		}
	}
	return false
}
