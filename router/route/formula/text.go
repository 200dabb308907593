package formula

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	encodings "golang.org/x/text/encoding/unicode"
)

var errInnerNUL = errors.New("it has a NUL inside, as UTF-16 or a half-filled buffer does; send UTF-8, and only its own length")

// trimPadding removes what firmware leaves around text: a byte order mark, white space, and NULs
// at the end. Text that is marked as UTF-16 comes back as UTF-8.
func trimPadding(text string) string {
	if text == "" || isGraphicASCII(text[0]) && isGraphicASCII(text[len(text)-1]) {
		return text
	}
	if isUTF16(text) {
		// A terminator of one byte leaves the length odd.
		units := text[:len(text)&^1]
		decoded, err := encodings.UTF16(encodings.LittleEndian, encodings.ExpectBOM).NewDecoder().String(units)
		if err != nil || strings.ContainsRune(decoded, utf8.RuneError) || strings.Trim(text[len(units):], "\x00") != "" {
			return text
		}
		text = decoded
	}
	text = strings.TrimLeftFunc(strings.TrimPrefix(text, "\ufeff"), unicode.IsSpace)
	return strings.TrimRightFunc(text, func(r rune) bool { return r == 0 || unicode.IsSpace(r) })
}

func isGraphicASCII(b byte) bool { return ' ' < b && b <= '~' }

func isUTF16(text string) bool {
	return strings.HasPrefix(text, "\xff\xfe") || strings.HasPrefix(text, "\xfe\xff")
}

// Unpadded returns text without its padding. In what is blank or binary, every byte may count, so
// that stays as it is.
func Unpadded(text string) string {
	bare := trimPadding(text)
	if len(bare) == len(text) && !isUTF16(text) || bare == "" || !utf8.ValidString(bare) && !isGraphicASCII(bare[0]) ||
		strings.ContainsFunc(bare, func(r rune) bool { return r < ' ' && !unicode.IsSpace(r) }) {
		return text
	}
	return bare
}

func isAnyOf(text string, words ...string) bool {
	return slices.ContainsFunc(words, func(word string) bool { return strings.EqualFold(text, word) })
}

func isASCII(text string) bool {
	for i := range len(text) {
		if text[i] >= utf8.RuneSelf {
			return false
		}
	}
	return true
}

// testText applies a test that looks for wanted, such as contains, to text as it is and without
// its padding. If it fails only because the text may be in another encoding, that is an error.
func testText(text, wanted string, test func(text, wanted string) bool) (bool, error) {
	if test(text, wanted) {
		return true, nil
	}
	if bare := Unpadded(text); bare != text {
		return testText(bare, wanted, test)
	}
	if before, _, cut := strings.Cut(text, "\x00"); cut {
		joined := strings.ReplaceAll(text, "\x00", "")
		if before != "" && test(before, wanted) || joined != "" && test(trimPadding(joined), wanted) {
			return false, fmt.Errorf("%.40q cannot be compared: %w", text, errInnerNUL)
		}
	}
	return false, checkEncoding(text, wanted)
}

// checkEncoding refuses to compare bytes of an unknown encoding with letters that they may stand for.
func checkEncoding(text, other string) error {
	if isASCII(other) || utf8.ValidString(text) || !utf8.ValidString(other) {
		return nil
	}
	return fmt.Errorf("%.40q is not UTF-8, so it cannot be compared with %.40q; have the device send UTF-8", text, other)
}
