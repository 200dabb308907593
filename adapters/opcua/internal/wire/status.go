package wire

import (
	"fmt"
	"strings"

	"github.com/gopcua/opcua/ua"
)

// The parts of a status code.
const (
	badBit       = 1 << 31
	uncertainBit = 1 << 30
	codeBits     = 0xFFFF0000
	overflowBit  = 1 << 7
)

// IsBad reports whether a status code's severity is that.
func IsBad(code ua.StatusCode) bool { return code&badBit != 0 }

// CodeOf leaves out the flags of a status code, so that it can be compared.
func CodeOf(code ua.StatusCode) ua.StatusCode { return code & codeBits }

// StatusName is the specification's name of a status code, or else its number.
func StatusName(code ua.StatusCode) string {
	code = CodeOf(code)
	known, ok := ua.StatusCodes[code]
	switch {
	case code == ua.StatusGood:
		return "Good"
	case !ok:
		return fmt.Sprintf("0x%08X", uint32(code))
	}
	name := strings.TrimPrefix(known.Name, "Status")
	// The library spells these as Go does.
	for _, word := range [...]string{"Id", "Uri", "Url", "Tcp"} {
		name = strings.ReplaceAll(name, strings.ToUpper(word), word)
	}
	return name
}

// A StatusError is a server's refusal. It leaves out the server's own words, which may differ at each try.
type StatusError struct{ Code ua.StatusCode }

func (e *StatusError) Error() string { return "the server answered " + StatusName(e.Code) }

// ErrorOf gives a StatusError for a code that is bad, and otherwise nil.
func ErrorOf(code ua.StatusCode) error {
	if IsBad(code) {
		return &StatusError{CodeOf(code)}
	}
	return nil
}
