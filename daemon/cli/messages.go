package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/xhit/go-str2duration/v2"

	"github.com/sluice-mq/sluice/daemon/admin"
	"github.com/sluice-mq/sluice/daemon/operate"
	"github.com/sluice-mq/sluice/router"
)

// placeFlags name a place in a Stream.
type placeFlags struct{ operate.Place }

func (f placeFlags) given() bool { return f.Offset != nil || f.Since != "" || f.Last != nil }

func (f placeFlags) place() (_ operate.Place, err error) {
	if f.Offset != nil && *f.Offset == 0 {
		f.Offset = nil // the same in every Shard, so none need be named
	}
	f.Since, err = parseTimeFlag("--since", f.Since)
	return f.Place, err
}

// parseTimeFlag turns a flag's time, or its while ago, into a time for the API.
func parseTimeFlag(flag, text string) (string, error) {
	if _, err := time.Parse(time.RFC3339, text); err == nil || text == "" {
		return text, nil
	}
	ago, err := str2duration.ParseDuration(text)
	if err != nil {
		return "", fmt.Errorf("%s %q is neither a time with its zone, such as 2026-03-01T08:00:00Z, nor a while, such as 15m", flag, text)
	}
	return time.Now().Add(-ago).Format(time.RFC3339Nano), nil
}

type tailCommand struct {
	liveFlags
	Filter string `arg:"" optional:"" help:"The Topics to show, such as 'factory/+/temp'. The default is all."`
	Stream string `placeholder:"NAME" help:"Read this Stream, by default from its last 10 records, instead of live messages."`
	placeFlags
	NoFollow  bool   `help:"Stop at the Stream's end."`
	Namespace string `placeholder:"NAME" help:"The namespace, if not the default one."`
}

func (c tailCommand) Run(ctx context.Context, p Process) error {
	if c.Stream == "" {
		if c.given() || c.Shard != nil || c.NoFollow {
			return errors.New("live messages have no past and no end; name a --stream")
		}
		return c.messages(ctx, p, operate.TapPath, operate.Tap{Namespace: c.Namespace, Filter: cmp.Or(c.Filter, "#")})
	}
	if !c.given() {
		c.Last = new(uint64(10))
	}
	place, err := c.place()
	if err != nil {
		return err
	}
	read := operate.Read{Target: target(c.Namespace, c.Stream), Filter: c.Filter}
	return c.messages(ctx, p, operate.StreamRecordsPath, operate.StreamRead{Read: read, Place: place, Follow: !c.NoFollow})
}

type lookupCommand struct {
	liveFlags
	Stream    string `arg:"" help:"The Stream to look in."`
	Key       string `xor:"key" placeholder:"TEXT" help:"The key, such as a serial number."`
	KeyBase64 string `xor:"key" name:"key-base64" placeholder:"TEXT" help:"A key that is not text."`
	Tag       string `placeholder:"TEXT" help:"The tag. With a key too, a record must have both."`
	Filter    string `placeholder:"FILTER" help:"Only these Topics, such as 'factory/+/test'."`
	Since     string `placeholder:"TIME" help:"From a time, such as 2026-03-01T08:00:00Z, or from a while ago, such as 15m."`
	Until     string `placeholder:"TIME" help:"Before a time, or before a while ago."`
	Limit     uint32 `short:"n" placeholder:"N" help:"Only the newest N. The default is all."`
	Namespace string `placeholder:"NAME" help:"Its namespace, if more than one has the name."`
}

func (c lookupCommand) Run(ctx context.Context, p Process) (err error) {
	in := operate.Lookup{
		Read: operate.Read{Target: target(c.Namespace, c.Stream), Filter: c.Filter, Limit: int(c.Limit)},
		Key:  c.Key, KeyBase64: c.KeyBase64, Tag: c.Tag,
	}
	if c.Key+c.KeyBase64+c.Tag == "" {
		return errors.New("give a --key or a --tag to look for")
	}
	if in.Since, err = parseTimeFlag("--since", c.Since); err != nil {
		return err
	}
	if in.Until, err = parseTimeFlag("--until", c.Until); err != nil {
		return err
	}
	printed, err := c.printMessages(ctx, p, operate.LookupPath, in)
	if err == nil && printed == 0 && ctx.Err() == nil {
		return errors.New("no record matches")
	}
	return err
}

// messages prints each Message that a route gives.
func (f liveFlags) messages(ctx context.Context, p Process, path string, in any) error {
	_, err := f.printMessages(ctx, p, path, in)
	return err
}

func (f liveFlags) printMessages(ctx context.Context, p Process, path string, in any) (printed int, err error) {
	dir, err := f.dataDir()
	if err != nil {
		return 0, err
	}
	lines := json.NewEncoder(p.Stdout)
	lines.SetEscapeHTML(false)
	err = admin.Follow(ctx, dir, path, in, func(m admin.Message) error {
		printed++
		if f.JSON {
			return lines.Encode(m)
		}
		if m.Damaged > 0 {
			p.errorf("(%s here could not be read: damaged on flash, or changed in the database)\n", count(m.Damaged))
		}
		place := ""
		if m.Offset != nil {
			place = fmt.Sprintf(" %d:%d", *m.Shard, *m.Offset)
		}
		body := string(m.Body())
		if m.Payload == nil {
			body = fmt.Sprintf("%q", body)
		}
		_, err := fmt.Fprintf(p.Stdout, "%s%s %s %s%s\n", m.Time.Local().Format(timeLayout), place, plain(m.Topic), plain(body), whyDead(m))
		if m.Missed > 0 {
			p.errorf("(%s more were missed, as they came too fast)\n", count(m.Missed))
		}
		return err
	})
	return printed, err
}

// whyDead is empty but for a dead letter, whose reason is what its reader wants.
func whyDead(m admin.Message) string {
	var why []string
	for _, name := range []string{"sluice-dead-route", "sluice-dead-stage", "sluice-dead-reason"} {
		for _, h := range m.Headers {
			if h[0] == name {
				why = append(why, plain(h[1]))
			}
		}
	}
	if len(why) == 0 {
		return ""
	}
	return " (dead letter: " + strings.Join(why, ": ") + ")"
}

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
