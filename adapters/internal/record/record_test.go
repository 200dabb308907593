package record

import (
	"regexp"
	"strings"
	"testing"
)

func FuzzTemplateGivesALegalNameThatItMatches(f *testing.F) {
	for _, topic := range []string{"a/b", "/", "//", "sluice/state", "__consumer_offsets", "$sluice/x y/é", strings.Repeat("long/", 100)} {
		f.Add(topic)
	}
	legal := regexp.MustCompile(`^[A-Za-z0-9._-]{1,249}$`)
	f.Fuzz(func(t *testing.T, topic string) {
		for _, template := range []Template{"{topic}", "plant.{topic}.raw"} {
			name := template.Name(topic, "sluice.state")
			if !legal.MatchString(name) || name == "." || name == ".." || name == "sluice.state" || name == "__consumer_offsets" || !template.Matcher()(name) {
				t.Errorf("%s gave %q for %q", template, name, topic)
			}
		}
	})
}
