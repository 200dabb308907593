package uplink

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/sluice-mq/sluice/adapters/internal/record"
	"github.com/sluice-mq/sluice/adapters/uplink/cluster"
	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/wal"
)

const (
	// lookupBytes is about what it costs on the link to look up a topic.
	lookupBytes = 512
	// lookupRoundTrips is how many it takes to find, create and describe topics, with one to spare.
	lookupRoundTrips = 5
	// The records that are read ahead, to find the topics that come next, are capped by these.
	readAheadRecords = 4096
	readAheadBytes   = 2 << 20
)

// A lookupSize is how many topics are looked up together. It grows until their bytes, or their creation,
// add a second to the round trips. So a long link makes few lookups, and on a slow one an urgent record waits little.
type lookupSize struct{ topics, most int }

func newLookupSize(w window) lookupSize {
	return lookupSize{topics: w.bytes / lookupBytes, most: cluster.MaxTopicsAsked}
}

// observe learns from a lookup of so many topics. roundTrip is 0 while it is unknown.
func (z *lookupSize) observe(topics int, took, roundTrip time.Duration) {
	switch extra := took - lookupRoundTrips*roundTrip; {
	case roundTrip == 0 || topics <= z.topics/2:
	case extra < time.Second/2:
		z.topics = min(2*z.topics, z.most)
	case extra > 2*time.Second:
		z.topics = max(z.topics/2, min(minWindow/lookupBytes, z.most))
	}
}

// topicsAhead adds, to a topic that must be looked up, those that the sender's next records will need.
// It notes them in the sender, along with the known ones that it meets.
func (s *session) topicsAhead(l *sender, name string) []string {
	f, names := l.forward, []string{name}
	l.topicsAhead = map[string]bool{name: true}
	if f.template.Fixed() || f.pause.Active() {
		return names
	}
	share := s.readAheadShare()
	// Kafka refuses a name that differs from another only in . and _, but only if that one was made first.
	listed := map[string]bool{strings.ReplaceAll(name, ".", "_"): true}
	soon := time.Now().Add(topicLife / 10)
	page, ahead := &s.page, wal.Page{MaxBytes: 64 << 10}
	for records, bytes := 0, 0; ; page = &ahead {
		for _, r := range page.Records {
			if len(names) >= s.lookupSize.topics || len(l.topicsAhead) >= share ||
				records >= readAheadRecords || bytes >= readAheadBytes || r.Offset >= l.End() {
				return names
			}
			records, bytes = records+1, bytes+len(r.Data)
			var m router.Message
			if _, data := l.Source.Open(r); r.Offset < l.NextOffset() || m.Decode(data) != nil || record.CameDown(&m) || l.leavesOut(&m) {
				continue
			}
			name := s.nameFor(f, m.Topic)
			l.topicsAhead[name] = true
			if t := s.topics[name]; t != nil && soon.Before(t.expires) {
				continue
			}
			if plain := strings.ReplaceAll(name, ".", "_"); !listed[plain] {
				listed[plain], names = true, append(names, name)
			}
		}
		// What cannot be read now is met, and accounted for, in its turn.
		next := page.Next
		ahead.Hint = page.Hint
		if next >= l.End() || l.Source.Log().ReadContext(wal.NoWait, next, &ahead) != nil || ahead.Next <= next {
			return names
		}
	}
}

// readAheadShare caps a sender's topics ahead, so that those of all senders take half of the topics that are remembered.
func (u *Uplink) readAheadShare() int {
	senders := 0
	for _, l := range u.senders {
		if !l.forward.template.Fixed() {
			senders++
		}
	}
	return u.topicCap() / 2 / max(senders, 1)
}

// lookUp finds or creates topics, and returns the first. If Kafka refuses that one, it pauses the forward.
// It leaves any other that Kafka refuses until its own record is next.
func (s *session) lookUp(f *forwarder, names []string) (*topic, error) {
	began := time.Now()
	found, err := s.ensure(f, names)
	s.lookupSize.observe(len(names), time.Since(began), s.window.fastest)
	if err == nil && found[0].Err != nil && len(names) > 1 {
		// A cluster may refuse to make so many partitions at once.
		if found, err = s.ensure(f, names[:1]); err == nil && found[0].Err == nil {
			s.lookupSize = lookupSize{topics: len(names) / 2, most: len(names) / 2}
		}
	}
	if err == nil {
		err = found[0].Err
	}
	if isAnswer(err) {
		f.pauseFor(explainTopic(names[0], err), 0)
		return nil, errPaused
	} else if err != nil {
		return nil, err
	}
	found = slices.DeleteFunc(found, func(t cluster.Found) bool { return t.Err != nil })

	// A key moves to another partition only once all that went before is confirmed.
	grown, renew := false, false
	for _, now := range found {
		if t := s.topics[now.Name]; t != nil && now.Partitions > t.Partitions {
			grown, renew = true, renew || t.named
		}
	}
	if grown {
		if err := s.flush(); err != nil {
			return nil, err
		}
	}
	topics := make([]*topic, len(found))
	for i, now := range found {
		topics[i] = s.remember(now.Topic)
	}
	s.noteTopics(f, topics...)
	s.forgetExcessTopics()
	if renew {
		return nil, errRenew // the library may not know of the new partitions
	}
	return topics[0], nil
}

// ensure finds or creates topics, under another name where Kafka cannot take the template's.
func (s *session) ensure(f *forwarder, names []string) ([]cluster.Found, error) {
	found, err := s.client.EnsureAll(names, nil)
	if err != nil || f.template.Fixed() {
		return found, err
	}
	// Kafka takes a.b and a_b for the same name, and a device must not be able to block a forward.
	var refused []int
	var others []string
	for i, t := range found {
		if errors.Is(t.Err, kerr.InvalidTopicException) {
			refused, others = append(refused, i), append(others, record.Distinct(names[i]))
		}
	}
	if len(others) == 0 {
		return found, nil
	}
	again, err := s.client.EnsureAll(others, nil)
	for i, t := range again {
		found[refused[i]] = t
		if t.Err == nil {
			s.distinct[names[refused[i]]] = true
		}
	}
	return found, err
}
