// Package console owns the console: one page, joined from the files in page/.
package console

import (
	"compress/gzip"
	_ "embed"
	"io"
	"net/http"
	"strings"
)

// TestThePackedPageIsInStep writes this, at a third of the size. Its first line is the page's Content-Security-Policy.
//
//go:embed page.gz
var packed string

func unpack() (page, policy string) {
	text, err := gzip.NewReader(strings.NewReader(packed))
	if err != nil {
		panic(err) // it is embedded
	}
	all, _ := io.ReadAll(text) // likewise
	policy, page, _ = strings.Cut(string(all), "\n")
	return page, policy
}

// Serve answers with the page.
func Serve(w http.ResponseWriter, _ *http.Request) {
	page, policy := unpack()
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Content-Security-Policy", policy)
	_, _ = io.WriteString(w, page) // the browser has gone
}
