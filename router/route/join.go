package route

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/route/formula"
	"github.com/sluice-mq/sluice/router/sorted"
	"github.com/sluice-mq/sluice/router/topic"
	"github.com/sluice-mq/sluice/router/uvarint"
)

const joinKind = "join"

// A set is the parts that have come for one key.
type set struct {
	key   string
	parts []part
}

type part struct {
	name    string
	message router.Message
}

func (s *set) encode() []byte {
	b := uvarint.AppendSized(nil, s.key)
	for _, p := range s.parts {
		b = uvarint.AppendSized(uvarint.AppendSized(b, p.name), append(p.message.AppendHead(nil), p.message.Payload...))
	}
	return b
}

// decodeSet reads what encode wrote, which the Shard has checked. The parts point into b.
func decodeSet(b []byte) (s set) {
	in := uvarint.Reader{Rest: b}
	s.key = string(in.Sized())
	for len(in.Rest) > 0 {
		if p := (part{name: string(in.Sized())}); p.message.Decode(in.Sized()) == nil {
			s.parts = append(s.parts, p)
		}
	}
	return s
}

func (s *set) find(name string) int {
	return slices.IndexFunc(s.parts, func(p part) bool { return p.name == name })
}

// merge makes the set's Message, after its first part in the order of names, and lists what it lacks.
func (s *set) merge(names []string, time int64) (_ *item, missing []string) {
	sorted.InPlace(s.parts, func(a, b part) int { return slices.Index(names, a.name) - slices.Index(names, b.name) })
	var m router.Message
	payload := []byte("{")
	for i, p := range s.parts {
		if i == 0 {
			m = p.message
		}
		payload, _ = formula.AppendMember(payload, p.name, p.message.Payload) // it was checked when it came
		m.QoS, m.Arrived = max(m.QoS, p.message.QoS), max(m.Arrived, p.message.Arrived)
	}
	payload = append(payload, '}')
	m.Key, m.Payload, m.ContentType, m.Text = []byte(s.key), payload, jsonType, utf8.Valid(payload)
	return newItem(&m, time), slices.DeleteFunc(slices.Clone(names), func(name string) bool { return s.find(name) >= 0 })
}

type joiner struct {
	*Join
	by   *formula.Formula
	open *memory
}

func (p *pipeline) join(o *Join) stage {
	j := &joiner{o, compiled(p, formula.Compile, o.By), newMemory(o.Window.Microseconds(), p.options.MaxStateBytes)}
	return stage{memory: j.open, onExpiry: j.onExpiry, apply: func(_ context.Context, items []*item, verdict func(*item, error)) {
		for _, it := range items {
			if err := j.add(it, verdict); err != nil {
				verdict(it, err)
			}
			j.open.evict(func(e *entry) {
				early, why := j.onExpiry(e, "when max_state was reached")
				early.time = it.time
				if errors.Is(why, errDropped) {
					j.open.cutShort += uint64(len(decodeSet(e.value).parts))
				}
				verdict(early, why)
			})
		}
	}}
}

// keyOf gives a value that is to be the key of a result.
func keyOf(by *formula.Formula, it *item) (string, error) {
	key, err := by.Name(&it.Message)
	if err == nil {
		key, err = label(key)
	}
	if err == nil && key == "" {
		err = errors.New("its key is empty")
	}
	return key, err
}

func (j *joiner) add(it *item, verdict func(*item, error)) error {
	which := slices.IndexFunc(j.Topics, func(filter string) bool { return topic.Match(filter, it.Topic) })
	if which < 0 {
		return errors.New("its Topic is none of those that are joined")
	}
	key, err := keyOf(j.by, it)
	if err != nil {
		return err
	}
	if !utf8.Valid(it.Payload) {
		if _, err := formula.AppendMember(nil, "", it.Payload); err != nil {
			return fmt.Errorf("the payload cannot be joined: %w", err)
		}
	}

	s, id := set{key: key}, digest(key)
	e := j.open.get(id)
	if e != nil && j.open.over(e, it.time) {
		verdict(j.onExpiry(e, "when the window ended"))
		e = nil
	}
	if e == nil {
		e = j.open.begin(id, it.time, nil)
	} else {
		s = decodeSet(e.value)
	}
	if i := s.find(j.Names[which]); i >= 0 {
		verdict(newItem(new(s.parts[i].message), it.time), fmt.Errorf("%w: a later %s took its place", errDropped, j.Names[which]))
		s.parts = slices.Delete(s.parts, i, i+1)
	}
	s.parts = append(s.parts, part{j.Names[which], it.Message})
	if slices.ContainsFunc(j.Names, func(name string) bool { return s.find(name) < 0 }) {
		j.open.update(e, s.encode())
		return errHeld
	}
	j.open.remove(e)
	whole, _ := s.merge(j.Names, it.time)
	verdict(whole, nil)
	return nil
}

func (j *joiner) onExpiry(e *entry, why string) (*item, error) {
	s := decodeSet(e.value)
	it, missing := s.merge(j.Names, e.since+j.open.window)
	if len(missing) == 0 { // a reload has taken away the Topic that it waited for
		return it, nil
	}
	return it, j.Incomplete.verdict(fmt.Errorf("the set lacked %s %s", strings.Join(missing, ", "), why))
}
