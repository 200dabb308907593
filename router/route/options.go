package route

import (
	"cmp"
	"time"
)

// Options define a Route.
type Options struct {
	Namespace, Name string
	// Gateway is the gateway's id, for expressions and templates.
	Gateway string
	// From are Topic filters. With FromStream they narrow what is read.
	From                  []string
	FromStream, FromQueue string
	// Inbox is the Stream in which Messages from filters wait, if any Stage [Stage.Waits].
	Inbox  string
	Stages []Stage

	// To is a template; without it the Topic stays. With ToStream or ToQueue, nothing else gets the Message.
	To                string
	ToStream, ToQueue string
	ToNamespace       string
	Retain            bool
	// Dead letters go to DeadQueue if that is set, and otherwise to DeadStream.
	DeadQueue, DeadStream string

	// MaxStateBytes caps the state of each Stage, and MaxBytes each Message that is made.
	MaxStateBytes, MaxBytes int
}

// Reader names the Route's Cursor on the Stream that it reads.
func Reader(route string) string { return "route:" + route }

// Stream names the Stream on which the Route needs a Cursor, if any.
func (o *Options) Stream() string { return cmp.Or(o.Inbox, o.FromStream) }

// A Stage is one step of a pipeline. Just one of its fields is set.
// It is also the config's [[routes.NAME.stage]], so daemon/config explains the tags.
type Stage struct {
	Where       string       `toml:"where" formula:"condition"`
	Map         *Map         `toml:"map"`
	Deduplicate *Deduplicate `toml:"deduplicate"`
	Deadband    *Deadband    `toml:"deadband"`
	Join        *Join        `toml:"join"`
	Enrich      *Enrich      `toml:"enrich"`
	RPC         *RPC         `toml:"rpc"`
	Split       string       `toml:"split" formula:"value"`
	Aggregate   *Aggregate   `toml:"aggregate"`
}

// Waits reports whether the Stage cannot be part of a publish. Besides those that
// take time, that is any with state: a publish may yet be refused, and its
// repeat would then be taken for a duplicate. A split may make more than one write can take.
func (s Stage) Waits() bool { return s.Where == "" && s.Map == nil }

// A Map has an expression for each part of the Message that it rewrites.
type Map struct {
	Payload     string `toml:"payload" formula:"value"`
	Key         string `toml:"key" formula:"value"`
	Tags        string `toml:"tags" formula:"value"`
	Headers     string `toml:"headers" formula:"value"`
	ContentType string `toml:"content_type"`
}

// Deduplicate drops a Message if one with the same value of By passed within the Window.
type Deduplicate struct {
	By     string        `toml:"by" required:"\"json.serial\"" formula:"value"`
	Window time.Duration `toml:"window" required:"\"1m\"" min:"1ms"`
}

// A Deadband drops a Message whose Value is within Change of the last that
// passed with the same value of By, unless that was MaxSilence ago (0 for never).
type Deadband struct {
	Value      string        `toml:"value" required:"\"json.celsius\"" formula:"value"`
	Change     float64       `toml:"change" default:"0"`
	By         string        `toml:"by" default:"topic" formula:"value"`
	MaxSilence time.Duration `toml:"max_silence" default:"off" min:"1ms"`
}

// An Aggregate makes one Message of the Values in each Window, for each value of By or else for each Topic.
type Aggregate struct {
	Value  string        `toml:"value" required:"\"json.value\"" formula:"value"`
	Window time.Duration `toml:"window" required:"\"1m\"" min:"1ms" max:"366d"`
	By     string        `toml:"by" formula:"value"`
}

// A Rule says what becomes of a Message that lacks something.
type Rule string

// The Rules.
const (
	Send       Rule = "send"
	Drop       Rule = "drop"
	DeadLetter Rule = "dead_letter"
)

// A Join makes one Message of one from each of its Topics, all with the same value of By.
type Join struct {
	// Topics are filters, and Names their members in the result.
	Topics     []string      `toml:"topics" required:"[\"press/+/force\", \"press/+/vision\"]"`
	Names      []string      `toml:"names"`
	By         string        `toml:"by" default:"key" formula:"value"`
	Window     time.Duration `toml:"window" required:"\"30s\"" min:"1ms"`
	Incomplete Rule          `toml:"incomplete" default:"dead_letter" oneof:"dead_letter send drop"`
}

// Enrich sets the member Into, by default named as the Table, to the row of a Table whose key is By.
type Enrich struct {
	Table   string `toml:"table" required:"\"orders\""`
	By      string `toml:"by" default:"key" formula:"value"`
	Into    string `toml:"into"`
	Missing Rule   `toml:"missing" default:"dead_letter" oneof:"dead_letter send drop"`
}

// An RPC asks a responder. The answer becomes the payload, or its member Into.
type RPC struct {
	Topic       string        `toml:"topic" required:"\"vision/classify\""`
	Into        string        `toml:"into"`
	Timeout     time.Duration `toml:"timeout" default:"5s" min:"10ms" max:"10m"`
	Retries     int           `toml:"retries" default:"2" min:"0" max:"100"`
	Concurrency int           `toml:"concurrency" default:"8" min:"1" max:"64"`
}
