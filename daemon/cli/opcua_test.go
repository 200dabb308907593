//go:build !core

package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode"

	"github.com/sluice-mq/sluice/adapters/opcua"
	"github.com/sluice-mq/sluice/adapters/source"
	"github.com/sluice-mq/sluice/daemon/config"
)

func FuzzABrowsedLineGivesItsNodeOrIsAComment(f *testing.F) {
	for _, seed := range []string{
		"a", `"DB"."x"`, `it's "x"`, `a\b`, "${HOME}", "$${HOME}", "$$${", "a\n[x]", "\x1b[2J", "\xff", "\u202e\u00a0", "", " a ", " a", "a;b;c;d|e", "=1+1", "Tür", `","quality":"`,
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		v := opcua.Variable{Name: "a", Node: "ns=2;s=" + text, Type: text, Reading: source.Reading{Value: text, Quality: source.Uncertain, Reason: text}}
		line := pointLine(v, "")
		if shown := strings.TrimSuffix(line, "\n"); plain(shown) != shown {
			t.Fatalf("the line is not plain text: %q", line)
		}
		cfg, err := config.LoadText("x.toml", "[opcua.x]\nurl = 'opc.tcp://127.0.0.1:1'\npoints = [\n"+line+"{ name = 'b', node = 'i=1' }]\n")
		if err != nil {
			t.Fatalf("%s: %v", line, err)
		}
		points := cfg.OPCUA[0].Points
		isWritable := text != "" && strings.ToValidUTF8(text, "") == text && !strings.ContainsFunc(text, unicode.IsControl)
		if isWritable != (len(points) == 2) || isWritable && points[0].Node != v.Node {
			t.Fatalf("%s gives %+v", line, points)
		}

		row, dir := pointRow(v, ""), t.TempDir()
		if err := os.WriteFile(filepath.Join(dir, "x.csv"), []byte(pointsHeader+row+"b,i=1,\n"), 0o600); err != nil {
			t.Fatal(err)
		}
		cfg, err = config.LoadText(filepath.Join(dir, "x.toml"), "[opcua.x]\nurl = 'opc.tcp://127.0.0.1:1'\npoints_file = 'x.csv'\n")
		if err != nil {
			t.Fatalf("%s: %v", row, err)
		}
		points = cfg.OPCUA[0].Points
		isWritable = isWritable && plain(text) == text && !strings.HasSuffix(text, " ")
		if isWritable != (len(points) == 2) || isWritable && points[0].Node != v.Node {
			t.Fatalf("%s gives %+v", row, points)
		}
	})
}
