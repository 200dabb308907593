package route

import (
	"cmp"
	"time"
)

// Options define a Route.
type Options struct {
	Namespace, Name string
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
type Stage struct {
	Where       string
	Map         *Map
	Deduplicate *Deduplicate
	Deadband    *Deadband
	Join        *Join
	Enrich      *Enrich
	RPC         *RPC
}

// Waits reports whether the Stage cannot be part of a publish. Besides those that
// take time, that is any with state: a publish may yet be refused, and its
// repeat would then be taken for a duplicate.
func (s Stage) Waits() bool { return s.Where == "" && s.Map == nil }

// A Map has an expression for each part of the Message that it rewrites.
type Map struct{ Payload, Key, Tags, Headers, ContentType string }

// Deduplicate drops a Message if one with the same value of By passed within the Window.
type Deduplicate struct {
	By     string
	Window time.Duration
}

// A Deadband drops a Message whose Value is within Change of the last that
// passed with the same value of By, unless that was MaxSilence ago (0 for never).
type Deadband struct {
	By, Value  string
	Change     float64
	MaxSilence time.Duration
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
	Topics, Names []string
	By            string
	Window        time.Duration
	Incomplete    Rule
}

// Enrich sets the member Into to the row of a Table whose key is By.
type Enrich struct {
	Table, By, Into string
	Missing         Rule
}

// An RPC asks a responder. The answer becomes the payload, or its member Into.
type RPC struct {
	Topic, Into          string
	Timeout              time.Duration
	Retries, Concurrency int
}
