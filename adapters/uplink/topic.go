package uplink

import (
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/sluice-mq/sluice/adapters/internal/record"
	"github.com/sluice-mq/sluice/adapters/uplink/cluster"
)

const (
	// maxTopics caps what is remembered, here and in the producer, of the topics
	// that {topic} gives. Past it, a new producer starts with none.
	maxTopics = 1024
	// topicLife is how long a topic's settings are believed.
	topicLife = time.Hour
	// batchOverhead is more than a batch's header, and what compression adds to noise.
	batchOverhead = 128
)

// A topic is a Kafka topic that records are sent to.
type topic struct {
	cluster.Topic
	expires time.Time
	// limit caps the bytes that are in flight.
	limit, inFlight int
	stamping        stamping
	// notedBy holds the forwards whose history has this topic.
	notedBy []*forwarder
}

func (t *topic) expire() { t.expires = time.Time{} }

// checkTopics creates the topics of forwards that have yet to send, so that
// consumers find them and a mistake shows before there is a backlog.
func (s *session) checkTopics() error {
	for _, f := range s.Forwards {
		if !f.unchecked || f.pause.Waiting() {
			continue
		}
		if _, err := s.topicFor(f, ""); err == nil {
			f.unchecked = false
			f.resume()
		} else if !errors.Is(err, errPaused) {
			return err
		}
	}
	return nil
}

// topicFor returns where a forward sends a Topic, or pauses the forward.
func (s *session) topicFor(f *forwarder, from string) (*topic, error) {
	name := f.template.Name(from, s.options.StateTopic)
	t := s.topics[name]
	if t != nil && time.Now().Before(t.expires) {
		s.noteTopic(f, t)
		return t, nil
	}
	if t == nil && len(s.topics) >= maxTopics {
		if err := s.flush(); err != nil {
			return nil, err
		}
		clear(s.topics)
		return nil, errRenew
	}

	found, err := s.client.Ensure(name, nil)
	if errors.Is(err, kerr.InvalidTopicException) && !f.template.Fixed() {
		// Kafka takes a.b and a_b for the same name, and a device must not be able to block a forward.
		found, err = s.client.Ensure(record.Distinct(name), nil)
	}
	if isAnswer(err) {
		f.pauseFor(explainTopic(name, err), 0)
		return nil, errPaused
	} else if err != nil {
		return nil, err
	}
	if t == nil {
		t = &topic{}
		s.topics[name] = t
	}
	t.Topic, t.expires, t.stamping = found, time.Now().Add(topicLife), byArrival
	t.limit = found.MaxBatchBytes - found.MaxBatchBytes/256 - batchOverhead
	t.notedBy = nil
	s.noteTopic(f, t)
	return t, nil
}

// isAnswer tells what Kafka said from a failure to reach it.
func isAnswer(err error) bool {
	_, ok := errors.AsType[*kerr.Error](err)
	return ok && !errors.Is(err, kerr.SaslAuthenticationFailed) || errors.Is(err, cluster.ErrNotCreated)
}

func explainTopic(name string, err error) string {
	switch {
	case errors.Is(err, cluster.ErrNotCreated):
		return fmt.Sprintf("topic %s: %v; create it, or let this account create it", name, err)
	case errors.Is(err, kerr.TopicAuthorizationFailed):
		return fmt.Sprintf("topic %s: access denied (TOPIC_AUTHORIZATION_FAILED); grant this account Write on it", name)
	case errors.Is(err, kerr.UnsupportedCompressionType):
		return fmt.Sprintf("topic %s: the cluster does not take this compression; set another", name)
	}
	return fmt.Sprintf("topic %s: %v", name, err)
}

// TopicFor returns the Kafka topic to which a Forward's template sends a Topic.
func TopicFor(template, gateway, namespace, stream, topic, stateTopic string) string {
	return record.NewTemplate(template, gateway, namespace, stream).Name(topic, stateTopic)
}
