package daemon

import "strings"

// command words a command of the CLI for the middle of a problem, so that it reaches this daemon as it is printed.
func (s *Status) command(words string) string {
	return "`sluice " + words + configFlag(s.Config.File) + "`"
}

// withCommand completes a command that is named in a text from a part which does not know the config file.
func (s *Status) withCommand(text, words string, flags ...string) string {
	return strings.Replace(text, "sluice "+words, s.command(strings.Join(append([]string{words}, flags...), " ")), 1)
}
