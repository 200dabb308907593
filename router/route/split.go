package route

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/control"
	"github.com/sluice-mq/sluice/router/route/formula"
	"github.com/sluice-mq/sluice/router/uvarint"
)

const (
	splitKind = "split"
	// elementHeader has an element's index or its member's name, until the target.
	elementHeader = "sluice-element"
	// All that is split from one Message may take splitFactor times the largest Message, or 256 MiB
	// if that is more. Each element counts elementOverhead, so this also caps their number.
	splitFactor     = 256
	elementOverhead = 64
	// progressSuffix, after the id of a stored list, names the entry that says how far it has got.
	progressSuffix = "+"
)

// A splitter lets out the elements of its lists a few at a time. A list is stored only if a commit
// comes in the middle of it, and after that only how far it has got. So no element depends on the
// stages before giving the same list again after a power cut.
type splitter struct {
	lists []*openList
	// finished are the ids of stored lists that are done.
	finished []string
	nextID   uint64
	maxBytes int64
}

type openList struct {
	// parent is what each element starts from. Its payload is not used.
	parent item
	rest   formula.Elements
	index  uint64
	// id is set once it is stored, and storedIndex is then the index that is.
	id          string
	storedIndex uint64
}

func (p *pipeline) newSplitter() *splitter {
	p.splits = true
	return &splitter{maxBytes: splitFactor * int64(max(p.options.MaxBytes, 1<<20))}
}

func (p *pipeline) split(source string) stage {
	list, s := compiled(p, formula.CompileList, source), p.newSplitter()
	st := each(func(_ context.Context, it *item) error {
		elements, err := list.Of(&it.Message)
		if err != nil {
			return err
		} else if !elements.More() {
			return fmt.Errorf("%w: it has no elements", errDropped)
		}
		return s.take(it, elements)
	})
	st.holder = s
	return st
}

func (s *splitter) take(it *item, elements formula.Elements) error {
	l := &openList{parent: *it, rest: elements}
	m := &l.parent.Message
	m.Payload, m.NullPayload, m.Native, l.parent.origin = nil, false, nil, nil
	removeHeaders(m, isElementHeader)
	if l.parent.splitBytes == nil {
		l.parent.splitBytes = new(int64)
	}
	count, each := int64(0), int64(elementOverhead+len(m.AppendHead(nil)))
	for rest := elements; rest.More(); count++ {
		rest.Next()
	}
	total := *l.parent.splitBytes + count*each + int64(len(elements))
	if total > s.maxBytes {
		return fmt.Errorf("its %d elements would take what is split from one message past %d MiB; send shorter lists, or fewer headers", count, s.maxBytes>>20)
	}
	*l.parent.splitBytes = total
	s.lists = append(s.lists, l)
	return errTaken
}

func isElementHeader(name string) bool { return name == elementHeader }

func (s *splitter) ready() bool { return len(s.lists) > 0 }

func (s *splitter) release() (*item, error) {
	l := s.lists[0]
	name, value := l.rest.Next()
	it, place := l.parent, strconv.FormatUint(l.index, 10)
	l.index++
	if !l.rest.More() {
		s.lists = slices.Delete(s.lists, 0, 1)
		if l.id != "" {
			s.finished = append(s.finished, l.id)
		}
	}

	it.Payload, it.ContentType = value, jsonType
	var err error
	if name != nil {
		place, err = memberName(name, place)
	}
	if err == nil && value[0] == '"' {
		var text string
		if text, err = formula.Unquote(value); err == nil {
			it.Payload, it.ContentType = []byte(text), ""
		}
	}
	it.Text = utf8.Valid(it.Payload)
	it.Headers = append(slices.Clip(it.Headers), router.Header{Name: elementHeader, Value: place})
	it.origin = new(it.Message)
	return &it, err
}

// memberName falls back on the index, for the dead letter.
func memberName(quoted []byte, index string) (string, error) {
	name, err := formula.Unquote(quoted)
	if err == nil {
		name, err = label(name)
	}
	if err != nil {
		return index, fmt.Errorf("the member's name: %w", err)
	}
	return name, nil
}

func (s *splitter) appendChanges(changes []control.Change, prefix string) []control.Change {
	for _, id := range s.finished {
		changes = append(changes, control.Change{Key: prefix + id}, control.Change{Key: prefix + id + progressSuffix})
	}
	s.finished = nil
	for _, l := range s.lists {
		if l.id == "" {
			l.id, s.nextID = serialID(s.nextID), s.nextID+1
			changes = append(changes, stateChange(prefix+l.id, l.parent.time, append(l.parent.AppendHead(nil), l.rest...)))
		} else if l.index == l.storedIndex {
			continue
		}
		l.storedIndex = l.index
		changes = append(changes, stateChange(prefix+l.id+progressSuffix, l.parent.time, uvarint.Append(nil, l.index, uint64(len(l.rest)))))
	}
	return changes
}

func (s *splitter) load(entries []*entry) {
	var l *openList
	for _, e := range entries {
		if !strings.HasSuffix(e.id, progressSuffix) {
			l = &openList{id: e.id, parent: item{time: e.since, splitBytes: new(int64)}}
			s.nextID = serialOf(e.id) + 1
			if l.parent.Decode(e.value) == nil {
				l.rest = l.parent.Payload
				s.lists = append(s.lists, l)
			}
		} else if l != nil && e.id == l.id+progressSuffix {
			in := uvarint.Reader{Rest: e.value}
			l.index = in.Next()
			l.storedIndex, l.rest = l.index, l.rest[len(l.rest)-min(int(in.Next()), len(l.rest)):]
		}
	}
}
