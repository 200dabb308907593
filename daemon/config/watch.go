package config

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/fsnotify/fsnotify"
)

const (
	// settle is the quiet that ends a change, so that a file is not read half
	// written, nor a certificate without its new key.
	settle = 500 * time.Millisecond
	// maxLinks ends a loop of symbolic links.
	maxLinks = 40
)

// A Watcher notices when files change, however they are replaced.
type Watcher struct {
	events  *fsnotify.Watcher
	steps   map[string]bool
	writers writers
}

// NewWatcher returns a Watcher of no files, which the caller closes.
func NewWatcher() (*Watcher, error) {
	events, err := fsnotify.NewWatcher()
	return &Watcher{events: events}, err
}

// Close releases the Watcher.
func (w *Watcher) Close() error {
	w.writers.close()
	return w.events.Close()
}

// Watch sets the files. An editor may rename over a file, and a deployment swap
// any link or folder on the way to it, so each step is watched from its parent.
func (w *Watcher) Watch(files []string) {
	w.steps = map[string]bool{}
	for _, file := range files {
		w.follow(file, maxLinks)
	}
	parents := map[string]bool{}
	for step := range w.steps {
		parents[filepath.Dir(step)] = true
	}
	for _, dir := range w.events.WatchList() {
		if !parents[dir] {
			_ = w.events.Remove(dir) // it may have gone
		}
	}
	for dir := range parents {
		_ = w.events.Add(dir) // one that is missing is seen from its parent when it comes
	}
	w.writers.watch(parents)
}

func (w *Watcher) follow(path string, links int) {
	at := "/"
	for rest := path; rest != ""; {
		var name string
		name, rest, _ = strings.Cut(rest, "/")
		parent := at
		at = filepath.Join(at, name)
		w.steps[at] = true
		if target, err := os.Readlink(at); err == nil && links > 0 {
			if !filepath.IsAbs(target) {
				target = parent + "/" + target
			}
			w.follow(target+"/"+rest, links-1)
			return
		}
	}
}

// Wait returns once a file has changed and settled, or with the context's error.
func (w *Watcher) Wait(ctx context.Context) error {
	var settled <-chan time.Time
	for {
		select {
		case e := <-w.events.Events:
			w.writers.update(w.steps)
			if w.steps[filepath.Clean(e.Name)] {
				settled = time.After(settle)
			}
		case err := <-w.events.Errors:
			if errors.Is(err, fsnotify.ErrEventOverflow) { // so any file may have changed
				settled = time.After(settle)
			}
		case <-settled:
			w.writers.update(w.steps)
			if !w.writers.busy() {
				return nil
			}
			settled = time.After(settle)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
