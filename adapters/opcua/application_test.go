package opcua

import (
	"bytes"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
)

func TestTheApplicationsCertificateIsMadeOnceForTheDataFoldersOwner(t *testing.T) {
	dir, owner := t.TempDir(), os.Geteuid()
	if owner == 0 && os.Chown(dir, 1234, 1234) == nil {
		owner = 1234
	}
	var pairs [3]*KeyPair
	var making sync.WaitGroup
	for i := range pairs {
		making.Go(func() { pairs[i] = orPanic(KeptApplication(dir)()) })
	}
	making.Wait()
	if err := os.Remove(pairs[0].File); err != nil {
		t.Fatal(err)
	}
	again := orPanic(KeptApplication(dir)())
	for _, pair := range pairs {
		if !bytes.Equal(pair.Certificate[0], orPanic(os.ReadFile(again.File))) || !pair.Key.Equal(again.Key) {
			t.Error("there is more than one")
		}
	}
	for _, name := range []string{applicationFolder, keyFile, certificateFile} {
		info := orPanic(os.Stat(filepath.Join(dir, name)))
		if got := int(info.Sys().(*syscall.Stat_t).Uid); got != owner || name == keyFile && info.Mode() != 0o600 {
			t.Errorf("%s has the owner %d and the mode %v", name, got, info.Mode())
		}
	}

	if err := os.Truncate(filepath.Join(dir, keyFile), 100); err != nil {
		t.Fatal(err)
	}
	if fresh := orPanic(KeptApplication(dir)()); fresh.Key.Equal(again.Key) || !bytes.Equal(fresh.Certificate[0], orPanic(os.ReadFile(fresh.File))) {
		t.Error("a damaged key was not replaced, with the copy of its certificate")
	}
}

func TestNoKeyIsWrittenOutsideTheDataFolder(t *testing.T) {
	dir, outside := t.TempDir(), t.TempDir()
	if err := os.Symlink(outside, filepath.Join(dir, applicationFolder)); err != nil {
		t.Fatal(err)
	}
	if _, err := KeptApplication(dir)(); err == nil || len(orPanic(os.ReadDir(outside))) > 0 {
		t.Errorf("it followed the link: %v", err)
	}
}
