//go:build linux && !core

package config

import (
	"context"
	"os"
	"path/filepath"
	"testing"
)

func TestAFileIsNotReadUntilItsWriterIsDone(t *testing.T) {
	for name, finish := range map[string]func(*Watcher, *os.File) error{
		"closed":  func(_ *Watcher, f *os.File) error { return f.Close() },
		"removed": func(_ *Watcher, f *os.File) error { return os.Remove(f.Name()) },
		"long silent": func(w *Watcher, _ *os.File) error {
			for file, last := range w.writers.written {
				w.writers.written[file] = last.Add(-writerWait)
			}
			return nil
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			must := func(err error) {
				t.Helper()
				if err != nil {
					t.Fatal(err)
				}
			}
			path := filepath.Join(t.TempDir(), "p.csv")
			w, err := NewWatcher()
			must(err)
			defer w.Close()
			w.Watch([]string{path})
			f, err := os.Create(path)
			must(err)
			defer f.Close()
			_, err = f.WriteString("name,holding\ntemp,12") // of 1200
			must(err)

			ctx, cancel := context.WithTimeout(t.Context(), 3*settle)
			defer cancel()
			if w.Wait(ctx) == nil {
				t.Fatal("a half-written file would be read")
			}
			w.writers.update(w.steps) // Wait may have had no turn
			must(finish(w, f))
			w.writers.update(w.steps)
			if w.writers.busy() {
				t.Error("the writer is still waited for")
			}
		})
	}
}
