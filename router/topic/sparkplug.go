package topic

import "strings"

// EdgeNode gives GROUP/NODE for a Sparkplug B Topic, which is spBv1.0/GROUP/TYPE/NODE with
// an optional device. It is empty for any other, and so for a host's spBv1.0/STATE/HOST.
func EdgeNode(name string) string {
	rest, ok := strings.CutPrefix(name, "spBv1.0/")
	if !ok {
		return ""
	}
	group, rest, _ := strings.Cut(rest, "/")
	_, rest, _ = strings.Cut(rest, "/")
	node, _, _ := strings.Cut(rest, "/")
	if group == "" || node == "" {
		return ""
	}
	return group + "/" + node
}

// DefaultKey is the key by which a Message that has none is kept in order: its edge node, or else its
// Topic. Where a key's last Message replaces the others, the Topic stands in, or data would replace births.
func DefaultKey(name string) string {
	if node := EdgeNode(name); node != "" {
		return node
	}
	return name
}
