// Package mark owns the names by which bridges know where a Message has been. It stands apart
// because the MQTT listener tells its mark to other gateways' bridges, even in a build that has none.
package mark

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"strings"
	"sync"

	"github.com/sluice-mq/sluice/router/namespace"
)

const (
	seedKey     = "bridge/seed"
	seedVersion = "\x01"
)

// seeding is held while the seed is looked for and made.
var seeding sync.Mutex

// Of gives the mark that stands for a Namespace in the trails of bridged Messages. Two that shared
// one would drop each other's Messages as loops, so it rests on both the
// gateway's id, which fresh installs may share, and a stored random seed, which
// copied cards do.
func Of(gateway string, n *namespace.Namespace) string {
	seeding.Lock()
	defer seeding.Unlock()
	db := n.Storage().State
	if db.Get(seedKey) == nil {
		db.Put(seedKey, []byte(seedVersion+rand.Text()))
		_ = db.Save() // a lost seed costs a Message one more round at most
	}
	return Digest(string(db.Get(seedKey)), gateway, n.Name())
}

// Digest makes a mark of any names.
func Digest(parts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return hex.EncodeToString(sum[:6])
}
