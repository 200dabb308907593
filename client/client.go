// Package client is the Go SDK for a Sluice gateway: producers, consumers, and request and reply.
// It speaks plain MQTT 5 and reconnects by itself.
//
// [Open] gives a [Client], which sends. Its Pull, Push and Read methods give consumers. A context
// bounds only the call that it is passed to: what a call returns lives until it is closed.
// Everything is safe for concurrent use, and a nil pointer to options means the defaults.
package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"fmt"
	"io"
	"iter"
	"log/slog"
	"maps"
	"sync"

	"golang.org/x/sync/semaphore"
)

// Options are what a URL does not say.
type Options struct {
	// Password replaces the one in the URL.
	Password string
	// TLS turns TLS on whatever the scheme, and gives the authorities to trust and the
	// client's certificate. Without it, sluices:// trusts the system's authorities.
	TLS *tls.Config
	// Name starts the MQTT client id of each connection. The default is "go".
	Name string
	// Logger hears of lost connections and failed handlers. The default is [slog.Default].
	Logger *slog.Logger
	// ReplyTo is the Topic on which replies are awaited. The default is "replies/ACCOUNT/"
	// and something random, where ACCOUNT is the one that logged in, or else "anonymous".
	ReplyTo string
	// Correlate finds in a reply the Correlation of its request, for responders that quote it
	// somewhere else, as in the payload. The default returns the reply's own Correlation.
	Correlate func(reply *Delivery) []byte
}

// A Client is an access point to one namespace of a gateway, and its producer.
type Client struct {
	address address
	options Options
	link    *link // for sending; each consumer has its own, so a full Queue holds up no ack

	requests requester
	close    func() error

	mu       sync.Mutex
	children map[io.Closer]struct{} // nil once Close has begun
}

// Open connects to the gateway at a URL of the form
//
//	sluice://account:password@host:port/namespace
//
// of which only the scheme and the host are required. The scheme sluices is TLS, and either may
// have OpenMessaging's prefix "oms:". Open makes one attempt, so that a wrong address or password
// shows at once. After that the Client reconnects until it is closed.
func Open(ctx context.Context, url string, options *Options) (*Client, error) {
	c := &Client{options: orZero(options), children: map[io.Closer]struct{}{}}
	var err error
	if c.address, err = parseURL(url, c.options.TLS); err != nil {
		return nil, err
	}
	c.address.password = cmp.Or(c.options.Password, c.address.password)
	c.options.Name = cmp.Or(c.options.Name, "go")
	c.options.Logger = cmp.Or(c.options.Logger, slog.Default()).With("gateway", c.address.host)
	if err := checkText("account, password or name", c.address.account, c.address.password, c.options.Name); err != nil {
		return nil, err
	}
	c.link = &link{client: c}
	if err := c.link.open(ctx); err != nil {
		return nil, fmt.Errorf("connecting to %s: %w", c.address.host, err)
	}
	replyTo := cmp.Or(c.options.ReplyTo, "replies/"+cmp.Or(c.link.account, c.address.account, "anonymous")+"/"+rand.Text()[:12])
	c.requests = requester{client: c, replyTo: replyTo, opening: semaphore.NewWeighted(1), waiting: map[string]chan *Delivery{}}
	c.close = sync.OnceValue(c.shutDown)
	return c, nil
}

// Close closes the Client's consumers, and gives messages that are on their way 5 s to arrive.
// It returns an error if some did not.
func (c *Client) Close() error { return c.close() }

func (c *Client) shutDown() error {
	c.mu.Lock()
	children := c.children
	c.children = nil
	c.mu.Unlock()
	closeAll(maps.Keys(children))
	return c.link.close()
}

// closeAll closes consumers side by side. Their errors do not matter, since what they leave unacked comes again.
func closeAll[T io.Closer](consumers iter.Seq[T]) {
	var closing sync.WaitGroup
	for one := range consumers {
		closing.Go(func() { _ = one.Close() })
	}
	closing.Wait()
}

// addChild has the Client's Close close the child, and returns it. If it is too late for that, it closes it now.
func addChild[T io.Closer](c *Client, child T) (none T, err error) {
	c.mu.Lock()
	open := c.children != nil
	if open {
		c.children[child] = struct{}{}
	}
	c.mu.Unlock()
	if !open {
		_ = child.Close()
		return none, ErrClosed
	}
	return child, nil
}

func (c *Client) removeChild(child io.Closer) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.children, child)
}

func orZero[T any](p *T) (value T) {
	if p != nil {
		value = *p
	}
	return value
}
