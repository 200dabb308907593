package opcua

import (
	"encoding/base64"
	"errors"
	"math"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/gopcua/opcua/ua"

	"github.com/sluice-mq/sluice/adapters/opcua/internal/wire"
)

// maxIdentifierBytes is the specification's limit.
const maxIdentifierBytes = 4096

// A Node is a NodeId as a config gives it. It can be compared.
type Node struct {
	// uri names the namespace, or else index does.
	uri   string
	index uint16
	// kind is the letter of the identifier's type. number is for 'i', and text for the others.
	kind   byte
	number uint32
	text   string
}

// ParseNode reads a NodeId such as ns=2;s=Oven.Temp, or nsu=URI;i=7. Its errors do not repeat the text.
func ParseNode(text string) (n Node, err error) {
	text = strings.TrimLeft(text, " \t")
	if namespace, rest, _ := strings.Cut(text, ";"); strings.HasPrefix(namespace, "nsu=") {
		n.uri, text = namespace[len("nsu="):], strings.TrimLeft(rest, " ")
		if n.uri == "" {
			return n, errors.New("the URI after nsu= is empty; take it from sluice opcua browse")
		}
	} else if strings.HasPrefix(namespace, "ns=") {
		index, err := strconv.ParseUint(strings.TrimSpace(namespace[len("ns="):]), 10, 16)
		if err != nil {
			return n, errors.New(`ns= takes a number up to 65535 and a semicolon, as in "ns=2;s=Oven.Temp"; for a URI, write nsu=`)
		}
		n.index, text = uint16(index), strings.TrimLeft(rest, " ")
	}
	kind, identifier, _ := strings.Cut(text, "=")
	if len(kind) != 1 || !strings.ContainsAny(kind, "isgb") || identifier == "" {
		return n, errors.New(`this is not a NodeId; write one such as "ns=2;s=Oven.Temp" or "ns=3;i=1001", as sluice opcua browse prints them`)
	}
	n.kind = kind[0]
	return n, n.parseIdentifier(identifier)
}

func (n *Node) parseIdentifier(text string) error {
	switch trimmed := strings.TrimSpace(text); n.kind {
	case 'i':
		number, err := strconv.ParseUint(trimmed, 10, 32)
		if err != nil {
			return errors.New("i= takes a whole number up to 4294967295; for a name, write s=")
		}
		n.number = uint32(number)
	case 'g':
		guid := ua.NewGUID(strings.Trim(trimmed, "{}"))
		if guid == nil {
			return errors.New("g= takes a GUID, as in g=09087e75-8e5e-499b-954f-f2a9603db28a")
		}
		n.text = guid.String()
	case 'b':
		raw, err := base64.StdEncoding.DecodeString(trimmed)
		if err != nil || len(raw) == 0 {
			return errors.New("b= takes bytes in base64, as in b=M/RbKA==")
		}
		n.text = string(raw)
	default:
		n.text = text
	}
	if len(n.text) > maxIdentifierBytes {
		return errors.New("the identifier is over OPC UA's limit of 4096 bytes; check that it is the right one")
	}
	return nil
}

// Resolve gives the NodeId on a server with these namespaces, unless the Node names one that it lacks.
func (n Node) Resolve(namespaces []string) (*ua.NodeID, bool) {
	if n.uri != "" {
		index := -1
		if unescaped, err := url.PathUnescape(n.uri); err == nil {
			index = slices.Index(namespaces, unescaped)
		}
		if index < 0 {
			index = slices.Index(namespaces, n.uri) // one with a percent sign, pasted as the server shows it
		}
		if index < 0 || index > math.MaxUint16 {
			return nil, false
		}
		n.index = uint16(index)
	}
	switch n.kind {
	case 'i':
		return ua.NewNumericNodeID(n.index, n.number), true
	case 'g':
		return ua.NewGUIDNodeID(n.index, n.text), true
	case 'b':
		return ua.NewByteStringNodeID(n.index, []byte(n.text)), true
	}
	return ua.NewStringNodeID(n.index, n.text), true
}

// FormatNode spells a NodeId for a config. It names the namespace by its URI, since a server may number them anew.
func FormatNode(node *ua.NodeID, namespaces []string) string {
	text, index := node.String(), int(node.Namespace())
	if index == 0 || index >= len(namespaces) || namespaces[index] == "" || slices.Index(namespaces, namespaces[index]) != index {
		return text
	}
	_, identifier, _ := strings.Cut(text, ";")
	return "nsu=" + wire.EscapeURI(namespaces[index]) + ";" + identifier
}
