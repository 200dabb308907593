package formula

import (
	"errors"
	"fmt"
	"strings"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/topic"
)

// A Template makes a Topic. In its text {topic} stands for the Message's Topic,
// and any other {expression} for all or part of one level, so that what a device
// sends cannot steer a Message elsewhere.
type Template struct{ pieces []piece }

// A piece is text, a Formula, or else the Topic.
type piece struct {
	text    string
	formula *Formula
}

// ParseTemplate compiles a Template.
func ParseTemplate(text string) (*Template, error) {
	t, sample := new(Template), ""
	for text != "" {
		before, rest, opened := strings.Cut(text, "{")
		source, after, closed := strings.Cut(rest, "}")
		if opened != closed || strings.Contains(before, "}") || strings.Contains(source, "{") {
			return nil, errors.New("a brace is not paired; write {topic}, or an expression such as {levels[1]} or {json.line}")
		}
		sample += before
		if before != "" {
			t.pieces = append(t.pieces, piece{text: before})
		}
		text = after
		if !opened {
			break
		}
		var p piece
		if strings.TrimSpace(source) != "topic" {
			var err error
			if p.formula, err = Compile(source); err != nil {
				return nil, err
			}
		}
		t.pieces, sample = append(t.pieces, p), sample+"x"
	}
	return t, topic.Check(sample)
}

// SetGateway is [Formula.SetGateway] for each of the Template's expressions.
func (t *Template) SetGateway(id string) {
	for i, p := range t.pieces {
		switch {
		case p.formula == nil:
		case strings.TrimSpace(p.formula.source) == "gateway" && id != "":
			t.pieces[i] = piece{text: id} // so that MayMatch knows it
		default:
			p.formula.SetGateway(id)
		}
	}
}

// Topic fills in the Template.
func (t *Template) Topic(m *router.Message) (name string, err error) {
	for _, p := range t.pieces {
		switch {
		case p.text != "":
			name += p.text
		case p.formula == nil:
			name += m.Topic
		default:
			level, err := p.formula.Name(m)
			if err != nil {
				return "", err
			} else if level == "" || strings.ContainsAny(level, "/+#") || name == "" && level[0] == '$' {
				return "", fmt.Errorf("%q cannot be a level of the Topic", clip(level))
			}
			name += level
		}
	}
	return name, nil
}

// unknown stands for a Formula's value. No Topic holds it.
const unknown = "\x00"

// AnyTopic, given to MayMatch, also stands for the Topics that start with $.
const AnyTopic = "$#"

// MayMatch reports whether a filter could match what the Template makes of a
// Topic that matches from. It may say so wrongly, but never misses one.
func (t *Template) MayMatch(from, filter string) bool {
	var text string
	for _, p := range t.pieces {
		switch {
		case p.text != "":
			text += p.text
		case p.formula == nil:
			text += from
		default:
			text += unknown
		}
	}
	made := widen(text)
	if strings.HasPrefix(text, "$") && !strings.HasPrefix(made, "$") {
		filter = strings.TrimLeft(filter, "$") // or the wildcard that took its place would not match
	}
	return topic.Overlap(made, filter)
}

// widen makes a whole wildcard of each level that has one in it.
func widen(text string) string {
	levels := strings.Split(text, "/")
	for i, level := range levels {
		switch {
		case strings.Contains(level, "#"):
			// As a/# also matches a, what follows it may join the level before.
			if i > 0 && level != "#" && strings.HasPrefix(level, "#") {
				i--
			}
			return strings.Join(append(levels[:i], "#"), "/")
		case strings.ContainsAny(level, "+"+unknown):
			levels[i] = "+"
		}
	}
	return strings.Join(levels, "/")
}
