package acl

import (
	"strings"
	"testing"

	"github.com/sluice-mq/sluice/router/access/lines"
)

const plant = `
# anonymous
topic read public/#

user mes
topic read factory/#
topic deny factory/+/recipe
topic write orders/new order
topic status

user Line 1
topic readwrite #

user mes
topic read $SYS/#

pattern readwrite devices/%u/#
pattern write clients/%c
pattern deny vault/#
`

func TestRights(t *testing.T) {
	sloppy := strings.NewReplacer("\n", "  \r\n\t", "topic ", "topic\t ").Replace(plant)
	for _, text := range []string{plant, sloppy, strings.ReplaceAll(plant, "\n", "\r"), strings.ReplaceAll(plant, "\n", "\r\r\n\ufeff")} {
		f, err := Parse(text, lines.Check)
		if err != nil {
			t.Fatal(err)
		}
		for _, c := range []struct {
			account, client, topic string
			want                   Right
		}{
			{"", "c", "public/a", Read},
			{"mes", "c", "public/a", 0},
			{"mes", "c", "factory/1/temp", Read},
			{"mes", "c", "factory/1/recipe", 0},
			{"mes", "c", "orders/new order", Write},
			{"mes", "c", "status", Read | Write},
			{"mes", "c", "$SYS/broker/uptime", Read},
			{"Line 1", "c", "anything", Read | Write},
			{"Line 1", "c", "$SYS/broker/uptime", 0},
			{"Line 1", "c", "vault/key", 0},
			{"stranger", "c", "devices/stranger/x", Read | Write},
			{"stranger", "c", "devices/mes/x", 0},
			{"", "c", "devices//x", 0},
			{"", "c", "clients/c", Write},
			{"", "+", "clients/c", 0},
			{"#", "c", "devices/mes/x", 0},
			{"stranger", "c#", "devices/stranger/x", 0},
			{"Line 1", "c#", "vault/key", 0},
			{"Line 1", "c#", "anything", Read | Write},
			{"%c", "mes", "devices/mes/x", 0},
			// Whole filters.
			{"mes", "c", "factory/1/temp/#", Read},
			{"mes", "c", "+/1/temp", 0},
			{"mes", "c", "factory/1/#", 0},
			{"mes", "c", "status/#", 0},
		} {
			r := f.For(c.account, c.client)
			for _, right := range []Right{Read, Write} {
				if got := r.Allow(right, c.topic); got != (c.want&right != 0) {
					t.Errorf("%q as %q, right %d on %s: %v", c.account, c.client, right, c.topic, got)
				}
			}
		}
	}
}

func TestMistakesAreNamedByLine(t *testing.T) {
	for line, want := range map[string]string{
		"topic deny":            "filter is missing",
		"topic raed a/#":        "unknown access",
		"topic read a/#/b":      "# must be the last",
		"topic read a # note":   "# must be a whole level",
		"topic":                 "empty",
		"user":                  "name is missing",
		"user M\xfcller":        "not UTF-8",
		"#\x00 \x00":            "UTF-16",
		"# a\u2028topic deny a": "line separator",
		"topic deny a\u200b":    "U+200B",
		"User mes":              "lower case",
	} {
		if _, err := Parse("\n"+line, lines.Check); err == nil || !strings.HasPrefix(err.Error(), "line 2: ") || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", line, err)
		}
	}
}

func TestLikelyMistakesAreDoubted(t *testing.T) {
	for text, want := range map[string]string{
		"topic deny a/*/b":         "no wildcard",
		"topic deny a/b // secret": "comment",
		"user press # line 1":      "comment",
		`topic deny "a b"`:         "quotes",
		"topic read write a":       "readwrite",
		"topic read devices/%u":    "pattern",
		plant + "# a * b // c":     "",
	} {
		f, err := Parse(text, lines.Check)
		if err != nil {
			t.Fatal(err)
		}
		if got := strings.Join(f.Doubts(), "; "); !strings.Contains(got, want) || want == "" && got != "" {
			t.Errorf("%s: %s", text, got)
		}
	}
}
