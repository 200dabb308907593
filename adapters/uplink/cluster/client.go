// Package cluster owns the connection to a remote Kafka cluster: dialling,
// TLS and SASL, the bandwidth cap, noticing a dead link and naming its cause.
package cluster

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
	"golang.org/x/time/rate"

	"github.com/sluice-mq/sluice/wal/worker"
)

// DefaultTimeout is how long a link may carry nothing while an answer is due.
const DefaultTimeout = 20 * time.Second

// Options say how to reach a cluster.
type Options struct {
	Brokers []string
	// TLS, if set, is called for each connection, so renewed certificates are used.
	TLS  func() (*tls.Config, error)
	SASL *Account
	// Limit, if set, paces the bytes sent. It comes from NewLimit.
	Limit *rate.Limiter
	// Timeout defaults to DefaultTimeout.
	Timeout time.Duration
	// TimeScale, for tests, divides the time for which a failure must last before Link is told.
	TimeScale time.Duration
	// Traffic, if set, is added to.
	Traffic *Traffic
}

// Traffic counts the bytes of connections, with TLS but without TCP's headers.
type Traffic struct{ Sent, Received atomic.Uint64 }

// An Account is one for SASL. Its Mechanism is plain, scram-sha-256 or scram-sha-512.
type Account struct{ Mechanism, Username, Password string }

func (s *Account) mechanism() sasl.Mechanism {
	auth := scram.Auth{User: s.Username, Pass: s.Password}
	switch s.Mechanism {
	case "scram-sha-256":
		return auth.AsSha256Mechanism()
	case "scram-sha-512":
		return auth.AsSha512Mechanism()
	}
	return plain.Auth{User: s.Username, Pass: s.Password}.AsMechanism()
}

// Hooks let a Client's owner take part in its traffic. Each may be nil.
type Hooks struct {
	// BeforeWrite is called before each request goes out. An error ends the Client.
	BeforeWrite func(*Client) error
	// Produced is called once a produce request has been written.
	Produced func()
	// Link is told, now and then, why no broker can be reached, and nil once one can again.
	Link func(error)
}

// A Client is a Kafka client that ends itself when the link is dead.
type Client struct {
	*kgo.Client
	options Options
	hooks   Hooks
	ctx     context.Context
	end     context.CancelCauseFunc
	watcher sync.WaitGroup

	mu        sync.Mutex
	conns     map[*meteredConn]struct{}
	connected bool
	// lastContact is the last broker that said which requests it takes.
	lastContact string
	// hungUpOnLogin says that a broker hung up on the account, which is how some refuse one.
	hungUpOnLogin bool
	// moved is when the link last did something useful, or zero if nothing is due.
	moved time.Time
	// produceAnswers counts the answers to produce requests since the last Progress.
	produceAnswers int
	// answered is when a broker last answered anything.
	answered time.Time
	// failure is why connections have failed since failing, with no answer between.
	failure error
	failing time.Time
}

// Connect returns a Client that has had an answer from a broker. It lasts until
// Close, the end of the context, or a silence.
func Connect(ctx context.Context, o Options, hooks Hooks, extra ...kgo.Opt) (*Client, error) {
	o.Timeout, o.Traffic = cmp.Or(o.Timeout, DefaultTimeout), cmp.Or(o.Traffic, new(Traffic))
	c := &Client{options: o, hooks: hooks, conns: map[*meteredConn]struct{}{}, moved: time.Now()}
	c.ctx, c.end = context.WithCancelCause(ctx)
	// A silent broker at the head of the list must not hide the others for ever.
	seeds := slices.Clone(o.Brokers)
	rand.Shuffle(len(seeds), func(i, j int) { seeds[i], seeds[j] = seeds[j], seeds[i] })
	opts := []kgo.Opt{
		kgo.SeedBrokers(seeds...), kgo.ClientID("sluice"), kgo.WithContext(c.ctx),
		kgo.Dialer(c.dial), kgo.WithHooks(observer{c}),
		// A fixed deadline would cut off a large record on a slow link, so watch looks for movement.
		kgo.RequestTimeoutOverhead(15 * time.Minute),
		kgo.RetryBackoffFn(func(tries int) time.Duration {
			pause := 25 * time.Millisecond << min(tries, 6)
			return pause/2 + rand.N(pause/2)
		}),
		kgo.MetadataMinAge(250 * time.Millisecond),
		// Nothing is sent on an idle link that can be left unsent. Connections are
		// closed before a broker, at ten minutes, would close them.
		kgo.MetadataMaxAge(time.Hour), kgo.DisableClientMetrics(), kgo.ConnIdleTimeout(4 * time.Minute),
	}
	if o.SASL != nil {
		opts = append(opts, kgo.SASL(o.SASL.mechanism()))
	}
	var err error
	if c.Client, err = kgo.NewClient(append(opts, extra...)...); err != nil {
		c.end(err)
		return nil, err
	}
	c.watcher.Go(c.watch)
	if err := c.Ping(c.ctx); err != nil {
		defer c.Close()
		return nil, c.Explain(err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.connected, c.moved = true, time.Now()
	return c, nil
}

// Context ends with the Client. Its cause says why.
func (c *Client) Context() context.Context { return c.ctx }

// Close ends the Client at once. Records that it still holds fail.
func (c *Client) Close() {
	c.end(net.ErrClosed)
	c.watcher.Wait()
	c.Client.Close()
}

// Progress says that work has advanced and that more is due.
func (c *Client) Progress() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.moved, c.produceAnswers = time.Now(), 0
}

// Idle says that nothing is due until the next Progress.
func (c *Client) Idle() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.moved = time.Time{}
}

// move notes bytes that are getting through. A request that is sent again and
// again to no end does not count.
func (c *Client) move() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.moved.IsZero() && c.produceAnswers < 16 {
		c.moved = time.Now()
	}
}

// A SilenceError ends a Client whose link carried nothing while an answer was due.
type SilenceError struct {
	For time.Duration
	// Answering says that Kafka did answer, but only to ask for another try.
	Answering bool
}

func (s *SilenceError) Error() string {
	if s.Answering {
		return fmt.Sprintf("Kafka answers but has stored nothing for %s; check the health of its partitions", s.For)
	}
	return fmt.Sprintf("the link is silent: no answer from Kafka for %s", s.For)
}

// lasting is how long connections must fail for that to be news.
func (o Options) lasting() time.Duration { return o.Timeout / 10 / cmp.Or(o.TimeScale, 1) }

func (c *Client) watch() {
	ticks := time.Tick(min(c.options.lasting(), 500*time.Millisecond))
	var told error
	for worker.Wait(c.ctx, ticks) {
		failure := c.check()
		if c.hooks.Link != nil && (failure != nil || told != nil) {
			c.hooks.Link(failure)
		}
		told = failure
	}
	for _, w := range c.openConns() {
		_ = w.Close()
	}
}

// check ends the Client if its timeout has passed, and returns a failure that has lasted.
func (c *Client) check() error {
	hungUp := false
	for _, w := range c.openConns() {
		if w.hungUp() {
			hungUp = true
			_ = w.Close()
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	timeout := c.options.Timeout
	if !c.connected {
		timeout = min(timeout, DefaultTimeout) / 2
	}
	switch {
	case c.moved.IsZero():
		if hungUp {
			// The library reads only when it expects an answer, so it would not notice.
			c.watcher.Go(c.probe)
		}
	case time.Since(c.moved) < timeout:
	case c.failure != nil:
		c.end(c.failure)
	default:
		c.end(&SilenceError{For: timeout, Answering: time.Since(c.answered) < timeout/2})
	}
	if c.connected && c.failure != nil && !c.moved.IsZero() && time.Since(c.failing) > c.options.lasting() {
		return c.failure
	}
	return nil
}

// probe ends an idle Client unless some broker answers. It asks twice, as the
// first try may only find that its connection is closed.
func (c *Client) probe() {
	ctx, cancel := context.WithTimeout(c.ctx, c.options.Timeout)
	defer cancel()
	if c.Ping(ctx) == nil {
		return
	}
	err := c.Ping(ctx)
	if ctx.Err() != nil {
		c.end(&SilenceError{For: c.options.Timeout})
	} else if err != nil {
		c.end(c.Explain(err))
	}
}

// An observer catches what the library retries in silence.
// It does not embed the Client, as each promoted method would take room in the binary.
type observer struct{ client *Client }

func (o observer) OnBrokerConnect(meta kgo.BrokerMetadata, _ time.Duration, _ net.Conn, err error) {
	c := o.client
	if c.ctx.Err() != nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if err == nil {
		c.lastContact = address(meta)
		return
	}
	if c.failure == nil {
		c.failing = time.Now()
	}
	if c.hungUpOnLogin {
		c.hungUpOnLogin, err = false, kerr.SaslAuthenticationFailed
	}
	c.failure = c.options.diagnose(address(meta), meta.NodeID >= 0, err)
	if !c.connected {
		c.moved = time.Now() // the next broker gets its own share of the timeout
	}
}

func (o observer) OnBrokerWrite(_ kgo.BrokerMetadata, key int16, _ int, _, _ time.Duration, _ error) {
	c := o.client
	if kmsg.Key(key) == kmsg.Produce && c.hooks.Produced != nil {
		c.hooks.Produced()
	}
}

func (o observer) OnBrokerRead(_ kgo.BrokerMetadata, key int16, _ int, _, _ time.Duration, err error) {
	c := o.client
	c.mu.Lock()
	defer c.mu.Unlock()
	if err != nil {
		c.hungUpOnLogin = kmsg.Key(key) == kmsg.SASLAuthenticate && errors.Is(err, io.EOF)
		return
	}
	c.answered = time.Now()
	if !c.connected || kmsg.Key(key) == kmsg.Fetch && !c.moved.IsZero() {
		c.moved = time.Now()
	}
	switch kmsg.Key(key) {
	case kmsg.ApiVersions, kmsg.SASLHandshake, kmsg.SASLAuthenticate:
	case kmsg.Metadata:
		// A seed may answer while the address that it advertises does not.
		if !c.connected || c.moved.IsZero() {
			c.failure = nil
		}
	case kmsg.Produce:
		c.produceAnswers++
		c.failure = nil
	default:
		c.failure = nil
	}
}
