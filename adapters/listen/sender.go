package listen

import (
	"net"
	"time"

	"github.com/sluice-mq/sluice/wal/pace"
)

// Sender is what an admitted client's writes are paced by. It is made at its first use, as many clients never publish.
func (c *Conn) Sender() *pace.Sender {
	if s := c.sender.Load(); s != nil {
		return s
	}
	c.sender.CompareAndSwap(nil, c.newSender())
	return c.sender.Load()
}

func (c *Conn) newSender() *pace.Sender {
	c.server.mu.Lock()
	who := c.describe()
	c.server.mu.Unlock()
	host, _, _ := net.SplitHostPort(who.Address)
	info := c.tcpInfo()
	return &pace.Sender{
		Who:       pace.Who{Name: who.ID, Protocol: who.Protocol, Namespace: who.Namespace, Account: who.Account, Address: host},
		RoundTrip: time.Duration(min(info.Min_rtt, info.Rtt)) * time.Microsecond,
	}
}
