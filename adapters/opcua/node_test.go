package opcua

import (
	"strings"
	"testing"
)

var someNamespaces = []string{"http://opcfoundation.org/UA/", "urn:a", "urn:b;c%", "http://x/a%20b"}

var nodeSpellings = map[string]string{
	"i=85":                    "i=85",
	"ns=0;i=85":               "i=85",
	" ns=1; i=7 ":             "nsu=urn:a;i=7",
	`ns=1;s="DB 1"."a;b=c" `:  `nsu=urn:a;s="DB 1"."a;b=c" `,
	"s=a;b":                   "s=a;b",
	"ns=9;s=x":                "ns=9;s=x",
	"nsu=urn:b%3Bc%25;b=AAE=": "nsu=urn:b%3Bc%25;b=AAE=",
	"nsu=http://x/a%20b;s=x":  "nsu=http://x/a%2520b;s=x",
	"nsu=urn:unknown;s=x":     "no such namespace",
	"ns=1;g={09087e75-8e5e-499b-954f-f2a9603db28a}": "nsu=urn:a;g=09087E75-8E5E-499B-954F-F2A9603DB28A",

	"Oven.Temp":          "this is not a NodeId",
	"NS2|String|Oven":    "this is not a NodeId",
	"ns=2;s=":            "this is not a NodeId",
	"ns=2,s=Oven":        "ns= takes a number",
	"ns=65536;i=1":       "ns= takes a number",
	"nsu=;i=1":           "the URI after nsu= is empty",
	"ns=2;i=Oven":        "i= takes a whole number",
	"ns=2;i=4294967296":  "i= takes a whole number",
	"ns=2;g=09087e75":    "g= takes a GUID",
	"ns=2;b=not base64!": "b= takes bytes",
}

func respell(text string) string {
	node, err := ParseNode(text)
	if err != nil {
		return err.Error()
	}
	resolved, ok := node.Resolve(someNamespaces)
	if !ok {
		return "no such namespace"
	}
	return FormatNode(resolved, someNamespaces)
}

func TestNodesAsUsersWriteThem(t *testing.T) {
	for text, want := range nodeSpellings {
		if got := respell(text); !strings.HasPrefix(got, want) {
			t.Errorf("%s gave %s, want %s", text, got, want)
		}
	}
}

func FuzzParseNode(f *testing.F) {
	for text := range nodeSpellings {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		node, err := ParseNode(text)
		if _, ok := node.Resolve(someNamespaces); err != nil || !ok {
			return
		}
		if once := respell(text); respell(once) != once {
			t.Errorf("%q became %q and then %q", text, once, respell(once))
		}
	})
}
