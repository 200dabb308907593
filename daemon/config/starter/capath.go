package starter

import (
	"crypto/sha1"
	"encoding/asn1"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// hashedName is that of the files which OpenSSL looks for: the hash of a subject, then r for a revocation list, and a number.
var hashedName = regexp.MustCompile(`^([0-9a-f]{8})\.(r?)[0-9]+$`)

// readHashedFolder returns what OpenSSL finds in a capath. It never sees a certificate under any other name than its subject's hash.
func readHashedFolder(dir string) (all clientTrust, err error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return all, err
	}
	for _, e := range entries {
		parts := hashedName.FindStringSubmatch(e.Name())
		if parts == nil {
			continue
		}
		found, err := readTrust(filepath.Join(dir, e.Name()))
		if err != nil && !errors.Is(err, fs.ErrNotExist) { // a link may outlive its file
			return all, fmt.Errorf("%s: %w", e.Name(), err)
		}
		if parts[2] == "r" {
			all.lists = append(all.lists, found.lists...)
			continue
		}
		all.unusable += found.unusable
		for _, ca := range found.authorities {
			if subjectHash(ca.RawSubject) == parts[1] {
				all.authorities = append(all.authorities, ca)
			}
		}
	}
	return all, nil
}

// attributeSET is one part of a subject. The ASN.1 library goes by the end of the type's name.
type attributeSET []struct {
	Type  asn1.ObjectIdentifier
	Value any
}

// subjectHash is what openssl x509 -hash prints: SHA-1 of the subject's parts, with
// each text as UTF-8, in lower case as far as it is ASCII, and with single spaces.
func subjectHash(subject []byte) string {
	var parts []attributeSET
	if _, err := asn1.Unmarshal(subject, &parts); err != nil {
		return ""
	}
	sum := sha1.New()
	for _, part := range parts {
		for i, attribute := range part {
			if text, ok := attribute.Value.(string); ok {
				words := strings.FieldsFunc(text, func(r rune) bool { return r == '\n' || strings.ContainsRune(blanks, r) })
				part[i].Value = asn1.RawValue{Tag: asn1.TagUTF8String, Bytes: []byte(strings.Map(lowerASCII, strings.Join(words, " ")))}
			}
		}
		der, _ := asn1.Marshal(part) // what cannot be written gives a hash that no file has
		sum.Write(der)
	}
	return fmt.Sprintf("%08x", binary.LittleEndian.Uint32(sum.Sum(nil)))
}

func lowerASCII(r rune) rune {
	if 'A' <= r && r <= 'Z' {
		return r + 'a' - 'A'
	}
	return r
}
