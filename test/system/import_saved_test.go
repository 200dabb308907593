//go:build system

package system

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/sluice-mq/sluice/test/rig/sluice"
)

func importUTF16(bom unicode.BOMPolicy) func(string) string {
	return func(text string) string {
		text, _ = unicode.UTF16(unicode.LittleEndian, bom).NewEncoder().String(text)
		return text
	}
}

// importSaved is one plant's three files, of which an editor has saved those whose names end in any of some words.
func importSaved(files string, save func(string) string) importCase {
	return importCase{
		conf:  "listener 1883|allow_anonymous true|password_file ~/passwd|acl_file ~/acl",
		files: map[string]string{"passwd": "OFFICE|# The end", "acl": importACL},
		save: func(file, text string) string {
			for ending := range strings.FieldsSeq(files) {
				if strings.HasSuffix(file, ending) {
					return save(text)
				}
			}
			return text
		},
	}
}

func TestAnImportTakesEverySavedFormThatMosquittoReadsRightly(t *testing.T) {
	replace := func(pairs ...string) func(string) string { return strings.NewReplacer(pairs...).Replace }
	before := func(start string) func(string) string { return func(text string) string { return start + text } }
	const all = "conf passwd acl"
	cases := map[string]importCase{
		"CRLF":                         importSaved(all, replace("\n", "\r\n")),
		"CRLF, converted twice":        importSaved(all, replace("\n", "\r\r\n")),
		"no last line end":             importSaved(all, func(text string) string { return strings.TrimSuffix(strings.TrimSpace(text), "\n# The end") }),
		"spaces and empty lines":       importSaved(all, replace("\n#", "\n#", "\n", "  \n\n \n", " ", "   ", ":", " : ")),
		"a long comment in Latin-1":    importSaved(all, before("# Gr\xfc\xdfe"+strings.Repeat(" \x85", 2000)+"\n")),
		"indented lines":               importSaved(all, replace("\nallow", "\n  allow", "topic", "  topic", "mes:", "\tmes:")),
		"tabs at the ends of lines":    importSaved("passwd acl", replace("\n", "\t\n")),
		"a mark before a comment":      importSaved("passwd", before("\ufeff# Accounts\n")),
		"a heading that is no comment": importSaved("passwd", before("Accounts of hall 2\n")),
	}
	for name, c := range cases {
		c.same = "1883"
		cases[name] = c
	}
	importCompare(t, cases)
}

func TestAnImportNamesEverySavedFormThatMosquittoMisreads(t *testing.T) {
	bareCR, marked := strings.NewReplacer("\n", "\r").Replace, func(text string) string { return "\ufeff" + text }
	cases := map[string]importCase{}
	for name, c := range map[string]struct {
		file    string
		save    func(string) string
		says    string
		refused bool
	}{
		"an ACL with bare CR":                    {"acl", bareCR, "acl:1: a line ends in a bare CR", false},
		"an ACL with a tab":                      {"acl", strings.NewReplacer("write factory", "write\tfactory").Replace, "acl:4: Mosquitto takes a tab", false},
		"an ACL with a tab after a space":        {"acl", strings.NewReplacer("readwrite #", "\tpublic/news").Replace, "acl:6: Mosquitto takes a tab", false},
		"an ACL with a no-break space":           {"acl", strings.NewReplacer("user mes", "user mes\u00a0").Replace, "acl:5: Mosquitto takes a tab or a no-break space", false},
		"an ACL with a zero-width space":         {"acl", strings.NewReplacer("recipe", "recipe\u200b").Replace, "acl:7: it holds the invisible character U+200B", false},
		"an ACL in UTF-16":                       {"acl", importUTF16(unicode.UseBOM), "the file is UTF-16", true},
		"a password file with a mark":            {"passwd", marked, "passwd:1: it starts with a byte order mark", false},
		"a password file with bare CR":           {"passwd", bareCR, "passwd:1: a line ends in a bare CR", false},
		"a password file in UTF-16":              {"passwd", importUTF16(unicode.UseBOM), "the file is UTF-16", false},
		"a password file in UTF-16 with no mark": {"passwd", importUTF16(unicode.IgnoreBOM), "passwd:1: it holds NUL bytes", false},
		"a mosquitto.conf with bare CR":          {"mosquitto.conf", bareCR, "conf:1: a line ends in a bare CR", false},
	} {
		saved := importSaved(c.file, c.save)
		saved.says, saved.refused = c.says, c.refused
		cases[name] = saved
	}
	importCompare(t, cases)
}

func TestAccountFilesMeanTheSameHoweverAnEditorSavedThem(t *testing.T) {
	t.Parallel()
	plant := newImportPlant(t)
	ends := func(end string) func(string) string { return strings.NewReplacer("\n", end).Replace }
	for name, c := range map[string]struct {
		save func(string) string
		says string // if the files are refused
	}{
		"bare CR":            {save: ends("\r")},
		"CR before one line": {save: strings.NewReplacer("topic deny", "# secret\rtopic deny").Replace},
		"CRLF":               {save: ends("\r\n")},
		"joined, with marks": {save: func(text string) string { return "\ufeff" + ends("\n\ufeff")(text) }},
		"UTF-16":             {save: importUTF16(unicode.UseBOM)},
		"UTF-16, no mark":    {save: importUTF16(unicode.IgnoreBOM), says: "UTF-16"},
		"line separators":    {save: ends("\u2028"), says: "line separator"},
		"Latin-1":            {save: strings.NewReplacer("mes", "m\xe9s").Replace, says: "not UTF-8"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			own := importPlant{dir: scratchDir(t)}
			own.write(t, "acl", c.save(importACL))
			own.write(t, "passwd", c.save("# Accounts\n"+plant.read(t, "passwd")))
			auth := func(dir string) sluice.Options {
				return sluice.Options{TOML: fmt.Sprintf("[auth]\npassword_file = '%s/passwd'\nacl_file = '%[1]s/acl'", dir)}
			}
			if c.says != "" {
				_, err := newDaemon(t, auth(own.dir)).Run("check")
				if err == nil || strings.Count(err.Error(), c.says) != 2 {
					t.Fatalf("want both files refused for %s; got %v", c.says, err)
				}
				return
			}
			rights := func(dir string) map[string]bool {
				daemon, allowed := startDaemon(t, auth(dir)), map[string]bool{}
				for _, who := range []string{"anonymous", "press", "mes"} {
					client := plant.login(t, "tcp", daemon.Addr, who, allowed)
					if client == nil {
						t.Fatalf("%s cannot log in", who)
					}
					client.port, client.label = "", who
					for _, topic := range importTopics {
						client.publish(t, topic, 0)
					}
				}
				maps.DeleteFunc(allowed, func(fact string, _ bool) bool { return !strings.Contains(fact, " writes ") })
				return allowed
			}
			if got, want := rights(own.dir), rights(plant.dir); !maps.Equal(got, want) || len(want) == 0 {
				t.Errorf("the files allow %v; the clean ones %v", got, want)
			}
		})
	}
}
