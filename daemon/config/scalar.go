package config

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/dustin/go-humanize"
	"github.com/xhit/go-str2duration/v2"

	"github.com/sluice-mq/sluice/router/route/formula"
)

// A textValue is a type of this package that users write as a string.
type textValue interface {
	parse(text string) error
}

func isScalar(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Struct:
		return reflect.PointerTo(t).Implements(reflect.TypeFor[textValue]())
	case reflect.Pointer, reflect.Slice:
		return false
	}
	return true
}

func defaultOf(t reflect.Type, tag reflect.StructTag) reflect.Value {
	if def := tag.Get("default"); def != "" && def != "off" {
		return fromTag(t, def)
	}
	return reflect.Zero(t)
}

func mayBeOff(tag reflect.StructTag) bool {
	return tag.Get("default") == "off" || tag.Get("off") != ""
}

func meansOff(text string, tag reflect.StructTag) bool {
	return mayBeOff(tag) && strings.EqualFold(text, "off")
}

func decodeScalar(at place, v reflect.Value, tag reflect.StructTag) {
	if !at.isSet() {
		v.Set(defaultOf(v.Type(), tag))
		return
	}
	if text, _ := at.value.(string); meansOff(text, tag) || refuseBlank(at) {
		return
	}
	text, err := spell(at.value, v)
	if err != nil && at.value == false && mayBeOff(tag) {
		err = fmt.Errorf(`%w, or write "off" for none`, err)
	}
	if err != nil {
		at.fail("%v", err)
		return
	}
	if secret, ok := v.Addr().Interface().(*Secret); ok {
		if err := secret.parse(text); err != nil {
			at.fail("%v", err)
		}
		return
	}
	if err := setChecked(v, text, tag); err != nil {
		v.SetZero()
		at.refuse(err)
		return
	}
	if path, _ := v.Interface().(RenewedPath); path != "" {
		v.SetString(Path(path).from(filepath.Dir(at.doc.path)))
	}
	if path, _ := v.Interface().(Path); path != "" {
		abs := path.from(filepath.Dir(at.doc.path))
		if strings.HasSuffix(at.key, "_file") {
			at.doc.files = append(at.doc.files, abs)
			at.doc.stamps.note(abs)
			if !bearsOnAccess(at.key) {
				abs = at.doc.copies.copyOf(abs)
			}
		}
		v.SetString(abs)
	}
}

// spell turns a TOML value into text with its variables filled in, if its type suits v.
func spell(value any, v reflect.Value) (string, error) {
	found := kindOf(value)
	want, remedy := "text", `put one value in "quotes"`
	switch v.Interface().(type) {
	case bool:
		want, remedy = "true or false", "write one of them without quotes"
	case int:
		want, remedy = "a number", "write a whole number without quotes"
	case float64, Signed:
		want, remedy = "a number", "write it without quotes"
		if found == "a decimal number" {
			want = found
		}
	case Size:
		remedy = sizeAdvice
		if found == "a number" {
			want = found
		}
	case time.Duration:
		remedy = durationAdvice
	case BytesPerSecond, Budget:
		remedy = rateAdvice
	}
	if found != want {
		return "", fmt.Errorf("expected %s, found %s; %s", want, found, remedy)
	}
	return expand(fmt.Sprint(value))
}

var reference = regexp.MustCompile(`\$\$\{|\$\{(?:[A-Za-z_][A-Za-z0-9_]*\})?`)

// expand replaces ${NAME} with that environment variable, and $${ with ${. Any
// other $ is plain text, as in $SYS/#, and what a variable holds is not expanded.
func expand(text string) (string, error) {
	var unset []string
	malformed := false
	text = reference.ReplaceAllStringFunc(text, func(ref string) string {
		if !strings.HasSuffix(ref, "}") {
			malformed = malformed || ref == "${"
			return "${"
		}
		name := ref[2 : len(ref)-1]
		value, ok := os.LookupEnv(name)
		if !ok && len(unset) < 10 {
			unset = append(unset, shorten(name))
		}
		return value
	})
	switch {
	case malformed:
		return "", errors.New("${ is not followed by a variable's name and }; write ${NAME}, or $${ for a literal ${")
	case unset != nil:
		return "", fmt.Errorf("the environment does not set %s; set it where Sluice starts, or write $${ for a literal ${", strings.Join(unset, ", "))
	}
	return text, nil
}

// compilers are the values of a formula tag.
var compilers = map[string]func(string) (*formula.Formula, error){"value": formula.Compile, "condition": formula.Condition}

// setChecked sets v from text, within what the tags allow.
func setChecked(v reflect.Value, text string, tag reflect.StructTag) error {
	if meansOff(text, tag) { // as from a variable
		return nil
	}
	orOff := ""
	if mayBeOff(tag) {
		orOff = `, or "off"`
	}
	switch {
	case text == "" && mayBeOff(tag):
		return errors.New(`the value is empty; give one, or "off" for none`)
	case text == "":
		return errors.New("the value is empty; give one, or remove the key")
	case tag.Get("formula") == "" && strings.ContainsFunc(text, unicode.IsControl):
		return errors.New("the value holds a tab, a line break or the like, and " + backslashAdvice)
	}
	if words := allowedWords(tag); len(words) > 0 {
		text = strings.ToLower(text)
		if err := checkWord(text, words); err != nil {
			return err
		}
	}
	if err := set(v, text); err != nil {
		return err
	}
	if compile := compilers[tag.Get("formula")]; compile != nil {
		_, err := compile(text)
		return err
	}
	if least := tag.Get("min"); least != "" && v.Interface() != AutoBudget && v.Int() < fromTag(v.Type(), least).Int() {
		return fmt.Errorf("too small; use at least %s%s", least, orOff)
	}
	if most := tag.Get("max"); most != "" && v.Int() > fromTag(v.Type(), most).Int() {
		return fmt.Errorf("too large; use at most %s%s", most, orOff)
	}
	return nil
}

func checkWord(word string, words []string) error {
	choices := strings.Join(words, ", ")
	switch guess := nearest(word, words); {
	case guess == word:
		return nil
	case guess != "":
		return fmt.Errorf("not one of %s; did you mean %s?", choices, guess)
	}
	return fmt.Errorf("unknown value; use one of %s", choices)
}

func set(v reflect.Value, text string) (err error) {
	switch p := v.Addr().Interface().(type) {
	case textValue:
		return p.parse(text)
	case *time.Duration:
		if *p, err = str2duration.ParseDuration(spacedTerm.ReplaceAllString(text, "$1$2")); err != nil {
			return errors.New("not a duration; " + durationAdvice)
		}
	case *bool:
		*p, err = strconv.ParseBool(text)
	case *int:
		// 32 bits everywhere, so that a file checked on a laptop loads on the gateway.
		n, err := strconv.ParseInt(text, 10, 32)
		if err != nil {
			return errors.New("out of range; use a number with fewer digits")
		}
		*p = int(n)
	case *float64:
		*p, err = strconv.ParseFloat(text, 64)
		if err != nil || *p < 0 || math.IsNaN(*p) || math.IsInf(*p, 0) {
			return errors.New("out of range; use a number that is 0 or more")
		}
	default:
		v.SetString(text)
	}
	return err
}

func fromTag(t reflect.Type, text string) reflect.Value {
	v := reflect.New(t).Elem()
	if err := set(v, text); err != nil {
		panic(fmt.Sprintf("config: tag %q on a %v: %v", text, t, err))
	}
	return v
}

// allowedWords reads a oneof tag, in which $engines stands for every engine.
func allowedWords(tag reflect.StructTag) []string {
	words := tag.Get("oneof")
	if strings.Contains(words, "$engines") {
		words = strings.ReplaceAll(words, "$engines", strings.Join(Engines(), " "))
	}
	return strings.Fields(words)
}

const (
	sizeAdvice     = `write a number and a unit, as in "512KiB", "1.5GiB" or "100MB"`
	durationAdvice = `write a number and a unit (ms, s, m, h, d, w), as in "30s", "1h30m" or "7d"`
	rateAdvice     = `write an amount and a period (s, min, h, day), as in "256KiB/s", "2Mbit/s" or "10GiB/day"`
)

// Signed is a number that, unlike a float64 key, may be negative.
type Signed float64

func (s *Signed) parse(text string) error {
	f, err := strconv.ParseFloat(text, 64)
	if err != nil || math.IsNaN(f) || math.IsInf(f, 0) {
		return errors.New("out of range; use a finite number")
	}
	*s = Signed(f)
	return nil
}

// Size is a number of bytes.
type Size int64

func (s *Size) parse(text string) error {
	n, err := parseBytes(text, errors.New("not a size; "+sizeAdvice))
	*s = Size(n)
	return err
}

func parseBytes(text string, malformed error) (int64, error) {
	// humanize drops commas, which would read 1,5GiB as 15GiB.
	if strings.Contains(text, ",") {
		return 0, errors.New("a comma in a number is ambiguous; write decimals with a point, and thousands with no separator")
	}
	n, err := humanize.ParseBytes(strings.TrimSpace(text))
	if err != nil || n > math.MaxInt64 {
		return 0, malformed
	}
	return int64(n), nil
}

// BytesPerSecond is a rate. Zero means no limit.
type BytesPerSecond int64

func (r *BytesPerSecond) parse(text string) error {
	n, err := parseRate(text, time.Second)
	*r = BytesPerSecond(n)
	return err
}

// BytesPerDay is a rate. Zero means no limit.
type BytesPerDay int64

func (r *BytesPerDay) parse(text string) error {
	n, err := parseRate(text, day)
	*r = BytesPerDay(n)
	return err
}

const day = 24 * time.Hour

var (
	periods = map[string]time.Duration{
		"s": time.Second, "sec": time.Second, "second": time.Second,
		"min": time.Minute, "minute": time.Minute,
		"h": time.Hour, "hour": time.Hour,
		"d": day, "day": day,
	}
	bitSuffix = regexp.MustCompile(`(?i)bits?$`)
)

// parseRate returns the bytes that the rate in text allows in each per.
func parseRate(text string, per time.Duration) (int64, error) {
	malformed := errors.New("not a rate; " + rateAdvice)
	amount, unit, _ := strings.Cut(strings.Replace(text, "bps", "bit/s", 1), "/")
	amount = strings.TrimSpace(amount)
	period, ok := periods[strings.ToLower(strings.TrimSpace(unit))]
	if !ok {
		return 0, malformed
	}
	if strings.HasSuffix(amount, "b") {
		return 0, errors.New("a small b may mean bits or bytes; write bit or B")
	}
	n, err := parseBytes(bitSuffix.ReplaceAllString(amount, "B"), malformed)
	if err != nil {
		return 0, err
	}
	rate := float64(n) * per.Seconds() / period.Seconds()
	if bitSuffix.MatchString(amount) {
		rate /= 8
	}
	if rate >= math.MaxInt64 {
		return 0, malformed
	}
	return int64(rate), nil
}

// spacedTerm is a number and its unit with the spaces around them, as in
// "1 h 30 m". A space between digits stays, and is refused.
var spacedTerm = regexp.MustCompile(`(\d) *([a-z]+) *`)
