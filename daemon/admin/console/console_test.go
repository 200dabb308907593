package console

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func TestThePageIsSmallAndWhole(t *testing.T) {
	page, _ := build()
	if len(page) >= 150<<10 {
		t.Errorf("it has %d bytes", len(page))
	}
	all, _ := filepath.Glob("page/*.*s")
	for _, name := range all {
		if !strings.Contains(page, read(strings.TrimPrefix(name, "page/"))) {
			t.Errorf("%s is left out", name)
		}
	}
	for _, address := range regexp.MustCompile(`https?://[^'"\s]+|src=|@import`).FindAllString(page, -1) {
		if address != "http://www.w3.org/2000/svg" {
			t.Errorf("it refers to %s", address)
		}
	}
}
