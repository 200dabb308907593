package config

import (
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/sluice-mq/sluice/test/rig/certs"
)

var (
	tomlExample  = regexp.MustCompile("(?ms)^ *```toml\n(.*?)^ *```")
	variableName = regexp.MustCompile(`\$\{(\w+)\}`)
	namedFile    = regexp.MustCompile(`(\w+)_file *= *"[^"]*"`)
	blankAddress = regexp.MustCompile(`<fill in: [^>]*host:port>`)
	blankValue   = regexp.MustCompile(`<fill in: [^>]*>`)
	// These are the same table as [mqtt.tls], whose keys are described once.
	listenerTLSTable = regexp.MustCompile(`^(kafka|amqp|http|mqtt\.listeners\.NAME)\.tls\.`)
	// The keys that both kinds of source have are described once, too.
	sourceTable = regexp.MustCompile(`^(modbus|opcua)\.`)
)

func TestDocumentedExamplesLoad(t *testing.T) {
	pages, _ := filepath.Glob("../../docs/*.md")
	readme, _ := filepath.Glob("../../README.md")
	examples := 0
	for _, page := range append(pages, readme...) {
		text, err := os.ReadFile(page)
		if err != nil {
			t.Fatal(err)
		}
		for _, example := range tomlExample.FindAllStringSubmatch(string(text), -1) {
			examples++
			t.Run(filepath.Base(page), func(t *testing.T) { loadExample(t, example[1]) })
		}
	}
	if examples == 0 {
		t.Error("found no examples")
	}
}

// loadExample supplies the values, variables and files that a reader would have.
func loadExample(t *testing.T, text string) {
	t.Chdir(t.TempDir())
	text = blankValue.ReplaceAllString(blankAddress.ReplaceAllString(text, "b-1.kafka.eu-central-1.example:9098"), "example")
	for _, name := range variableName.FindAllStringSubmatch(text, -1) {
		t.Setenv(name[1], "example")
	}
	issue(t, "x")
	devices, err := certs.NewRoot(".", "devices")
	if err != nil {
		t.Fatal(err)
	}
	list, err := devices.Revoke(time.Now().Add(time.Hour))
	if err != nil {
		t.Fatal(err)
	}
	write(t, "devices.crl", list.PEM())
	write(t, "secret", "example")
	write(t, "empty", "")
	if strings.Contains(text, "[opcua.") {
		write(t, "points.csv", "name,node\nfrom-file,ns=2;i=1\n")
	} else {
		write(t, "points.csv", "name,holding,type\nfrom-file,9,uint16\n")
	}
	files := map[string]string{"ca": "x.crt", "client_ca": "devices.crt", "crl": "devices.crl", "cert": "x.crt", "key": "x.key", "password": "secret", "acl": "empty",
		"points": "points.csv", "client_secret": "secret", "token_ca": "x.crt", "token": "not-there-yet", "credentials": "not-there-yet"}
	if (strings.Contains(text, "[auth]") || strings.Contains(text, "[mqtt.listeners.")) && !strings.Contains(text, "sasl]") {
		files["password"] = "empty"
	}
	mustLoad(t, namedFile.ReplaceAllStringFunc(text, func(setting string) string {
		kind := namedFile.FindStringSubmatch(setting)[1]
		return kind + `_file = "` + files[kind] + `"`
	}))
}

func TestReferenceHasEveryKeyWithItsDefaultAndLimits(t *testing.T) {
	// A feature's own page may hold the rows of its table.
	var text []byte
	pages, _ := filepath.Glob("../../docs/*.md")
	for _, page := range pages {
		more, err := os.ReadFile(page)
		if err != nil {
			t.Fatal(err)
		}
		text = append(text, more...)
	}
	rows := map[string]string{}
	var table string
	for line := range strings.Lines(string(text)) {
		if strings.HasPrefix(line, "#") {
			table = strings.Trim(line, "# `[]\n")
		} else if row, ok := strings.CutPrefix(line, "| `"); ok {
			key, rest, _ := strings.Cut(row, "`")
			rows[table+"."+key] = rest
		}
	}
	keys := schema(reflect.TypeFor[Config](), "")
	for key, field := range keys {
		if len(schema(field.Type, "")) > 0 || field.Type.Size() == 0 {
			continue
		}
		row, ok := rows[listenerTLSTable.ReplaceAllString(key, "mqtt.tls.")]
		if !ok {
			row, ok = rows[sourceTable.ReplaceAllString(key, "SOURCE.")]
		}
		if !ok {
			t.Errorf("%s has no row", key)
		}
		for _, tag := range []string{"default", "min", "max", "oneof"} {
			words := strings.Fields(field.Tag.Get(tag))
			if tag == "oneof" {
				words = allowedWords(field.Tag)
			}
			for _, want := range words {
				if ok && !strings.Contains(row, want) {
					t.Errorf("the row of %s lacks %s (%s)", key, want, tag)
				}
			}
		}
	}
}
