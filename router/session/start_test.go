package session_test

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/router/session"
	"github.com/sluice-mq/sluice/router/subscription"
)

// A reload opens the Store, and may then be refused.
func TestAStoreThatIsNotStartedLeavesNoTrace(t *testing.T) {
	r := start(t, "")
	r.attach("", "attached at the cut", "a")
	g := accesstest.Start(t, accesstest.Options{Dir: r.Cut(1)})
	st := g.Storage()
	before, err := st.Control.Scan("session/")
	must(t, err)
	for _, namespace := range []string{g.Name(), "new"} {
		s, err := session.Open(st, func(account, _ string) subscription.Binder { return g.Handle(account) }, session.Options{Namespace: namespace})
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
