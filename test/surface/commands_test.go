package surface

import (
	"regexp"
	"strings"
	"testing"
)

var (
	commandLine = regexp.MustCompile(`(?m)^  ([a-z][a-z-]*)(?: \(([a-z,]+)\))?(?: ([a-z][a-z-]*))?  `)
	usageLine   = regexp.MustCompile(`(?m)^Usage: .*`)
	argument    = regexp.MustCompile(`(\[?)<[a-z-]+>( \.\.\.)?`)
	flagLine    = regexp.MustCompile(`(?m)^ {2,6}(?:(-\w), )?(--[a-z0-9-]+)(=\S+)?`)
	flagDefault = regexp.MustCompile(`^=("\w+"|\d\w*)$`)
)

func TestCommandsAndFlags(t *testing.T) {
	t.Parallel()
	seen := list{}
	for _, m := range commandLine.FindAllStringSubmatch(run(t, "", "--help").stdout, -1) {
		for alias := range strings.SplitSeq(m[2], ",") {
			seen.addIf(alias != "", "%s: alias %s", m[1], alias)
		}
		command := strings.TrimSpace(m[1] + " " + m[3])
		help := run(t, "", append(strings.Fields(command), "--help")...).stdout
		seen.add("%s", command)
		for i, a := range argument.FindAllStringSubmatch(usageLine.FindString(help), -1) {
			seen.add("%s: argument %d", command, i+1)
			seen.addIf(a[1] != "", "%s: argument %d is optional", command, i+1)
			seen.addIf(a[2] != "", "%s: argument %d repeats", command, i+1)
		}
		for _, f := range flagLine.FindAllStringSubmatch(help, -1) {
			short, name, value := f[1], f[2], f[3]
			if name == "--help" {
				continue
			}
			seen.addIf(short != "", "%s: %s is %s", command, name, short)
			seen.addIf(flagDefault.MatchString(value), "%s: %s defaults to %s", command, name, strings.TrimPrefix(value, "="))
			if value != "" {
				name += " VALUE"
			}
			seen.add("%s: %s", command, name)
		}
		seen.addIf(strings.Contains(help, "$SLUICE_CONFIG"), "%s: reads SLUICE_CONFIG", command)
	}
	seen.check(t, "commands")
}
