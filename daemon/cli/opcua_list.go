//go:build !core

package cli

import (
	"cmp"
	"context"
	"encoding/csv"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/dustin/go-humanize/english"

	"github.com/sluice-mq/sluice/adapters/opcua"
	"github.com/sluice-mq/sluice/adapters/source"
)

const (
	// maxShownValue is in characters.
	maxShownValue = 60
	// A config file has room for these beside its other tables.
	maxPastedPoints, maxPastedBytes = 20_000, 900 << 10

	pointsHeader = "name,node,comment\n"
)

// list prints the config on standard output, and all else on standard error.
func (b browsed) list(ctx context.Context, p Process, session *opcua.Session, o opcua.BrowseOptions, asCSV bool) error {
	var taken []string
	pointOf := map[string]string{}
	for _, point := range b.points {
		taken = append(taken, point.Name)
		node, _ := opcua.ParseNode(point.Node) // the config has been checked
		if id, known := node.Resolve(session.Namespaces()); known {
			pointOf[opcua.FormatNode(id, session.Namespaces())] = point.Name
		}
	}
	var lines strings.Builder
	variables, format := 0, pointLine
	if asCSV {
		format = pointRow
	}
	walk, err := session.Browse(ctx, o, taken, func(v opcua.Variable) {
		variables++
		lines.WriteString(format(v, pointOf[v.Node]))
	})
	if err != nil {
		return err
	}
	switch {
	case variables == 0:
	case asCSV:
		p.printf("%s%s", pointsHeader, &lines)
		if b.table != "" {
			p.errorf("Save this as machine.csv beside the config, and add:\n%spoints_file = \"machine.csv\"\n", b.table)
		}
	case b.table != "":
		p.printf("%spoints = [\n%s]\n", b.table, &lines)
	default:
		p.printf("%s", &lines)
	}
	if !asCSV && (variables > maxPastedPoints || lines.Len() > maxPastedBytes) {
		p.errorf("These are more points than a config holds; keep some, or run this with --csv for a points_file.\n")
	}
	if walk.TooMany {
		p.errorf("The list ends after %d nodes; raise --max, or narrow it with --from or --depth.\n", o.MaxNodes)
	}
	if walk.TooDeep {
		p.errorf("There are nodes below level %d; raise --depth to list them.\n", o.Depth)
	}
	if walk.Refused > 0 {
		p.errorf("The server does not show what is below %s (%s); another login may see more.\n", english.Plural(walk.Refused, "node", ""), walk.Refusal)
	}
	if variables == 0 {
		return errors.New("no variable was found; start elsewhere with --from, or log in as a user who may see more")
	}
	return nil
}

// whyNoPoint is empty if a Variable can become a point.
func whyNoPoint(v opcua.Variable, existing string) string {
	switch _, err := opcua.ParseNode(v.Node); {
	case existing != "":
		return fmt.Sprintf("%s is already a point. %s", plain(existing), typeAndValue(v))
	case v.IsStructure:
		return fmt.Sprintf("%s is a structure (%s); only its members can be points.", v.Name, shortened(v.Type))
	case err != nil || !utf8.ValidString(v.Node) || strings.ContainsFunc(v.Node, unicode.IsControl):
		return fmt.Sprintf("%s has a NodeId that a config cannot hold: %s", v.Name, shortened(v.Node))
	}
	return ""
}

// pointLine is an item of points, or a comment.
func pointLine(v opcua.Variable, existing string) string {
	if why := whyNoPoint(v, existing); why != "" {
		return "  # " + why + "\n"
	}
	return fmt.Sprintf("  { name = %s, node = %s },  # %s\n", configString(v.Name), configString(v.Node), typeAndValue(v))
}

// pointRow is a row of a points file, or one that its reader passes over.
func pointRow(v opcua.Variable, existing string) string {
	why := whyNoPoint(v, existing)
	// A cell has no escapes, and is read without the spaces around it.
	if why == "" && (plain(v.Node) != v.Node || strings.TrimSpace(v.Node) != v.Node) {
		why = fmt.Sprintf("%s has a NodeId that only the config can hold; run this without --csv for its line", v.Name)
	}
	cells := []string{v.Name, literal(v.Node), strings.TrimLeft(typeAndValue(v), "=+-@ ")} // which would start a spreadsheet's formula
	if why != "" {
		cells = []string{"# " + why, "", ""}
	}
	var row strings.Builder
	_ = csv.NewWriter(&row).WriteAll([][]string{cells}) // a Builder takes all
	return row.String()
}

func typeAndValue(v opcua.Variable) string { return shortened(v.Type) + ": " + shownReading(v.Reading) }

func shownReading(r source.Reading) string {
	published := string(r.Append(nil))
	value := shortened(published[len(`{"value":`):strings.LastIndex(published, `,"quality":"`)])
	switch r.Quality {
	case source.Bad:
		return "bad, " + shortened(r.Reason)
	case source.Uncertain:
		return value + ", " + shortened(cmp.Or(r.Reason, "uncertain"))
	}
	return value
}

func shortened(text string) string {
	if short := fmt.Sprintf("%.*s", maxShownValue, text); short != text {
		text = short + "…"
	}
	return plain(text)
}

// literal keeps the config from taking a part of text for an environment variable.
func literal(text string) string { return strings.ReplaceAll(text, "${", "$${") }

// configString quotes text for TOML, with an escape for whatever a terminal would not print.
func configString(text string) string {
	text = literal(text)
	if strings.ContainsAny(text, `"\`) && !strings.Contains(text, "'") && plain(text) == text {
		return "'" + text + "'"
	}
	var quoted strings.Builder
	for _, r := range text {
		switch {
		case r == '"' || r == '\\':
			quoted.WriteString(`\` + string(r))
		case !strconv.IsPrint(r):
			fmt.Fprintf(&quoted, `\U%08X`, r)
		default:
			quoted.WriteRune(r)
		}
	}
	return `"` + quoted.String() + `"`
}
