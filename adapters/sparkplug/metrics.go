package sparkplug

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"math"
	"strings"
	"time"

	"github.com/sluice-mq/sluice/adapters/source"
)

const (
	maxTemplateDepth = 16
	// maxInstanceName caps the name of a Template's instance, which each of its members repeats.
	maxInstanceName = 1024
)

// The codes of the Quality property that are not bad.
const qualityGood, qualityStale = 192, 500

var (
	errNameless = errors.New("a metric has neither a name nor an alias; check what the node sends")
	errNesting  = fmt.Errorf("a Template is nested more than %d deep, or its instance's name has more than %d bytes; have the node send a simpler one", maxTemplateDepth, maxInstanceName)
)

// A scope is a payload, or the instance of a Template in it.
type scope struct {
	// prefix starts the names in it, and parent is the instance's entry.
	prefix string
	parent int32
	depth  int
	// defaults has the time and the marks that its metrics share.
	defaults metric
}

func (p *payload) scope() scope {
	return scope{parent: topLevel, defaults: metric{timestamp: p.timestamp}}
}

func (s *scope) applyTo(m *metric) {
	m.timestamp = cmp.Or(m.timestamp, s.defaults.timestamp)
	m.historical = m.historical || s.defaults.historical
	if s.defaults.hasQuality && (!m.hasQuality || m.quality == qualityGood) {
		m.quality, m.hasQuality = s.defaults.quality, true
	}
}

// enter gives the scope and the members of an instance.
func (s *scope) enter(m *metric, name string, i int32) (scope, iter.Seq[metric], error) {
	if s.depth >= maxTemplateDepth || len(name) > maxInstanceName {
		return scope{}, nil, errNesting
	}
	return scope{name + "/", i, s.depth + 1, *m}, metricsIn(m.value.data, templateMetrics), nil
}

// isDefinition also checks the form of a Template.
func (m *metric) isDefinition() bool {
	return m.value.slot == inTemplate && flagIn(m.value.data, templateDefinition, &m.err)
}

// readTable reads a birth. A metric that it has to leave out fails when the readings are made.
func readTable(p *payload, maxBytes int64) (t table, err error) {
	var read func(s scope, metrics iter.Seq[metric])
	read = func(s scope, metrics iter.Seq[metric]) {
		for m := range metrics {
			if m.isDefinition() || m.err != nil || len(m.name) == 0 {
				continue
			}
			name := s.prefix + string(m.name)
			i, repeated := t.byName[name] // as with its earlier values
			if !repeated {
				i = t.add(entry{name: name, alias: m.alias, hasAlias: m.hasAlias, parent: s.parent, datatype: cmp.Or(m.datatype, m.value.evidentType())})
			}
			if m.value.slot == inTemplate {
				if inner, members, err := s.enter(&m, name, i); err == nil {
					read(inner, members)
				}
			}
			if t.bytes > maxBytes {
				return
			}
		}
	}
	read(p.scope(), p.metrics())
	if t.bytes > maxBytes {
		return table{}, errStateFull
	}
	t.born = len(t.entries)
	return t, nil
}

// contradicts reports whether data gives an alias another name or type than the table does.
func contradicts(t *table, p *payload) bool {
	for m := range p.metrics() {
		i, known := t.byAlias[aliasKey{topLevel, m.alias}]
		if !m.hasAlias || !known || i == ambiguous {
			continue
		}
		e := &t.entries[i]
		if len(m.name) > 0 && string(m.name) != e.name ||
			e.datatype != typeUnknown && (m.datatype != typeUnknown && m.datatype != e.datatype || m.value.slot != inNone && !m.value.fits(e.datatype)) {
			return true
		}
	}
	return false
}

func (d *Decoder) publishMetrics(u *unit, m *message) {
	d.publishScope(u, m, m.payload.scope(), m.payload.metrics())
}

func (d *Decoder) publishScope(u *unit, from *message, s scope, metrics iter.Seq[metric]) {
	for m := range metrics {
		if m.isDefinition() {
			continue
		}
		s.applyTo(&m)
		i, err := d.entryOf(u, from, &s, &m)
		if err == nil {
			err = d.publishMetric(u, from, &s, &m, i)
		}
		if err != nil {
			from.fail(err)
		}
	}
}

// entryOf adds a name that no birth gave, so that a death reaches its readings too.
func (d *Decoder) entryOf(u *unit, from *message, s *scope, m *metric) (int32, error) {
	t := &u.table
	switch {
	case m.err != nil:
		return 0, m.err
	case len(m.name) > 0:
		if i, known := t.byName[s.prefix+string(m.name)]; known {
			return i, nil
		}
		name := s.prefix + string(m.name)
		if err := d.reserve(sizeOfEntry(name), u.node); err != nil {
			return 0, err
		}
		d.noteNewName(u)
		return t.add(entry{name: name, parent: s.parent}), nil
	case !m.hasAlias:
		return 0, errNameless
	}
	i, known := t.byAlias[aliasKey{s.parent, m.alias}]
	switch {
	case !u.born:
		from.needsBirth = true
		return 0, fmt.Errorf("alias %d is unknown, since the gateway lacks the present birth; have the node send its births again", m.alias)
	case !known:
		from.needsBirth = true
		return 0, fmt.Errorf("alias %d is unknown, since the birth did not give it; have the node send its births again", m.alias)
	case i == ambiguous:
		return 0, fmt.Errorf("the birth gave alias %d to more than one metric; correct the node's aliases", m.alias)
	}
	return i, nil
}

func (d *Decoder) publishMetric(u *unit, from *message, s *scope, m *metric, i int32) (err error) {
	name, t, at := u.table.entries[i].name, m.datatype, from.at
	if t == typeUnknown && u.born {
		t = u.table.entries[i].datatype
	}
	t = cmp.Or(t, m.value.evidentType())
	if m.timestamp != 0 && m.timestamp <= math.MaxInt64/1000 {
		at = time.UnixMilli(int64(m.timestamp))
	}
	isNull := m.null || m.value.slot == inNone
	switch {
	case t == typeTemplate && isNull:
		if !m.historical {
			d.silenceMembers(u, i, at)
		}
		return nil
	case m.value.slot == inTemplate:
		inner, members, err := s.enter(m, name, i)
		if err == nil {
			d.publishScope(u, from, inner, members)
		}
		return err
	}

	r := source.Reading{Quality: source.Bad, Time: at}
	switch {
	case m.hasQuality && m.quality != qualityGood && m.quality != qualityStale:
		r.Reason = fmt.Sprintf("the node gives quality %d", m.quality)
	case isNull:
		r.Reason = "the value is null"
	default:
		if d.out.value, err = m.value.appendJSON(d.out.value[:0], t, d.options.MaxBytes); err != nil {
			r.Reason = err.Error()
			from.needsBirth = from.needsBirth || t == typeUnknown
			break
		}
		r.Value, r.Quality = json.RawMessage(d.out.value), source.Good
		if m.hasQuality && m.quality == qualityStale {
			r.Quality, r.Reason = source.Uncertain, "the node says that the value is stale"
		} else if m.multiPart {
			r.Quality, r.Reason = source.Uncertain, "the value is one part of several"
		}
	}
	if m.historical {
		r.Reason = strings.TrimSuffix("historical: "+r.Reason, ": ")
		if r.Quality == source.Good {
			r.Quality = source.Uncertain
		}
	} else {
		u.table.setLive(i, true)
	}
	d.publishReading(u, name, r, !m.historical)
	if err == nil || m.value.slot == inFloat && m.value.fits(t) || m.value.slot == inDouble && m.value.fits(t) { // NaN is what it means
		return nil
	}
	return fmt.Errorf("metric %.200q: %w", name, err)
}

// silenceMembers is for an instance that is null.
func (d *Decoder) silenceMembers(u *unit, instance int32, at time.Time) {
	// A birth lists an instance's members right after it. Names from data can be anywhere after those.
	t := &u.table
	prefix := t.entries[instance].name + "/"
	for i := int(instance) + 1; i < len(t.entries); i++ {
		if strings.HasPrefix(t.entries[i].name, prefix) && t.entries[i].parent >= instance {
			d.publishBad(u, t, int32(i), "the value is null", at)
		} else if i < t.born {
			i = t.born - 1
		}
	}
}
