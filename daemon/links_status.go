package daemon

import (
	"github.com/sluice-mq/sluice/daemon/admin/metrics"
)

// The states of a link.
const (
	linkUp   = "up"
	linkDown = "down"
)

// A LinkStatus is what every kind of link reports. The CLI, the LEDs and the outlook read only this.
type LinkStatus struct {
	Kind string `json:"kind"`
	Name string `json:"name"`
	// State is "up" or "down", and Error says why it is down.
	State    string              `json:"state"`
	Error    string              `json:"error,omitempty"`
	Forwards []LinkForwardStatus `json:"forwards,omitempty"`
}

// A LinkForwardStatus is a Stream that a link sends.
type LinkForwardStatus struct {
	Stream  string `json:"stream"`
	Backlog uint64 `json:"backlog"`
	Sent    uint64 `json:"sent"`
	// SetAside is as the link's own kind counts them, and KeptAside is what is kept now.
	SetAside  uint64 `json:"set_aside"`
	KeptAside uint64 `json:"kept_aside"`
	// Paused says why nothing is being sent.
	Paused string `json:"paused,omitempty"`

	// asideDropped counts the records that were set aside, and that a full Stream dropped.
	asideDropped uint64
}

// addLink also adds the problems that any link can have.
func (s *Status) addLink(l LinkStatus) {
	s.Links = append(s.Links, l)
	link := l.Kind + " " + l.Name
	s.addProblemIf(l.Error != "", "%s is down: %s", link, l.Error)
	for _, f := range l.Forwards {
		s.addProblemIf(f.Paused != "", "%s has paused %s: %s", link, f.Stream, f.Paused)
		s.addProblemIf(f.KeptAside > 0, "%s has set aside %s of %s; see sluice aside", link, some(f.KeptAside, "record"), f.Stream)
		s.addProblemIf(f.KeptAside > 0 && f.asideDropped > 0,
			"the full Stream %s has dropped %s that %s had set aside; see sluice aside for the rest", f.Stream, some(f.asideDropped, "record"), link)
	}
}

func (l *links) report(s *Status) {
	for _, e := range l.snapshot() {
		e.link().report(s)
	}
}

func reportOf(link runningLink) *Status {
	s := new(Status)
	link.report(s)
	return s
}

func (l *links) metrics(s *Status, p *metrics.Page) {
	if l.addMetrics != nil {
		l.addMetrics(s, p)
	}
}

// noteWorking takes a link to work if it reports no problem, unless it is a linkSource itself.
func (l *links) noteWorking(working map[string]bool) {
	for _, e := range l.snapshot() {
		if source, ok := e.link().(linkSource); ok {
			source.noteWorking(working)
		} else {
			working[l.kind+" "+e.name] = len(reportOf(e.link()).sortedProblems()) == 0
		}
	}
}

func linksDown(s *Status) (names []string) {
	for _, l := range s.Links {
		if l.State != linkUp {
			names = append(names, l.Name)
		}
	}
	return names
}
