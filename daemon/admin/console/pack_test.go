package console

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"flag"
	"os"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "write page.gz from the files in page/")

func TestThePackedPageIsInStep(t *testing.T) {
	page, policy := build()
	if *update {
		var file bytes.Buffer
		packer, _ := gzip.NewWriterLevel(&file, gzip.BestCompression)
		_, err := packer.Write([]byte(policy + "\n" + page))
		if err := errors.Join(err, packer.Close(), os.WriteFile("page.gz", file.Bytes(), 0o644)); err != nil {
			t.Fatal(err)
		}
		packed = file.String()
	}
	if gotPage, gotPolicy := unpack(); gotPage != page || gotPolicy != policy {
		t.Error("page.gz is out of date; run go test ./daemon/admin/console -update")
	}
}

// scripts make one module, so each may use what those before it declare.
var scripts = []string{
	"page.js", "api.js", "charts.js", "flow.js", "overview.js", "clients.js", "tap.js", "messages.js", "lookup.js", "queues.js",
	"routes.js", "events.js", "main.js",
}

// build returns the page, and a policy that lets only its own script and style
// run. Trusted Types make the browser refuse any text that is given to it as markup.
func build() (page, policy string) {
	style, script := read("style.css"), read(scripts...)
	page = strings.NewReplacer("</style>", style+"</style>", "</script>", script+"</script>").Replace(read("index.html"))
	return page, "default-src 'none'; script-src " + hash(script) + "; style-src " + hash(style) +
		"; connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'" +
		"; require-trusted-types-for 'script'; trusted-types 'none'"
}

func read(names ...string) string {
	var all []byte
	for _, name := range names {
		text, err := os.ReadFile("page/" + name)
		if err != nil {
			panic(err)
		}
		all = append(all, text...)
	}
	// A checkout may have CRLF, and a browser hashes what it has turned into LF.
	return strings.ReplaceAll(string(all), "\r\n", "\n")
}

func hash(text string) string {
	sum := sha256.Sum256([]byte(text))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}
