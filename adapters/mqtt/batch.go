package mqtt

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/queue"
	"github.com/sluice-mq/sluice/wal"
)

// These keep the memory that a batch takes in proportion to its packet.
const (
	maxBatchMessages = 1000
	// maxBatchLabels caps its headers and tags together.
	maxBatchLabels = 16_000
)

// A batchItem is one message of a batch, with the names that the HTTP API has.
type batchItem struct {
	Topic             string          `json:"topic"`
	Payload           *string         `json:"payload"`
	PayloadBase64     []byte          `json:"payload_base64"`
	Key               *string         `json:"key"`
	Tags              json.RawMessage `json:"tags"`
	Headers           json.RawMessage `json:"headers"`
	ContentType       string          `json:"content_type"`
	ReplyTo           string          `json:"reply_to"`
	Correlation       *string         `json:"correlation"`
	CorrelationBase64 []byte          `json:"correlation_base64"`
	ExpirySeconds     uint32          `json:"expiry_seconds"`
	Retain            bool            `json:"retain"`
}

func (c *conn) publishBatch(a *arrival, rest string) (ticket wal.Ticket, err error) {
	if rest != "" {
		return ticket, refusal(codeBadTopic, "a batch goes to $batch, with nothing after it")
	}
	err = onOwnStack(func() error {
		messages, err := c.parseBatch(&a.message)
		if err == nil {
			batch := router.Publish{Messages: messages, AllOrNothing: true, Also: a.publish.Also, After: a.publish.After, Sequence: a.publish.Sequence, Sender: a.publish.Sender}
			ticket, err = queue.PublishChecked(c.ctx, c.handle, &batch)
		}
		return err
	})
	return ticket, err
}

// parseBatch gives the Messages in a carrier's payload, each with the carrier's QoS and sender.
func (c *conn) parseBatch(carrier *router.Message) (messages []*router.Message, err error) {
	defer func() {
		if err != nil {
			c.tenant.invalid.Add(1) // how many it was meant to hold is not known
		}
	}()
	text := bytes.TrimPrefix(carrier.Payload, []byte("\ufeff"))
	if !utf8.Valid(text) { // which the decoder would quietly change
		return nil, refusal(codeBadPayload, "the batch is not UTF-8; put bytes in payload_base64")
	}
	labels := 0
	err = eachInArray(text, func(item *batchItem) error {
		if len(messages) == maxBatchMessages {
			return fmt.Errorf("a batch may have %d messages", maxBatchMessages)
		}
		m := &router.Message{QoS: carrier.QoS, Sender: carrier.Sender}
		if item.ExpirySeconds > 0 {
			m.Expires = c.now() + int64(item.ExpirySeconds)*1e6
		}
		messages = append(messages, m)
		return item.fill(m, &labels)
	})
	if err == nil && len(messages) == 0 {
		err = errors.New("it has no messages")
	}
	if err != nil {
		return nil, refusal(codeBadPayload, "the batch must be a JSON array of messages: %.300s", err)
	}
	return messages, nil
}

func (item *batchItem) fill(m *router.Message, labels *int) error {
	switch {
	case isCommand(item.Topic):
		return errors.New("its topic is a command, which cannot be batched")
	case item.Topic == "":
		return errors.New("it has no topic")
	case item.Payload != nil && item.PayloadBase64 != nil, item.Correlation != nil && item.CorrelationBase64 != nil:
		return errors.New("it has both a field and its _base64 twin")
	case strings.ContainsAny(item.ReplyTo, "+#"):
		return errors.New("its reply_to has a wildcard")
	}
	m.Topic, m.ContentType, m.ReplyTo, m.Retain = item.Topic, item.ContentType, item.ReplyTo, item.Retain
	m.Payload, m.Key = bytesOf(item.Payload, item.PayloadBase64), bytesOf(item.Key, nil)
	m.Correlation = bytesOf(item.Correlation, item.CorrelationBase64)
	label := func(name, value string) error {
		if *labels++; *labels > maxBatchLabels {
			return fmt.Errorf("a batch may have %d headers and tags in all", maxBatchLabels)
		}
		m.AddHeader(name, value)
		return nil
	}
	if err := eachInArray(item.Tags, func(tag *string) error { return label(router.TagHeader, *tag) }); err != nil {
		return fmt.Errorf("tags: %w", err)
	}
	if err := eachInArray(item.Headers, func(h *[3]*string) error {
		if h[0] == nil || h[1] == nil || h[2] != nil {
			return errors.New("it is not a name and a value")
		}
		return label(*h[0], *h[1])
	}); err != nil {
		return fmt.Errorf("headers: %w", err)
	}
	return nil
}

func bytesOf(text *string, otherwise []byte) []byte {
	if text == nil {
		return otherwise
	}
	return append([]byte{}, *text...)
}

// eachInArray decodes one element at a time, so that visit can stop at a limit.
// Nothing at all, or null, is an empty array.
func eachInArray[T any](text []byte, visit func(*T) error) error {
	if len(text) == 0 || string(text) == "null" {
		return nil
	}
	d := json.NewDecoder(bytes.NewReader(text))
	d.DisallowUnknownFields()
	if first, _ := d.Token(); first != json.Delim('[') {
		return errors.New("it does not start with [")
	}
	for i := 1; d.More(); i++ {
		var element T
		err := d.Decode(&element)
		if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
			err = fmt.Errorf("%s cannot be a JSON %s", cmp.Or(wrong.Field, "it"), wrong.Value)
		} else if err == nil {
			err = visit(&element)
		}
		if err != nil {
			return fmt.Errorf("number %d: %w", i, err)
		}
	}
	if last, _ := d.Token(); last != json.Delim(']') {
		return errors.New("it does not end with ]")
	}
	if _, err := d.Token(); !errors.Is(err, io.EOF) {
		return errors.New("something follows its ]")
	}
	return nil
}
