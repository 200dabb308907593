// Package formula owns the expressions and Topic templates of routes: what they
// can see of a Message, and what one evaluation may cost.
package formula

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/expr-lang/expr"
	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/file"
	"github.com/expr-lang/expr/vm"
	"github.com/expr-lang/expr/vm/runtime"

	"github.com/sluice-mq/sluice/router"
)

const (
	maxSourceBytes = 8 << 10
	maxNodes       = 500
	// maxBuilt caps the elements and bytes that one evaluation makes.
	maxBuilt = 1 << 18
	// maxSteps caps the turns of all loops together. One turn may search a long
	// list, so maxTime stands behind it.
	maxSteps = 100_000
	maxTime  = time.Second
	// maxReasonBytes keeps a payload that an error quotes out of headers and logs.
	maxReasonBytes = 200
)

// ErrNoValue is the cause when an expression needs a member that is missing or null.
var ErrNoValue = errors.New("the payload has no value")

// A Formula is a compiled expression. It is safe for concurrent use.
type Formula struct {
	source  string
	program *vm.Program
	uses
	gives reflect.Kind
	// listed is set if it is a written list, and spelled if it keeps the spelling of numbers.
	listed, spelled bool
	gateway         string
}

// SetGateway gives the value of gateway. Call it before the Formula is first evaluated.
func (f *Formula) SetGateway(id string) { f.gateway = id }

// uses is what a Formula reads, so that nothing else is prepared for it.
type uses struct {
	levels, key, headers, payload, json bool
	// fields are the members of json that it names. With whole, it may read any.
	fields []string
	whole  bool
}

// A scope is one evaluation. Names with a $ are those that rewriter puts in.
type scope struct {
	Topic   string             `expr:"topic"`
	Levels  []string           `expr:"levels"`
	Key     string             `expr:"key"`
	Headers map[string]any     `expr:"headers"`
	Tags    []string           `expr:"tags"`
	Payload string             `expr:"payload"`
	Arrived float64            `expr:"arrived"`
	Gateway string             `expr:"gateway"`
	JSON    any                `expr:"json"`
	Parse   func() any         `expr:"$json"`
	Member  func(any) any      `expr:"$member"`
	Step    func() bool        `expr:"$step"`
	Decode  func(any) any      `expr:"$decode"`
	Encode  func(any) string   `expr:"$encode"`
	String  func(any) string   `expr:"$string"`
	Add     func(any, any) any `expr:"$add"`
	Item    func(any) any      `expr:"$item"`

	machine vm.VM
	formula *Formula
	payload []byte
	// members are the values of the Formula's fields. They stand for JSON if picked.
	members        []any
	parsed, picked bool
	forKey         bool
	// lacking says that nil was put into a list or an object. One that only the payload has there is a value.
	lacking      bool
	decoder      decoder
	steps, built int
	began        time.Time
}

var scopes = sync.Pool{New: func() any {
	s := new(scope)
	s.Parse, s.Member, s.Step, s.Decode, s.Encode, s.Add = s.parse, s.member, s.step, s.decode, s.encode, s.add
	s.String, s.Item, s.machine.MemoryBudget = s.text, s.item, maxBuilt
	return s
}}

// Compile compiles an expression that may give any value. A number is the same to it however it is
// spelled, so 7 and 7.0 give one key.
func Compile(source string) (*Formula, error) {
	if len(source) > maxSourceBytes {
		return nil, fmt.Errorf("it has %d bytes; shorten it to %d", len(source), maxSourceBytes)
	}
	parsable, literals := longLiterals(source)
	// The language checks types only for its own operators, so it first compiles with those.
	checked, _, err := compile(parsable, expr.Optimize(false))
	if err != nil {
		return nil, err
	}
	program, uses, err := compile(parsable, expr.Patch(replacer{literals}))
	if err != nil {
		return nil, err
	}
	_, listed := checked.Node().(*ast.ArrayNode)
	return &Formula{source: source, program: program, uses: uses, gives: checked.Node().Type().Kind(), listed: listed}, nil
}

func compile(source string, last expr.Option) (*vm.Program, uses, error) {
	r := rewriter{documents: map[ast.Node]bool{}}
	// Given a scope and not a pointer to one, the compiler reads its fields by index, not by name.
	program, err := expr.Compile(source, append(bitFunctions(), expr.Env(scope{}), expr.MaxNodes(maxNodes), expr.Patch(&r),
		expr.DisableBuiltin("uniq"), // it takes quadratic time, with no step at which to stop it
		expr.Function("string", func(v ...any) (any, error) { return Text(v[0]) }, new(func(any) string)), last)...)
	if at, ok := errors.AsType[*file.Error](err); ok {
		err = explainSource(source, at)
	}
	for _, named := range r.documents {
		r.json, r.whole = true, r.whole || !named
	}
	return program, r.uses, cmp.Or(err, r.err)
}

// Content compiles an expression whose value is sent. The numbers that it only passes on keep their spelling.
func Content(source string) (*Formula, error) {
	f, err := Compile(source)
	if err == nil {
		f.spelled = true
	}
	return f, err
}

// Condition compiles an expression that must give true or false.
func Condition(source string) (*Formula, error) {
	f, err := Compile(source)
	if err == nil && f.gives != reflect.Bool && f.gives != reflect.Interface {
		return nil, errors.New("it does not give true or false; compare it with something, as in json.celsius > 80")
	}
	return f, err
}

// step, build, load and decode stop an evaluation as the machine's own functions do, by a panic
// that it turns into an error.
func (s *scope) step() bool {
	switch s.steps++; {
	case s.steps == 1:
		s.began = time.Now()
	case s.steps > maxSteps:
		panic(fmt.Errorf("its loops take over %d steps", maxSteps))
	case s.steps%16 == 0 && time.Since(s.began) > maxTime:
		panic(fmt.Errorf("its loops take over %v", maxTime))
	}
	return true
}

// build counts the bytes that the machine does not see being made.
func (s *scope) build(size int) {
	s.built += size
	if s.built >= maxBuilt {
		panic(errors.New("memory budget exceeded"))
	}
}

func (s *scope) load() {
	if !s.parsed {
		var err error
		if s.JSON, s.picked, err = s.decoder.payload(s.payload, &s.formula.uses, s.members); err != nil {
			panic(err)
		}
		s.parsed = true
	}
}

func (s *scope) parse() any {
	s.load()
	if s.picked && s.JSON == nil {
		object := map[string]any{}
		for i, name := range s.formula.fields {
			object[name] = s.members[i]
		}
		s.JSON = object
	}
	return s.JSON
}

// member is json.NAME, by its place among the fields. The machine calls a func(any) any
// directly, and would look a name up by reflection.
func (s *scope) member(place any) any {
	s.load()
	if s.picked {
		return s.members[place.(int)]
	}
	name := s.formula.fields[place.(int)]
	if object, ok := s.JSON.(map[string]any); ok {
		return object[name]
	}
	return runtime.Fetch(s.JSON, name)
}

// decode is fromJSON, within the limits of json.
func (s *scope) decode(value any) any {
	text, ok := value.(string)
	if !ok {
		panic(fmt.Errorf("fromJSON needs text, and was given %s", kindOf(value)))
	}
	doc, ok := document(text)
	if !ok {
		panic(notJSON("what fromJSON was given", text))
	}
	return must(s.decoder.value(doc))
}

func (s *scope) fill(f *Formula, m *router.Message) {
	s.decoder, s.members = decoder{maxDecodedBytes, f.spelled}, slices.Grow(s.members[:0], len(f.fields))[:len(f.fields)]
	s.formula, s.payload, s.Topic, s.Tags, s.Arrived = f, m.Payload, m.Topic, m.Tags, float64(m.Arrived/1000)
	s.Gateway = f.gateway
	if f.levels {
		s.Levels = strings.Split(m.Topic, "/")
	}
	if f.key {
		s.Key = string(m.Key)
	}
	if f.payload {
		s.Payload = string(m.Payload)
	}
	if f.headers {
		s.Headers = make(map[string]any, len(m.Headers))
		for _, h := range m.Headers {
			s.Headers[h.Name] = h.Value
		}
	}
}

func (s *scope) release() {
	clear(s.machine.Stack[:cap(s.machine.Stack)])
	clear(s.machine.Variables)
	clear(s.members)
	if s.steps > 0 { // the machine keeps the lists that it has looped over
		s.machine = vm.VM{MemoryBudget: maxBuilt}
	}
	s.Topic, s.Levels, s.Key, s.Headers, s.Tags, s.Payload, s.JSON = "", nil, "", nil, nil, "", nil
	s.formula, s.payload, s.parsed, s.picked, s.lacking, s.steps, s.built = nil, nil, false, false, false, 0, 0
	scopes.Put(s)
}

// Value evaluates the Formula on a Message.
func (f *Formula) Value(m *router.Message) (any, error) { return f.evaluate(m, false) }

func (f *Formula) evaluate(m *router.Message, forKey bool) (any, error) {
	s := scopes.Get().(*scope)
	defer s.release()
	s.fill(f, m)
	s.forKey = forKey
	value, err := s.machine.Run(f.program, s)
	if list, _ := value.([]any); forKey && f.listed && slices.Contains(list, nil) {
		return nil, fmt.Errorf(`item %d of %s has no value; if it may be missing, add ?? "" to it`, slices.Index(list, nil)+1, clip(f.source))
	}
	if err == nil {
		err = s.checkItems(value)
	}
	if err != nil {
		return nil, s.explain(err)
	} else if forKey && value == nil {
		return nil, fmt.Errorf("%s has no value", clip(f.source))
	}
	return value, nil
}

// Holds evaluates a Condition.
func (f *Formula) Holds(m *router.Message) (bool, error) {
	value, err := f.Value(m)
	holds, ok := value.(bool)
	if err == nil && !ok {
		err = errors.New("the expression gave neither true nor false")
	}
	return holds, err
}

// ExactKey is Key with any padding left on.
func (f *Formula) ExactKey(m *router.Message) (string, error) {
	value, err := f.evaluate(m, true)
	if err != nil {
		return "", err
	}
	return Text(value)
}

// Key gives, as [Text] does, a value that tells Messages apart. What it puts into a list or an object, or gives
// to string() or toJSON(), must have a value too, or all the Messages that lack it would be taken for the same.
func (f *Formula) Key(m *router.Message) (string, error) {
	value, err := f.evaluate(m, true)
	if err != nil {
		return "", err
	}
	list, _ := value.([]any)
	switch {
	case f.payload || !f.json: // the payload may be binary, where what looks like padding is part of the value
	case f.listed:
		items := make([]any, len(list))
		for i := range list {
			items[i] = unpadded(list[i])
		}
		value = items
	default:
		value = unpadded(value)
	}
	return Text(value)
}

// Name is Key for a value that must match one from elsewhere.
func (f *Formula) Name(m *router.Message) (string, error) {
	key, err := f.Key(m)
	return f.Unpadded(key), err
}

// Unpadded removes the padding from the Formula's result, if that may come from the payload.
// Topics, keys and headers are taken as they are.
func (f *Formula) Unpadded(text string) string {
	if f.ReadsPayload() {
		return Unpadded(text)
	}
	return text
}

// ReadsPayload reports whether the Formula uses payload or json.
func (f *Formula) ReadsPayload() bool { return f.payload || f.json }

func (s *scope) explain(err error) error {
	reason := err.Error()
	if at, ok := errors.AsType[*file.Error](err); ok {
		reason = at.Message
	}
	reason = strings.ReplaceAll(reason, "formula.numeral", "float64")
	if s.parsed {
		s.parse()
	}
	if members, ok := s.JSON.(map[string]any); ok && strings.Contains(reason, "nil") {
		for _, field := range s.formula.fields {
			if members[field] == nil {
				return fmt.Errorf("%w for %s (%s)", ErrNoValue, field, clip(reason))
			}
		}
	}
	return errors.New(explainValues(clip(reason)))
}

// clip gives one short line of UTF-8.
func clip(s string) string {
	if len(s) > maxReasonBytes {
		s = s[:maxReasonBytes] + "..."
	}
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, s)
}
