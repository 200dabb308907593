package kafka

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/sluice-mq/sluice/adapters/kafka/internal/batch"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/budget"
	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/router/replay"
	"github.com/sluice-mq/sluice/router/topic"
	"github.com/sluice-mq/sluice/wal"
)

// A refusalError is one of Kafka's errors, in the gateway's words.
type refusalError struct {
	kind *kerr.Error
	text string
}

func refusal(kind *kerr.Error, format string, args ...any) error {
	return &refusalError{kind, fmt.Sprintf(format, args...)}
}

func (r *refusalError) Error() string { return r.text }
func (r *refusalError) Unwrap() error { return r.kind }

// codeOf finds Kafka's code for an error about a topic. Storage's errors are ones that clients retry.
func codeOf(err error) int16 {
	if err == nil {
		return 0
	}
	if kind, ok := errors.AsType[*kerr.Error](err); ok {
		return kind.Code
	}
	for _, pair := range [...]struct {
		cause error
		kind  *kerr.Error
	}{
		{access.ErrDenied, kerr.TopicAuthorizationFailed},
		{namespace.ErrExists, kerr.TopicAlreadyExists},
		{feed.ErrNotFound, kerr.UnknownTopicOrPartition},
		{feed.ErrLimit, kerr.PolicyViolation},
		{budget.ErrNoMemory, kerr.PolicyViolation},
		{feed.ErrConflict, kerr.PolicyViolation},
		{topic.ErrInvalid, kerr.InvalidTopicException},
		{replay.ErrNotes, kerr.OffsetMetadataTooLarge},
		{batch.ErrCorrupt, kerr.CorruptMessage},
		{batch.ErrInvalid, kerr.InvalidRecord},
		{batch.ErrOldFormat, kerr.UnsupportedForMessageFormat},
		{batch.ErrTransactional, kerr.UnsupportedVersion},
		{batch.ErrCodec, kerr.UnsupportedCompressionType},
		{batch.ErrTooLarge, kerr.MessageTooLarge},
		{wal.ErrClosed, kerr.NotLeaderForPartition},
		{context.Canceled, kerr.NotLeaderForPartition},
	} {
		if errors.Is(err, pair.cause) {
			return pair.kind.Code
		}
	}
	return kerr.KafkaStorageError.Code
}

func explain(err error) (code int16, message *string) {
	if err == nil {
		return 0, nil
	}
	return codeOf(err), new(err.Error())
}

// maxItems caps the topics, partitions or groups that one request names.
const maxItems = 2048

var errTooMany = fmt.Errorf("a request names over %d topics, partitions or groups", maxItems)

// distinct drops repeats, or a short request could ask for a vast response.
func distinct[T any, K comparable](items []T, key func(T) K) ([]T, error) {
	if len(items) > maxItems {
		return nil, errTooMany
	}
	seen, kept := map[K]bool{}, items[:0]
	for _, item := range items {
		if k := key(item); !seen[k] {
			seen[k], kept = true, append(kept, item)
		}
	}
	return kept, nil
}

func itself[T any](item T) T { return item }

// checkCount refuses a request with too many topics and partitions.
func checkCount[T any](topics []T, partitions func(T) int) error {
	count := len(topics)
	for _, t := range topics {
		count += partitions(t)
	}
	if count > maxItems {
		return errTooMany
	}
	return nil
}

func deref(text *string) string {
	if text == nil {
		return ""
	}
	return *text
}
