package queue

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/budget"
	"github.com/sluice-mq/sluice/router/control"
	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/router/sorted"
	"github.com/sluice-mq/sluice/router/topic"
)

const ruleKind = "queue-rule"

// A Rule is a filter that a client has added to a Queue.
type Rule struct {
	// Label is the client's name for it. A Queue has one Rule of each.
	Label string
	// Pattern is a filter in which # may be any level.
	Pattern string
	// Transient has the Rule removed at the next start.
	Transient bool
}

// Filter is the narrowest one that matches all that the Pattern does.
func (r Rule) Filter() string {
	if i := strings.Index("/"+r.Pattern, "/#/"); i >= 0 {
		return r.Pattern[:i+1]
	}
	return r.Pattern
}

type boundRule struct {
	Rule
	binding *router.Binding
}

// Rules lists those in force, by Label.
func (q *Queue) Rules() (rules []Rule) {
	q.rulesMu.Lock()
	defer q.rulesMu.Unlock()
	for _, r := range q.rules {
		rules = append(rules, r.Rule)
	}
	sorted.InPlace(rules, func(a, b Rule) int { return strings.Compare(a.Label, b.Label) })
	return rules
}

type storedRule struct {
	Pattern string `json:"pattern"`
	Run     string `json:"run,omitempty"`
}

// A pattern narrows a Binding to the Topics that match its levels.
type pattern []string

// MayRead goes back only to the last #, so it takes at most levels × levels steps.
func (p pattern) MayRead(topicName string) bool {
	levels := strings.Split(topicName, "/")
	at, star, resume := 0, -1, 0
	for i := 0; i < len(levels); {
		switch {
		case at < len(p) && p[at] == "#":
			star, resume, at = at, i, at+1
		case at < len(p) && (p[at] == "+" || p[at] == levels[i]):
			at, i = at+1, i+1
		case star >= 0:
			resume++
			at, i = star+1, resume
		default:
			return false
		}
	}
	for at < len(p) && p[at] == "#" {
		at++
	}
	return at == len(p)
}

// Match implements [namespace.SelfBinder].
func (q *Queue) Match(topicName string) string {
	if topicName == q.Address() {
		return topicName
	}
	for _, r := range q.Rules() {
		if topic.Match(r.Filter(), topicName) && pattern(strings.Split(r.Pattern, "/")).MayRead(topicName) {
			return r.Pattern
		}
	}
	return ""
}

func (q *Queue) ruleKey(label string) string { return q.key(ruleKind) + "/" + label }

// bindRule puts a Rule in force. The caller holds the Set's lock.
func (q *Queue) bindRule(r Rule) error {
	var narrow router.Reader
	if r.Filter() != r.Pattern {
		narrow = pattern(strings.Split(r.Pattern, "/"))
	}
	b, err := q.set.Namespace().Router().BindFor(narrow, q, r.Filter(), nil)
	if err != nil {
		return err
	}
	q.rulesMu.Lock()
	defer q.rulesMu.Unlock()
	q.rules[r.Label] = boundRule{r, b}
	return nil
}

// unbindRules undoes bindRule.
func (q *Queue) unbindRules(labels []string) {
	q.rulesMu.Lock()
	defer q.rulesMu.Unlock()
	for _, label := range labels {
		q.rules[label].binding.Remove()
		delete(q.rules, label)
	}
}

// readRules reads the stored Rules, and prepares to remove the transient ones of an earlier run.
func (q *Queue) readRules() error {
	stored, err := q.storage.Control.Scan(q.ruleKey(""))
	for label, value := range stored {
		var r storedRule
		err = cmp.Or(err, json.Unmarshal(value, &r))
		if r.Run != "" && r.Run != q.set.Namespace().Run() {
			q.staleRules = append(q.staleRules, control.Change{Key: q.ruleKey(label)})
		} else {
			q.storedRules = append(q.storedRules, Rule{Label: label, Pattern: r.Pattern})
		}
	}
	return err
}

// startRules binds those of the predecessor, or else those that were stored.
func (q *Queue) startRules(predecessor *Queue) {
	rules, stale := q.storedRules, q.staleRules
	q.storedRules, q.staleRules = nil, nil
	if predecessor != nil {
		rules = predecessor.Rules()
	} else {
		_ = q.storage.Control.Commit(context.Background(), stale...) // or else at the next start
	}
	for _, r := range rules {
		if err := q.bindRule(r); err != nil {
			q.storage.Logger.Warn("a Queue's binding takes no messages, since it is past the limits", "queue", q.owner.Name, "cause", err)
		}
	}
}

// AddRule durably adds a Rule to a Queue, unless that has one with its Label.
// The limit is on the Rules of the whole Set.
func AddRule(ctx context.Context, set *Set, name string, r Rule, limit int) error {
	n := set.Namespace()
	if err := n.Limits().CheckFilter(r.Filter()); err != nil {
		return err
	}
	return set.Locked(func() error {
		q, count := set.Get(name), 0
		for _, other := range set.List() {
			count += len(other.rules)
		}
		switch {
		case q == nil:
			return fmt.Errorf("%w: there is no Queue %s", feed.ErrNotFound, name)
		case q.rules[r.Label].binding != nil:
			return nil
		case count >= limit:
			return fmt.Errorf("%w: the Queues have %d bindings already", feed.ErrLimit, count)
		}
		if err := q.storage.Memory.Check(budget.Definition("binding"), int64(4*len(r.Filter()))); err != nil {
			return err
		}
		stored := storedRule{Pattern: r.Pattern}
		if r.Transient || q.current().Terms.Transient {
			stored.Run = n.Run()
		}
		if err := q.storage.Control.Commit(ctx, control.SetJSON(q.ruleKey(r.Label), stored)); err != nil {
			return err
		}
		return q.bindRule(r)
	})
}

// removeRules durably removes the Rules that match, from every open Queue.
func removeRules(ctx context.Context, set *Set, match func(queue, label string) bool) error {
	return set.Locked(func() error {
		var changes []control.Change
		labels := map[*Queue][]string{}
		for _, q := range set.List() {
			for label := range q.rules {
				if match(q.owner.Name, label) {
					labels[q], changes = append(labels[q], label), append(changes, control.Change{Key: q.ruleKey(label)})
				}
			}
		}
		if err := set.Namespace().Storage().Control.Commit(ctx, changes...); err != nil {
			return err
		}
		for q, gone := range labels {
			q.unbindRules(gone)
		}
		return nil
	})
}
