package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/sluice-mq/sluice/daemon/operate"
	"github.com/sluice-mq/sluice/router"
)

// maxPubBytes leaves room for base64 within the API's limit.
const maxPubBytes = 1 << 20

type pubCommand struct {
	liveFlags
	Topic       string   `arg:"" help:"The Topic."`
	Payload     string   `arg:"" optional:"" help:"The payload, or - to read it from standard input."`
	Key         *string  `help:"The message's key."`
	Tag         []string `sep:"none" placeholder:"TEXT" help:"A tag. It may be given again."`
	Header      []string `short:"H" sep:"none" placeholder:"NAME=VALUE" help:"A header. It may be given again."`
	ContentType string   `placeholder:"TYPE" help:"The payload's content type."`
	Retain      bool     `short:"r" help:"Keep it as the Topic's retained message."`
	Namespace   string   `placeholder:"NAME" help:"The namespace, if not the default one."`
}

// checkText refuses what the API's JSON would change.
func checkText(name string, texts ...string) error {
	for _, text := range texts {
		if !utf8.ValidString(text) {
			return fmt.Errorf("the %s %q is not UTF-8; convert it, as only the payload may hold other bytes", name, text)
		}
	}
	return nil
}

func (c pubCommand) Run(ctx context.Context, p Process) error {
	err := cmp.Or(
		checkText("Topic", c.Topic), checkText("key", string(bytesOf(c.Key))), checkText("tag", c.Tag...),
		checkText("header", c.Header...), checkText("content type", c.ContentType), checkText("namespace", c.Namespace),
	)
	if err != nil {
		return err
	}
	in := operate.Publish{Namespace: c.Namespace, Topic: c.Topic, PayloadBase64: []byte(c.Payload), Key: c.Key, ContentType: c.ContentType, Retain: c.Retain}
	if c.Payload == "-" {
		if in.PayloadBase64, err = io.ReadAll(io.LimitReader(p.Stdin, maxPubBytes+1)); err != nil {
			return err
		}
	}
	if len(in.PayloadBase64) > maxPubBytes {
		return fmt.Errorf("the payload is over %s; send it with an MQTT client", size(maxPubBytes))
	}
	for _, header := range c.Header {
		name, value, ok := strings.Cut(header, "=")
		if !ok {
			return fmt.Errorf("the header %q has no =; write NAME=VALUE", header)
		}
		in.Headers = append(in.Headers, [2]string{name, value})
	}
	for _, tag := range c.Tag {
		in.Headers = append(in.Headers, [2]string{router.TagHeader, tag})
	}
	return post(ctx, p, c.liveFlags, operate.PublishPath, in, describePublished)
}

func describePublished(out operate.Published) string {
	parts := []string{"published"}
	if len(out.StoredIn) > 0 || len(out.Routes) == 0 {
		parts = append(parts, "stored in "+cmp.Or(strings.Join(out.StoredIn, ", "), "no Stream, Queue or Table"))
	}
	if len(out.Routes) > 0 {
		parts = append(parts, "taken by route "+strings.Join(out.Routes, ", route "))
	}
	return strings.Join(parts, "; ")
}
