package daemon

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"
)

func TestTheSpareOfLossesTrustsOnlyItsOwnFile(t *testing.T) {
	for name, spoil := range map[string]func(path, other string) error{
		"a link":         func(path, other string) error { _ = os.Remove(path); return os.Symlink(other, path) },
		"a hard link":    func(path, other string) error { _ = os.Remove(path); return os.Link(other, path) },
		"a pipe":         func(path, _ string) error { _ = os.Remove(path); return syscall.Mkfifo(path, 0o600) },
		"open to others": func(path, _ string) error { return os.Chmod(path, 0o666) },
		"another user's": func(path, _ string) error { return os.Chown(path, os.Geteuid()+1, -1) },
	} {
		t.Run(name, func(t *testing.T) {
			s, dir := newSpareLosses(t.TempDir(), ""), t.TempDir()
			s.runtimeDirs = []string{filepath.Join(dir, "absent"), dir}
			other := filepath.Join(dir, "other")
			if os.WriteFile(other, []byte("other"), 0o600) != nil || s.Store([]byte("first")) != nil || len(s.Load()) != 1 {
				t.Fatal("it was not stored")
			}
			if err := spoil(filepath.Join(dir, s.name), other); err != nil {
				t.Skip(err)
			}
			if got := s.Load(); len(got) > 0 {
				t.Errorf("it loaded %q", got)
			}
			err := s.Store([]byte("second"))
			if got := s.Load(); err != nil || len(got) != 1 || string(got[0]) != "second" {
				t.Errorf("it loaded %q: %v", got, err)
			}
			s.Remove()
			if text, _ := os.ReadFile(other); string(text) != "other" || len(s.Load()) > 0 {
				t.Errorf("the other file has %q, and the spare %q", text, s.Load())
			}
		})
	}
}
