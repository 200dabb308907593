//go:build !core

package config

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

const (
	everythingStored = "[streams.t]\nfilters = ['#']\n"
	sheetPress       = everythingStored + "[modbus.press]\nurl = 'tcp://127.0.0.1:502'\n"
	sheetOven        = everythingStored + "[opcua.oven]\nurl = 'opc.tcp://127.0.0.1:4840'\nsecurity = 'none'\n"
	fromSheet        = "points_file = 'p.csv'\n"
)

func pointsOf(c *Config) any {
	if len(c.Modbus) > 0 {
		return c.Modbus[0].Points
	}
	return c.OPCUA[0].Points
}

// wantSheets expects each file to give the points that some TOML does, with no warning of its own.
func wantSheets(t *testing.T, source, points string, files map[string]string) {
	t.Helper()
	want := mustLoad(t, source+"points = ["+points+"]")
	for name, text := range files {
		write(t, "p.csv", text)
		if got, err := load(t, source+fromSheet); err != nil {
			t.Errorf("%s: %v", name, err)
		} else if !reflect.DeepEqual(pointsOf(got), pointsOf(want)) || len(got.Warnings()) != len(want.Warnings()) {
			t.Errorf("%s\n got %+v, with %q\nwant %+v", name, pointsOf(got), got.Warnings(), pointsOf(want))
		}
	}
}

func TestAPointsFileIsReadHoweverItWasSaved(t *testing.T) {
	t.Chdir(t.TempDir())
	const clean = "name,holding,type,scale,on_change\nÖl temp,0,float32,,true\npressure,1200,int16,-0.001,\n"
	swap := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(clean) }
	wantSheets(t, sheetPress, `{name = "Öl temp", holding = 0, type = "float32", on_change = true}, {name = "pressure", holding = 1200, type = "int16", scale = -0.001}`, map[string]string{
		"clean":                clean,
		"Excel's UTF-8":        "\ufeff" + swap("\n", "\r\n", "true", "TRUE"),
		"Excel's Unicode text": utf16(t, unicode.LittleEndian, swap(",", "\t", "\n", "\r\n")),
		"big-endian":           utf16(t, unicode.BigEndian, clean),
		"German":               swap(",", ";", ".", ",", "true", "WAHR", "1200", "1.200"),
		"French":               swap(",", ";", ".", ",", "true", "VRAI", "1200", "1\u202f200"),
		"Swiss":                swap(",", ";", "1200", "1’200"),
		"quoted commas":        swap("-0.001", `"-0,001"`, "1200", `"1.200,00"`),
		"thousands":            swap("1200", `"1,200"`),
		"a German sheet's °C":  swap(",", ";", "on_change", "on_change;unit", "true", "true;\xb0C"),
		"CR":                   swap("\n", "\r"),
		"doubled CR":           swap("\n", "\r\r\n"),
		"a run of CRs":         clean + strings.Repeat("\r", 1<<17),
		"Sheets":               strings.TrimSuffix(clean, "\n"),
		"DOS":                  clean + "\x1a",
		"sep=":                 "sep=:\n" + swap(",", ":"),
		"all quoted":           strings.TrimSuffix(`"`+swap(",", `","`, "\n", "\"\n\""), `"`),
		"padded quotes":        swap("pressure,", " \"pressure\" ,", "true", "\"true\"  "),
		"titles":               "Press 1; points,,,,\nName:,Press 1\nExported,2026-01-02\n\n,,,,\n" + clean,
		"empty rows":           swap("\n", "\n\n,,,,\n \n"),
		"empty columns":        strings.TrimSuffix(","+swap(",", ",,", "\n", ",,\n,"), ","),
		"trailing separators":  swap("true\n", "true,\n", "001,\n", "001,,\n"),
		"short rows":           swap("001,\n", "001\n"),
		"padding":              swap(",", "\u00a0 ,  \u200b", "Öl ", "Öl\u00a0"),
		"headings":             swap("name", "NAME", "holding", " Holding ", "on_change", "On Change", "float32", "Float32"),
		"numbers":              swap(",0,", ",0.0,", "1200", "1200.00", "-0.001", "\u22121E-03"),
		"hex and formulas":     swap("1200", "0x04B0", "pressure", `="pressure"`, "true", "1"),
		"remarks":              swap("pressure", "# hydraulics, left\n#\nname,holding,type,scale,on_change\npressure"),
		"other columns": "#,Unit,name,holding,type,scale,on_change,Comment,Notes,# Factor,Slave ID\n" +
			"#1,\xb0C,Öl temp,0,float32,,true,\"two\nlines\",6\" pipe,2,1\n,,,,,,,hydraulics,,,\n#2,1,pressure,1200,int16,-0.001,,,,3,1\n",
	})
	wantSheets(t, sheetPress, `{name = "a", holding = 0, scale = 1000, offset = 0}, {name = "b", holding = 1, scale = 0.5, offset = 1}, {name = "c", holding = 2, offset = -40}`,
		map[string]string{"thousands": "name,holding,scale,offset\na,0,\"1,000\",0\nb,1,0.5,1\nc,2,,-40\n"})
	wantSheets(t, sheetOven, `{name = "a", node = 'ns=3;s="DB 1"."a,b"', deadband = 1.125}, {name = "7", node = "ns=2;i=7", deadband = 0.5}`, map[string]string{
		"commas":     "name,node,deadband\na,\"ns=3;s=\"\"DB 1\"\".\"\"a,b\"\"\",1.125\n7,ns=2;i=7,0.5\n",
		"semicolons": "name;node;deadband;unit\na;\"ns=3;s=\"\"DB 1\"\".\"\"a,b\"\"\";1,125;1\n7;\"ns=2;i=7\";0,5;2\n",
		"typed":      "name\tdeadband\tcomment\tnode\na\t1.125\t\tns=3;s=\"DB 1\".\"a,b\"\n7\t.5\t\tns=2;i=7\n",
	})
}

func TestAFaultInAPointsFileNamesItsLineColumnAndFix(t *testing.T) {
	t.Chdir(t.TempDir())
	const header, whole = "name,holding,type,scale\n", `s.toml:5: modbus.press.points_file: "p.csv": `
	for text, want := range map[string]string{
		"":                                       whole + "the file is empty",
		"\ufeff\r\n":                             whole + "the file is empty",
		"PK\x03\x04\x14\x00":                     whole + "this is a workbook",
		header + "a,1,int16,\n\x00\x00":          whole + "…half saved",
		"n\x00a\x00m\x00e\x00":                   whole + "…UTF-16",
		strings.Repeat("\n", 8<<20+1):            whole + "the file is over the limit of 8 MiB",
		"a,1,int16\n":                            "p.csv: none of its first 50 rows is a header",
		header:                                   "p.csv:1: there is no point below the header",
		header + "a,1,int16,\nb,1":               "p.csv:3: the file ends in the middle of this row",
		header + "a,1,int16,\n\"b":               `p.csv:3: a cell starts with a " and does not end`,
		header + "a,1,int16,0,5\n":               "p.csv:2: the row has more cells than the header",
		"a,1,int16,\n" + header + "b,2,int16,\n": "p.csv:1: this looks like a point, but is above the header on line 2",
		header + strings.Repeat(",", 1<<20):      "p.csv:2: …over 64 KiB",

		"name,holding,type,note\na,1,int16,\"open\nb,2,int16,\n":           `p.csv:2: a cell starts with a "`,
		"name,holding,type,note,desc\na,1,int16,6\",\"open\nb,2,int16,,\n": `p.csv:2: a cell starts with a "`,
		"name,holding,type,scale,note\na,1,int16,,\nb,2,int16,0,5,\n":      "p.csv:3: the row has more cells",

		"name,holding,scale,offset\na,1,1,5,\nb,2,2,\n": "p.csv:2: the row has more cells",
		"name,holding,scale,note\na,1,2,5,\n":           "p.csv:2: the row has more cells",

		"name;holding;Échelle\na;1;1\nb;2;1\nc;3;0,1\n":    "p.csv:1: column C (Échelle): …if it means scale,",
		"name,holding,Teiler\na,1,10\n":                    "p.csv:1: column C (Teiler): …if it means scale,",
		"name,holding,Art\na,1,REAL\n":                     "p.csv:1: column C (Art): …if it means type,",
		"name,holding,type,Folge\na,1,int32,CD AB\n":       "p.csv:1: column D (Folge): …if it means word_order,",
		"name,holding,Offset\na,100,0\nb,101,1\nc,104,4\n": "p.csv:1: column C (Offset): these seem to be addresses",

		"name,holding,type,scael\na,1,int16,2\n":                 "p.csv:1: column D (scael): not a key of a point; if it means scale,",
		"name,holding,type,Factor\na,1,int16,2\n":                "p.csv:1: column D (Factor): …if it means scale,",
		"name,holding,Data Type\na,1,int16\n":                    "p.csv:1: column C (Data Type): …if it means type,",
		"name,holding,Art\na,1,INT16\n":                          "p.csv:1: column C (Art): …if it means type,",
		"name,holding,Datentyp\na,1,Gleitkomma\n":                "p.csv:1: column C (Datentyp): …if it means type,",
		"name,holding,tpye\na,1,int16\n":                         "p.csv:1: column C (tpye): …if it means type,",
		"name,Address,type\na,1,int16\n":                         "p.csv:1: column B (Address): …if it means holding, input, coil or discrete,",
		"Tag,holding,type\na,1,int16\n":                          "p.csv:1: column A (Tag): …if it means name,",
		"holding,type\n1,int16\n":                                `p.csv:1: no column has the heading "name"`,
		"name,holding,type,Type\na,1,int16,\n":                   "p.csv:1: column D (Type): an earlier column has the same heading",
		"name,holding,type,interval\na,1,int16,5s\n":             "p.csv:1: column D (interval): …under [modbus.press]",
		"name,holding,type,unit\na,1,int16,1\nb,1,int16,2\n":     "p.csv:3: column D (unit): this seems to be a Modbus unit",
		"name,holding,type,on_change\na,1,int16,perhaps\n":       `p.csv:2: column D (on_change): "perhaps": neither true nor false`,
		"name;holding;type;scale\na;1;int16;1.250\n":             `p.csv:2: column D (scale): "1.250": the mark may separate thousands or decimals`,
		header + "a,1,int16,\"1,250\"\n":                         `p.csv:2: column D (scale): "1,250": the mark may`,
		"name;holding;scale\na;1;1,250\nb;2;0.5\n":               `p.csv:2: column C (scale): "1,250": the mark may`,
		header + "a,1,int16,1.250\nb,2,int16,\"0,5\"\n":          `p.csv:2: column D (scale): "1.250": the mark may`,
		header + "a,1.000,int16,0.5\n":                           `p.csv:2: column B (holding): "1.000": the mark may`,
		header + "a,10.5,int16,\n":                               `p.csv:2: column B (holding): "10.5": not a whole number`,
		header + "a,1.23E+03,int16,\n":                           `p.csv:2: column B (holding): "1.23E+03": the spreadsheet may have rounded`,
		header + "a,1,int16,01. Mai\n":                           `p.csv:2: column D (scale): "01. Mai": not a number`,
		header + "a,1,int16,10%\n":                               `p.csv:2: column D (scale): "10%": not a number`,
		header + "a,#REF!,int16,\n":                              `p.csv:2: column B (holding): "#REF!": not a number`,
		header + "ci\xb6nienie,1,int16,\n\xd6l,2,int16,\n":       `p.csv:2: the text is not UTF-8…"CSV UTF-8"`,
		header + "a,1\xa0200,int16,\n":                           "p.csv:2: the text is not UTF-8",
		header + "\ufffdl,1,int16,\n":                            "p.csv:2: …has lost a character",
		header + "a\u200bb,1,int16,\n":                           "p.csv:2: column A (name): …U+200B",
		header + "\"a\nb\",1,int16,\n":                           "p.csv:2: column A (name): …a line break",
		header + "a,1,int16,\n\nb,2,flaot32,\n":                  `p.csv:4: column C (type): "flaot32": …did you mean float32?`,
		header + "a,99999999999,int16,\n":                        "p.csv:2: column B (holding): ",
		header + ",1,int16,\n":                                   "p.csv:2: column A (name): missing or empty",
		header + "#1,1,int16,\n":                                 `p.csv:2: column A (name): "#1": the name is part of a Topic`,
		"name,holding,type,note\na,1,int16,\"\n\"\na,2,int16,\n": `p.csv:4: column A (name): "a": another point has this name`,
	} {
		write(t, "p.csv", text)
		_, err := load(t, sheetPress+fromSheet)
		pattern := "^" + strings.ReplaceAll(regexp.QuoteMeta(want), "…", ".*") + `[^\n]*$`
		if err == nil || !regexp.MustCompile(pattern).MatchString(err.Error()) || !strings.Contains(err.Error(), "; ") {
			t.Errorf("%.100q\n got %v\nwant %s", text, err, want)
		}
	}
}

func TestWhatAPointsFileLeavesInDoubtGetsAWarning(t *testing.T) {
	t.Chdir(t.TempDir())
	write(t, "p.csv", "name;holding;type;Anlage;;Leer\nGröße;1;int16;2;x;\nÖl;2;int16;;;\n")
	c := mustLoad(t, sheetPress+fromSheet)
	want := []string{
		"p.csv:1: not read, for want of a key as the heading: column D (Anlage), column E; if that is meant, put # before each heading",
	}
	if points := c.Modbus[0].Points; points[0].Name != "Größe" || points[1].Name != "Öl" || !slices.Equal(c.Warnings(), want) {
		t.Errorf("got %+v, with %q", points, c.Warnings())
	}
}

func TestANumberInAnyLocaleIsReadRightlyOrRefused(t *testing.T) {
	random, read := rand.New(rand.NewPCG(1, 0)), 0
	for range 2000 {
		decimals := random.IntN(5)
		plain := strconv.FormatFloat((random.Float64()-0.5)*math.Pow10(random.IntN(9)), 'f', decimals, 64)
		want, _ := strconv.ParseFloat(plain, 64)
		locale := [][2]string{{"", "."}, {"", ","}, {",", "."}, {".", ","}, {" ", ","}, {"'", "."}}[random.IntN(6)]
		whole, fraction, _ := strings.Cut(plain, ".")
		for i := len(whole) - 3; i > 0 && whole[i-1] != '-'; i -= 3 {
			whole = whole[:i] + locale[0] + whole[i:]
		}
		cell := strings.TrimSuffix(whole+locale[1]+fraction, locale[1])
		var marks decimalMarks
		marks.note(cell)
		if random.IntN(2) == 0 {
			marks.note("0" + locale[1] + "5")
		}
		if got, err := marks.number(cell, ';'); err == nil && got == want {
			read++
		} else if !errors.Is(err, errAmbiguous) {
			t.Errorf("%q gave %v and %v, want %v", cell, got, err, want)
		}
		if got, err := marks.wholeNumber(cell); err == nil && float64(got) != want {
			t.Errorf("as a whole number %q gave %v, want %v", cell, got, want)
		}
	}
	if read < 1800 {
		t.Errorf("only %d were read", read)
	}
}

func manyPoints(n, width int) string {
	var text strings.Builder
	text.WriteString("name,holding,type,comment\n")
	for i := range n {
		fmt.Fprintf(&text, "line-1/point-%d,%d,uint16,%*s\n", i, i, width, "a remark")
	}
	return text.String()
}

func TestAPointsFileAddsToPointsAndIsKeptWithTheConfig(t *testing.T) {
	t.Chdir(t.TempDir())
	write(t, "p.csv", manyPoints(2000, 600)) // which is more than other files may have
	c := mustLoad(t, sheetPress+fromSheet+"points = [{name = 'first', coil = 0}]")
	path, _ := filepath.Abs("p.csv")
	if points := c.Modbus[0].Points; len(points) != 2001 || points[0].Name != "first" || points[2000].Name != "line-1/point-1999" {
		t.Fatalf("got %d points", len(points))
	}
	if !slices.Equal(c.Files(), []string{c.File, path}) {
		t.Errorf("the files are %q", c.Files())
	}

	data := t.TempDir()
	if err := c.Remember(data); err != nil {
		t.Fatal(err)
	}
	if err := os.Remove("p.csv"); err != nil {
		t.Fatal(err)
	}
	if _, err := Load("s.toml"); err == nil || !slices.Contains(Files("s.toml"), path) {
		t.Errorf("with no file the error is %v, and %q are watched", err, Files("s.toml"))
	}
	copied, err := readManifest(data, c.File, lastRunFolder).load()
	if err != nil || !reflect.DeepEqual(pointsOf(copied), pointsOf(c)) {
		t.Errorf("the copy has other points, or fails: %v", err)
	}

	write(t, "p.csv", "name,coil\n"+strings.Repeat("a,1\n", maxFilePoints+1))
	if _, err := Load("s.toml"); !strings.HasPrefix(fmt.Sprint(err), "p.csv:50002: the file has over 50,000 points") {
		t.Errorf("past the limit the error is %.200v", err)
	}
}

func FuzzPointsFile(f *testing.F) {
	for _, seed := range []string{
		manyPoints(2, 0), "title\r\nName;Holding;Type;Scale;Unit\r\n\"a\" ;1.000;int16;0,5E-3;\xb0C", "sep=\"\nname\n", "name\tnode\na\tns=3;s=\"a\"\n", "name,coil\n\"a",
	} {
		f.Add([]byte(seed))
	}
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, text []byte) {
		write(t, filepath.Join(dir, "p.csv"), string(text))
		for _, source := range []string{sheetPress, sheetOven} {
			c, err := LoadText(filepath.Join(dir, "s.toml"), source+fromSheet)
			if err == nil && reflect.ValueOf(pointsOf(c)).Len() == 0 {
				t.Error("a source with no points was accepted")
			}
			for line := range strings.Lines(fmt.Sprint(err)) {
				if err != nil && (!strings.HasPrefix(line, dir) || strings.ContainsAny(line, "\x1b\r")) {
					t.Errorf("the file's text has broken out of an error: %q", line)
				}
			}
		}
	})
}
