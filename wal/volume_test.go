package wal

import (
	"testing"

	"golang.org/x/sys/unix"
)

// A child process has a copy of every descriptor from its fork until its exec.
func TestCloseUnlocksTheFolderWhileAChildIsStarting(t *testing.T) {
	dir := t.TempDir()
	v, err := OpenVolume(dir, VolumeOptions{})
	if err != nil {
		t.Fatal(err)
	}
	inherited, err := unix.Dup(int(v.lock.Fd()))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = unix.Close(inherited) }()
	if err := v.Close(); err != nil {
		t.Fatal(err)
	}
	if v, err = OpenVolume(dir, VolumeOptions{}); err != nil {
		t.Fatal(err)
	}
	_ = v.Close()
}
