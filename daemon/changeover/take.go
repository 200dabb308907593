package changeover

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/control"
	"github.com/sluice-mq/sluice/router/loss"
	"github.com/sluice-mq/sluice/router/storage"
)

// progressKey has the last import's progress, in the control Shard.
const progressKey = "mosquitto-import"

// watchedFor is how long after an import a change of its Source is a problem.
const watchedFor = 7 * 24 * time.Hour

type progress struct {
	// ID is the staged copy's, and Number counts the imports into this data folder.
	ID     string `json:"id"`
	Number uint64 `json:"number"`
	Step   uint64 `json:"step"`
	// Save tells which of Mosquitto's saves the copy is of.
	Save string `json:"save"`
	// After is the LastID of the last import that ended, and EarlierBridges its Bridges.
	After          uint64   `json:"after,omitempty"`
	EarlierBridges []string `json:"earlier_bridges,omitempty"`

	// These are set at the end. Ended is a steady time, and Bridges are the client ids whose messages went to a Stream.
	Ended   int64    `json:"ended,omitempty"`
	Source  Source   `json:"source,omitzero"`
	LastID  uint64   `json:"last_id,omitempty"`
	Bridges []string `json:"bridges,omitempty"`
}

// next begins the import of another copy. If that is of the same save as one that was stopped, it goes on with that.
func (p progress) next(s *staged) progress {
	save := fmt.Sprint(s.Size, "/", s.Saved.UnixNano())
	if p.Ended == 0 && p.Save == save {
		p.ID = s.id
		return p
	}
	n := progress{ID: s.id, Save: save, Number: p.Number + 1, After: p.After, EarlierBridges: p.EarlierBridges}
	if p.Ended != 0 {
		n.After, n.EarlierBridges = p.LastID, p.Bridges
	}
	return n
}

// A Gateway has started its Destinations and sessions under a config, and has accepted no client yet.
type Gateway struct {
	Config  *config.Config
	Storage *storage.Storage
	Gate    *access.Gate
}

func readProgress(st *storage.Storage) (p progress, err error) {
	text, err := st.Control.Get(progressKey)
	if err == nil && text != nil {
		err = json.Unmarshal(text, &p)
	}
	return p, err
}

// Outdated returns the Source of a recent import, if Mosquitto has saved it again since it was read.
func Outdated(st *storage.Storage) (s Source, outdated bool) {
	p, err := readProgress(st)
	return p.Source, err == nil && p.Ended != 0 && st.Clock.Now()-p.Ended < watchedFor.Microseconds() && p.Source.Changed()
}

// Take imports the copy that waits in the data folder, if one does, and deletes it. After an error, a later call goes on from there.
func (g Gateway) Take() error {
	s, p, err := g.open()
	if s == nil {
		return err
	}
	defer s.Close()
	if p.ID != s.id {
		if p, err = g.checkNumbers(s, p.next(s)); err != nil {
			return err
		}
	} else if p.Ended != 0 {
		return s.remove()
	}
	g.Storage.Logger.Info("importing Mosquitto's database", "file", s.Path, "bytes", s.Size, "resumed", p.Step > 0)
	in := &intake{Gateway: g, db: s.db, saved: s.Saved, progress: p, stored: p.Step, hadRetained: map[string]bool{}}
	w := &walk{Database: &s.Database, config: g.Config, into: in, budget: g.Storage.Memory.Size()}
	report, err := w.run()
	if err == nil {
		err = in.flush(in.step)
	}
	if err == nil {
		err = in.last.Wait()
	}
	if err != nil {
		return err
	}
	g.record(s.Source, report)
	p = in.progress
	p.Ended, p.Source = g.Storage.Clock.Now(), s.Source
	seen := control.Change{Key: seenKey}
	if s.Exists() {
		p.LastID = s.db.LastID
		if seen.Value, err = seenIn(s.db); err != nil {
			return err
		}
	}
	for _, c := range w.clients {
		if c.isBridge && (c.omitted == nil || slices.Contains(p.EarlierBridges, c.ID)) {
			p.Bridges = append(p.Bridges, c.ID)
		}
	}
	if err := g.Storage.Control.Commit(context.Background(), control.SetJSON(progressKey, p), seen); err != nil {
		return err
	}
	return s.remove()
}

// checkNumbers has every message count as new if Mosquitto has begun its numbers again.
func (g Gateway) checkNumbers(s *staged, p progress) (progress, error) {
	if p.After == 0 || !s.Exists() {
		return p, nil
	}
	seen, err := g.Storage.Control.Get(seenKey)
	if err != nil {
		return p, err
	}
	renumbered, err := isRenumbered(s.db, p.After, seen)
	if renumbered {
		p.After = 0
	}
	return p, err
}

// open stages the Source again first, if that has changed and this user can read it.
func (g Gateway) open() (*staged, progress, error) {
	dir := g.Storage.Store.Volume().Dir()
	s, err := openStaged(dir)
	if s == nil {
		return nil, progress{}, err
	}
	p, err := readProgress(g.Storage)
	if err != nil {
		s.Close()
		return nil, p, err
	}
	if p.ID == s.id || !s.Changed() {
		return s, p, nil
	}
	newer, err := Open(s.Source, dir)
	if err == nil {
		err = newer.Stage(dir)
		newer.Close()
	}
	if err != nil {
		g.Storage.Logger.Warn("Mosquitto has saved its database since it was copied, and the newer one cannot be used", "cause", err)
		return s, p, nil
	}
	s.Close()
	s, err = openStaged(dir)
	return s, p, err
}

// record logs the outcome, and counts the messages that Mosquitto would have delivered and Sluice will not.
func (g Gateway) record(s Source, r *Report) {
	st := g.Storage
	st.Logger.Info("imported Mosquitto's database", "event", "import", "file", s.Path, "retained", r.Retained, "sessions", r.Sessions,
		"subscriptions", r.Subscriptions, "waiting", r.Owed, "for_bridges", r.Forwarded, "unreleased", r.Unreleased, "omissions", len(r.Omissions))
	for _, o := range r.Omissions {
		st.Logger.Warn("not imported from Mosquitto", "event", "drop", "what", o.String())
		place := "sessions"
		if o.Client == "" {
			place = "retained messages"
		}
		if o.reason.isLoss && o.messages > 0 {
			st.Losses.Counter(place, loss.Lost, loss.NotImported).Add(uint64(o.messages))
		}
	}
	_ = st.State.Save() // which takes the counts, and is tried again in the background
}
