package daemon

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-mq/sluice/daemon/config"
)

func TestCopyIsTriedAgainIfANamedFileChangedAfterTheLoad(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newConfigFile(t)
		writeACL := func(text string) {
			f.must(os.WriteFile(filepath.Join(filepath.Dir(f.path), "acl"), []byte(text), 0o600))
		}
		writeACL("topic read a/#\n")
		f.write("auth.acl_file = 'acl'")
		c, err := config.Load(f.path)
		f.must(err)
		writeACL("half saved\n")

		d := offline(c)
		// A goroutine that waits on a socket would stop the bubble's clock.
		socket := only[*adminSocket](d)
		d.components = slices.DeleteFunc(d.components, func(c component) bool { return c == socket })
		f.must(d.start())
		defer func() { f.must(d.Stop()) }()
		dataDir := string(c.Gateway.DataDir)

		time.Sleep(3 * copyRetry) // so that later tries fail too
		synctest.Wait()
		if _, err := config.LastRunIn(dataDir, f.path); !errors.Is(err, fs.ErrNotExist) {
			t.Fatalf("while the file is bad, loading the copy gives %v, want that there is none", err)
		}
		if problems := d.Status().Problems; len(problems) > 0 {
			t.Errorf("the problems are %q", problems)
		}

		writeACL("topic read b/#\n") // nothing watches the files, so no reload follows
		time.Sleep(copyRetry + 2*watchEvery)
		synctest.Wait()
		if _, err := config.LastRunIn(dataDir, f.path); err != nil {
			t.Errorf("no copy was made: %v", err)
		}
		if _, err := config.LastGoodIn(dataDir, f.path); err != nil {
			t.Errorf("the copy did not become the last good one: %v", err)
		}
	})
}

func TestAccountsThatCannotBeCopiedAreAProblemUntilTheyCan(t *testing.T) {
	f := newConfigFile(t)
	acl := filepath.Join(filepath.Dir(f.path), "acl")
	f.must(os.WriteFile(acl, []byte("topic read #\n"), 0o600))
	d := f.start("auth.acl_file = 'acl'")
	isProblem := func() bool {
		return slices.ContainsFunc(d.Status().Problems, func(p string) bool { return strings.HasPrefix(p, accountsFault) })
	}

	const narrow = "topic read a\n"
	sum := sha256.Sum256([]byte(narrow))
	copied := filepath.Join(string(d.config.Gateway.DataDir), "last-run", hex.EncodeToString(sum[:16]))
	f.must(os.MkdirAll(filepath.Join(copied, "in the way"), 0o700))
	f.must(os.WriteFile(f.path, []byte("[[[ half saved"), 0o600))
	f.must(os.WriteFile(acl, []byte(narrow), 0o600))
	if d.Reload() == nil || !isProblem() {
		t.Fatalf("the problems are %q", d.Status().Problems)
	}

	f.must(os.RemoveAll(copied))
	d.reloader.mu.Lock()
	only[*configCopies](d).retryAccess()
	d.reloader.mu.Unlock()
	if text, err := os.ReadFile(copied); string(text) != narrow || isProblem() {
		t.Errorf("the copy is %q, %v, and the problems are %q", text, err, d.Status().Problems)
	}
}
