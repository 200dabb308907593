package starter

import (
	"bytes"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/sluice-mq/sluice/daemon/config"
)

// file returns the path that a key of a listener names, if it is set, and checks that both
// brokers read the file alike. A missing file passes: neither broker starts without it.
func (c *conf) file(l *listener, key string, check func(path string) error) string {
	setting := l.settings[key]
	if !setting.isSet() {
		return ""
	}
	path, err := c.locate(setting)
	if err == nil && check != nil {
		err = check(path)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		l.fail(setting, err.Error())
	}
	return path
}

// checkAccountFile finds lines of a password or ACL file that Sluice reads as they
// were meant and Mosquitto does not. They would grant what Mosquitto never did.
func checkAccountFile(path string) error {
	text, err := config.ReadText(path)
	if err != nil {
		return err
	}
	raw, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if !bytes.Equal(raw, text) || bytes.Contains(text, []byte("\n\ufeff")) {
		return errors.New("the file has a byte order mark, which Mosquitto misreads; save it as UTF-8 without one, and check what it then allows")
	}
	const blanks = " \t\r" // those that Mosquitto trims
	oddSpace := func(word string) bool { return strings.ContainsFunc(strings.Trim(word, blanks), unicode.IsSpace) }
	for i, line := range strings.Split(string(text), "\n") {
		switch line = strings.TrimRight(line, blanks); {
		case strings.Contains(line, "\r"):
			return fmt.Errorf("%s:%d: %s", path, i+1, bareCRAdvice)
		case !strings.HasPrefix(strings.TrimSpace(line), "#") && slices.ContainsFunc(strings.Split(line, " "), oddSpace):
			return fmt.Errorf("%s:%d: Mosquitto takes a tab or a no-break space for part of a word; use plain spaces, and check what the line then allows", path, i+1)
		}
	}
	return nil
}

func readPEM(path, kind string) ([][]byte, error) {
	text, err := config.ReadText(path)
	found := config.PEMBlocks(text, kind)
	if err == nil && len(found) != bytes.Count(text, []byte("-----BEGIN "+kind+"-----")) {
		err = errors.New("a PEM block is damaged, or its lines end in a bare CR; save the file again")
	}
	return found, err
}

func readAuthorities(path string) ([]*x509.Certificate, error) {
	blocks, err := readPEM(path, "CERTIFICATE")
	return config.ParseAuthorities(blocks), err
}

// checkAuthorities wants each certificate's issuer in the file. Mosquitto trusts
// only a chain that ends at a root, and Sluice one that ends anywhere in the file.
func checkAuthorities(path string) error {
	authorities, err := readAuthorities(path)
	for _, ca := range authorities {
		issued := func(by *x509.Certificate) bool {
			return bytes.Equal(by.RawSubject, ca.RawIssuer) && (by == ca || time.Now().Before(by.NotAfter))
		}
		if !slices.ContainsFunc(authorities, issued) {
			return fmt.Errorf("the issuer of %q is missing or has expired, so only Sluice would trust it; add the issuer, or remove the certificate", ca.Subject)
		}
	}
	return err
}

// checkRevocations wants a current list from each authority. Mosquitto refuses all
// the devices of one that has none, and Sluice would admit them by an outdated one.
func checkRevocations(path, caFile string) error {
	lists, err := readPEM(path, "X509 CRL")
	if err != nil {
		return err
	}
	if more, _ := readPEM(caFile, "X509 CRL"); len(more) > 0 {
		return errors.New("cafile holds revocation lists too; move them into this file")
	}
	authorities, _ := readAuthorities(caFile) // its own check reports a fault
	for _, ca := range authorities {
		if !slices.ContainsFunc(lists, func(der []byte) bool { return isCurrentList(der, ca) }) {
			return fmt.Errorf("it has no current list signed by %q, so Mosquitto refuses all the devices that this authority signed; issue a new list", ca.Subject)
		}
	}
	return nil
}

//nolint:staticcheck // the newer functions refuse version 1 lists, which openssl ca writes by default
func isCurrentList(der []byte, ca *x509.Certificate) bool {
	list, err := x509.ParseDERCRL(der)
	if err != nil || ca.CheckCRLSignature(list) != nil {
		return false
	}
	now, from, until := time.Now(), list.TBSCertList.ThisUpdate, list.TBSCertList.NextUpdate
	return !now.Before(from) && (until.IsZero() || now.Before(until))
}
