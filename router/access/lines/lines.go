// Package lines owns what counts as a line in the ACL and password files, whichever editor saved them.
package lines

import (
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Clean ends each line with LF. It drops the byte order marks that joining files leaves at the start of lines.
func Clean(text string) string {
	if strings.Contains(text, "\r") {
		var clean strings.Builder
		clean.Grow(len(text))
		for line := range strings.Lines(text) {
			line, ended := strings.CutSuffix(line, "\n")
			if ended {
				line = strings.TrimRight(line, "\r") // however many a transfer has put before the LF
			}
			clean.WriteString(strings.ReplaceAll(line, "\r", "\n"))
			if ended {
				clean.WriteByte('\n')
			}
		}
		text = clean.String()
	}
	return strings.ReplaceAll(text, "\n\ufeff", "\n")
}

// Unchecked is in place of Check for a file that has been accepted before.
func Unchecked(string) error { return nil }

// Check reports why a line may not mean what an editor shows. It quotes no text, which may be a password.
func Check(line string) error {
	line = strings.TrimSpace(line)
	switch {
	case strings.Contains(line, "\x00"):
		return errors.New("it holds NUL bytes, as UTF-16 or a damaged file does; save the file as UTF-8")
	case strings.ContainsAny(line, "\u0085\u2028\u2029"):
		return errors.New("it holds a Unicode line separator; save the file with LF or CRLF line ends")
	case strings.HasPrefix(line, "#"):
		return nil
	case !utf8.ValidString(line):
		return errors.New("it is not UTF-8, so it would match no name or Topic; save the file as UTF-8")
	}
	for _, r := range line {
		if unicode.IsControl(r) && r != '\t' || strings.ContainsRune("\u00ad\u200b\u200e\u200f\u2060\ufeff", r) {
			return fmt.Errorf("it holds the invisible character %U; remove that", r)
		}
	}
	return nil
}
