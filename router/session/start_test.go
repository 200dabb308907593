package session_test

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/router/session"
	"github.com/sluice-mq/sluice/router/subscription"
	"github.com/sluice-mq/sluice/router/topic"
)

// A reload opens the Store, and may then be refused.
func TestAStoreThatIsNotStartedLeavesNoTrace(t *testing.T) {
	r := start(t, "")
	r.attach("", "attached at the cut", "a")
	g := accesstest.Start(t, accesstest.Options{Dir: r.Cut(1)})
	st := g.Storage()
	before, err := st.Control.Scan("session/")
	must(t, err)
	for _, n := range []*namespace.Namespace{g.Namespace, namespace.New(st, "new", topic.Limits{})} {
		s, err := session.Open(n, func(o session.Owner, _ string) subscription.Binder { return g.Handle(o.Account) }, session.Options{})
		must(t, err)
		s.Close()
	}
	must(t, st.Store.Flush())
	after, err := st.Control.Scan("session/")
	must(t, err)
	if len(before) == 0 || !maps.EqualFunc(before, after, slices.Equal) {
		t.Errorf("the facts %q became %q", before, after)
	}
	if _, err := os.Stat(filepath.Join(g.Dir, "wal", "new")); !os.IsNotExist(err) {
		t.Errorf("the new namespace has a folder (%v)", err)
	}
}
