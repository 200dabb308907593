package access

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"maps"
	"net"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/sluice-mq/sluice/router/access/passwd"
)

const (
	// loginWait is the longest that a login waits for its turn.
	loginWait = 5 * time.Second
	// After a failure, a source's tries on an account are paced.
	triesPerSecond, triesAtOnce = 10, 5
	maxSuspects                 = 1024
	// restFactor keeps failed logins to a fifth of one core.
	restFactor = 4
)

// A checker checks passwords at a cost that a flood of logins cannot raise.
type checker struct {
	hashing chan struct{} // held by the one login that is hashing
	pepper  string
	decoy   func() passwd.Hash

	mu       sync.Mutex
	proven   map[passwd.Hash][sha256.Size]byte // so that a device that reconnects needs no turn
	suspects map[suspect]*rate.Limiter
}

type suspect struct{ host, account string }

func newChecker() *checker {
	return &checker{
		hashing:  make(chan struct{}, 1),
		pepper:   rand.Text(),
		decoy:    sync.OnceValue(func() passwd.Hash { return passwd.New([]byte(rand.Text())) }),
		proven:   map[passwd.Hash][sha256.Size]byte{},
		suspects: map[suspect]*rate.Limiter{},
	}
}

// keep forgets the proofs of the hashes that a Policy lacks.
func (c *checker) keep(p *Policy) {
	c.mu.Lock()
	defer c.mu.Unlock()
	kept := map[passwd.Hash][sha256.Size]byte{}
	keepOf := func(hashes map[string]passwd.Hash) {
		for _, hash := range hashes {
			if proof, ok := c.proven[hash]; ok {
				kept[hash] = proof
			}
		}
	}
	keepOf(p.Passwords)
	for _, rules := range p.Listeners {
		keepOf(rules.Passwords)
	}
	c.proven = kept
}

func (c *checker) check(hashes map[string]passwd.Hash, creds Credentials) error {
	ctx, cancel := context.WithTimeout(context.Background(), loginWait)
	defer cancel()
	hash, known := hashes[creds.Name]
	if !known {
		hash = c.decoy() // so that an unknown name is not answered sooner
	}
	proof := sha256.Sum256(append([]byte(c.pepper), creds.Password...))

	// The right password waits too, or a quick answer would give it away.
	who, err := c.pace(ctx, creds, known)
	if err != nil || creds.HasPassword && c.isProven(hash, proof) {
		return err
	}

	select {
	case c.hashing <- struct{}{}:
	case <-ctx.Done():
		return ErrBusy
	}
	defer func() { <-c.hashing }()
	began := time.Now()
	// A client ahead in the line may have proved it. Giving none is not giving an empty one.
	if creds.HasPassword && (c.isProven(hash, proof) || hash.Matches(creds.Password)) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.proven[hash] = proof
		return nil
	}
	c.suspect(who)
	time.Sleep(min(restFactor*time.Since(began), loginWait))
	return failedLogin(known, creds.HasPassword)
}

func (c *checker) isProven(hash passwd.Hash, proof [sha256.Size]byte) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	proven := c.proven[hash]
	return subtle.ConstantTimeCompare(proof[:], proven[:]) == 1
}

// pace holds back a source that has lately failed on the account. All unknown accounts count as one.
func (c *checker) pace(ctx context.Context, creds Credentials, known bool) (who suspect, err error) {
	if creds.Remote != nil {
		who.host, _, _ = net.SplitHostPort(creds.Remote.String())
	}
	if known {
		who.account = strings.Clone(creds.Name) // the caller's may alias a buffer
	}
	c.mu.Lock()
	limiter := c.suspects[who]
	c.mu.Unlock()
	if limiter != nil && limiter.Wait(ctx) != nil {
		return who, ErrBusy
	}
	return who, nil
}

func (c *checker) suspect(who suspect) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.suspects[who] != nil {
		return
	}
	if len(c.suspects) >= maxSuspects {
		maps.DeleteFunc(c.suspects, func(_ suspect, l *rate.Limiter) bool { return l.Tokens() >= triesAtOnce })
	}
	if len(c.suspects) < maxSuspects { // else only the rest after each failure paces it
		c.suspects[who] = rate.NewLimiter(triesPerSecond, triesAtOnce)
	}
}
