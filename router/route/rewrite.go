package route

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/route/formula"
)

const (
	jsonType = "application/json"
	// maxLabelBytes is the longest string of MQTT.
	maxLabelBytes = 65535
)

func (p *pipeline) filter(source string) stage {
	where := compiled(p, formula.Condition, source)
	if len(p.conditions) == len(p.stages) {
		p.conditions = append(p.conditions, where)
	}
	return each(func(_ context.Context, it *item) error {
		holds, err := where.Holds(&it.Message)
		if err == nil && !holds {
			return errDropped
		}
		return err
	})
}

// rewrite's expressions all see the Message as it came to the stage.
func (p *pipeline) rewrite(o *Map) stage {
	key := compiled(p, formula.Compile, o.Key)
	parts := []struct {
		name    string
		formula *formula.Formula
		set     func(*router.Message, any) error
	}{
		{"payload", compiled(p, formula.Content, o.Payload), setPayload},
		{"key", key, func(m *router.Message, value any) error {
			if text, ok := value.(string); ok {
				value = key.Unpadded(text)
			}
			return setKey(m, value)
		}},
		{"tags", compiled(p, formula.Content, o.Tags), setTags},
		{"headers", compiled(p, formula.Content, o.Headers), setHeaders},
	}
	return each(func(_ context.Context, it *item) error {
		before := it.Message
		for _, part := range parts {
			if part.formula == nil {
				continue
			}
			value, err := part.formula.Value(&before)
			if err == nil {
				err = part.set(&it.Message, value)
			}
			if err != nil {
				return fmt.Errorf("%s: %w", part.name, err)
			}
		}
		it.ContentType = cmp.Or(o.ContentType, it.ContentType)
		return p.checkSize(it)
	})
}

func setPayload(m *router.Message, value any) error {
	if value == nil {
		return errors.New("it has no value")
	}
	text, err := formula.Text(value)
	m.Payload, m.ContentType, m.Text = []byte(text), jsonType, utf8.ValidString(text)
	if _, verbatim := value.(string); verbatim {
		m.ContentType = ""
	}
	return err
}

func setKey(m *router.Message, value any) error {
	m.Key, m.NullKey = nil, false
	if value == nil {
		return nil
	}
	text, err := label(value)
	m.Key = append([]byte{}, text...)
	return err
}

func setTags(m *router.Message, value any) error {
	m.Tags = nil
	tags := []any{value}
	switch list := value.(type) {
	case []any:
		tags = list
	case []string:
		tags = nil
		for _, tag := range list {
			tags = append(tags, tag)
		}
	}
	for _, tag := range tags {
		if tag == nil {
			continue
		}
		text, err := label(tag)
		if err != nil {
			return err
		}
		m.Tags = append(m.Tags, text)
	}
	return nil
}

// setHeaders replaces the named headers, and removes those whose value is nil.
func setHeaders(m *router.Message, value any) error {
	given, ok := value.(map[string]any)
	if !ok {
		return errors.New(`it is not an object, such as {"line": levels[1]}`)
	}
	removeHeaders(m, func(name string) bool { _, named := given[name]; return named })
	for _, name := range slices.Sorted(maps.Keys(given)) {
		if given[name] == nil {
			continue
		} else if strings.HasPrefix(strings.ToLower(name), "sluice-") {
			return errors.New("names that start with sluice- are the gateway's own")
		}
		_, nameErr := label(name)
		text, err := label(given[name])
		if err = cmp.Or(nameErr, err); err != nil {
			return err
		}
		m.Headers = append(m.Headers, router.Header{Name: name, Value: text})
	}
	return nil
}

// removeHeaders leaves the Message with lists of its own.
func removeHeaders(m *router.Message, unwanted func(name string) bool) {
	headers, nulls := m.Headers, m.NullHeaders
	m.Headers, m.NullHeaders = nil, nil
	for i, h := range headers {
		if unwanted(h.Name) {
			continue
		}
		if _, null := slices.BinarySearch(nulls, i); null {
			m.NullHeaders = append(m.NullHeaders, len(m.Headers))
		}
		m.Headers = append(m.Headers, h)
	}
}

// label gives text that every protocol can carry. A subscriber must close its connection on any other.
func label(value any) (string, error) {
	text, err := formula.Text(value)
	if strings.HasSuffix(text, "\x00") || !utf8.ValidString(text) {
		text = formula.Unpadded(text)
	}
	switch {
	case err != nil:
		return "", err
	case !utf8.ValidString(text):
		return "", fmt.Errorf("%.40q is not UTF-8, which a key, a tag or a header must be", text)
	case len(text) > maxLabelBytes || strings.Contains(text, "\x00"):
		return "", fmt.Errorf("it is not text of at most %d bytes, with no NUL", maxLabelBytes)
	}
	return text, nil
}

func (p *pipeline) enrich(o *Enrich) stage {
	by := compiled(p, formula.Compile, o.By)
	p.asks = true
	return each(func(ctx context.Context, it *item) error {
		key, err := by.ExactKey(&it.Message)
		if err != nil {
			return err
		}
		row, err := p.outside.row(ctx, o.Table, key)
		if bare := by.Unpadded(key); row == nil && err == nil && bare != key {
			row, err = p.outside.row(ctx, o.Table, bare)
		}
		switch {
		case err != nil:
			return fmt.Errorf("%w on Table %s: %w", errStalled, o.Table, err)
		case row == nil && by.ReadsPayload() && !utf8.ValidString(key): // the row may be there, under the same letters in UTF-8
			return fmt.Errorf("the Table %s has no row %.100q, which is not UTF-8", o.Table, key)
		case row == nil:
			return o.Missing.verdict(fmt.Errorf("the Table %s has no row %.100q", o.Table, key))
		}
		return p.setMember(it, cmp.Or(o.Into, o.Table), row.Payload)
	})
}

func (p *pipeline) setMember(it *item, name string, value []byte) (err error) {
	if it.Payload, err = formula.WithMember(it.Payload, name, value); err != nil {
		return err
	}
	it.Text = it.Text && utf8.Valid(it.Payload)
	return p.checkSize(it)
}

func (r Rule) verdict(lack error) error {
	switch r {
	case Send:
		return nil
	case Drop:
		return fmt.Errorf("%w: %w", errDropped, lack)
	}
	return lack
}
