package opcua

import (
	"bytes"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha1"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// The application's files, in the data folder.
const (
	applicationFolder = "opcua"
	// keyFile has the certificate too, so that a power cut cannot part the two.
	keyFile = applicationFolder + "/key.pem"
	// certificateFile is a copy, in the form that servers import.
	certificateFile = applicationFolder + "/certificate.der"
)

// A KeyPair is the identity of the application, or of a user.
type KeyPair struct {
	// Certificate has any issuers after it.
	Certificate [][]byte
	Key         *rsa.PrivateKey
	// File is where the user finds the certificate, for messages.
	File string
}

// NewApplication makes a self-signed certificate. Its dates are fixed and far apart, since
// neither the gateway's clock nor the server's may be right, and nobody may be there to renew it.
func NewApplication() (*KeyPair, error) {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		return nil, err
	}
	host, _ := os.Hostname()
	if host == "" || strings.Trim(strings.ToLower(host), "abcdefghijklmnopqrstuvwxyz0123456789-.") != "" {
		host = "localhost"
	}
	keyID := sha1.Sum(x509.MarshalPKCS1PublicKey(&key.PublicKey))
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: fmt.Sprintf("Sluice@%.57s", host), Organization: []string{"Sluice"}},
		URIs:      []*url.URL{{Scheme: "urn", Opaque: fmt.Sprintf("%s:sluice:%x", host, keyID[:4])}},
		DNSNames:  []string{host},
		NotBefore: time.Date(1970, 1, 1, 0, 0, 1, 0, time.UTC), NotAfter: time.Date(2075, 1, 1, 0, 0, 0, 0, time.UTC),
		KeyUsage: x509.KeyUsageDigitalSignature | x509.KeyUsageContentCommitment | x509.KeyUsageKeyEncipherment |
			x509.KeyUsageDataEncipherment | x509.KeyUsageCertSign,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth, x509.ExtKeyUsageServerAuth},
		BasicConstraintsValid: true, SubjectKeyId: keyID[:], AuthorityKeyId: keyID[:],
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key)
	return &KeyPair{Certificate: [][]byte{certificate}, Key: key}, err
}

// KeptApplication returns a function that reads the application's certificate from a data folder, or makes it there.
func KeptApplication(dataFolder string) func() (*KeyPair, error) {
	return func() (*KeyPair, error) {
		pair, err := keepApplication(dataFolder)
		if err != nil {
			if inner := errors.Unwrap(err); inner != nil {
				err = inner
			}
			return nil, fmt.Errorf("the gateway's certificate cannot be kept in %s (%w); run as the data folder's owner and with room on its disk, or set cert_file and key_file",
				filepath.Join(dataFolder, applicationFolder), err)
		}
		pair.File = filepath.Join(dataFolder, certificateFile)
		return pair, nil
	}
}

// A keyFolder writes files for the data folder's owner. A command may run as root, so it follows no link out of that folder.
type keyFolder struct {
	root  *os.Root
	owner *syscall.Stat_t
	dir   *os.File
}

func keepApplication(dataFolder string) (*KeyPair, error) {
	if err := os.MkdirAll(dataFolder, 0o750); err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(dataFolder)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	f := keyFolder{root: root}
	if err := f.lock(); err != nil {
		return nil, err
	}
	defer f.dir.Close()

	text, err := root.ReadFile(keyFile)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	pair := parsePair(text)
	if pair == nil { // nothing can be saved of a damaged key
		if pair, err = f.makePair(); err != nil {
			return nil, err
		}
	}
	if shown, _ := root.ReadFile(certificateFile); !bytes.Equal(shown, pair.Certificate[0]) {
		// The copy is only for the user, so a full disk need not stop the source. The next connection tries again.
		_ = f.write(certificateFile, 0o644, pair.Certificate[0])
	}
	return pair, nil
}

// lock makes sources and commands take turns, so that they all have the same certificate.
func (f *keyFolder) lock() error {
	info, err := f.root.Stat(".")
	if err != nil {
		return err
	}
	f.owner, _ = info.Sys().(*syscall.Stat_t)
	if err := f.root.Mkdir(applicationFolder, 0o750); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	if f.dir, err = f.root.OpenFile(applicationFolder, os.O_RDONLY|unix.O_DIRECTORY, 0); err != nil {
		return err
	}
	if err := unix.Flock(int(f.dir.Fd()), unix.LOCK_EX); err != nil {
		f.dir.Close()
		return err
	}
	return nil
}

func parsePair(text []byte) *KeyPair {
	pair, _ := tls.X509KeyPair(text, text)
	if key, ok := pair.PrivateKey.(*rsa.PrivateKey); ok {
		return &KeyPair{Certificate: pair.Certificate, Key: key}
	}
	return nil
}

func (f *keyFolder) makePair() (*KeyPair, error) {
	pair, err := NewApplication()
	if err != nil {
		return nil, err
	}
	text := append(
		pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(pair.Key)}),
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: pair.Certificate[0]})...)
	if err := f.write(keyFile, 0o600, text); err != nil {
		return nil, err
	}
	parent, err := f.root.Open(".")
	if err != nil {
		return nil, err
	}
	defer parent.Close()
	return pair, parent.Sync()
}

// write leaves the old file or the new one after a power cut.
func (f *keyFolder) write(name string, mode fs.FileMode, content []byte) error {
	draft := name + ".new"
	_ = f.root.Remove(draft)
	file, err := f.root.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	defer file.Close()
	if os.Geteuid() == 0 && f.owner != nil {
		// A file system without owners refuses, and does not need it.
		_ = f.dir.Chown(int(f.owner.Uid), int(f.owner.Gid))
		_ = file.Chown(int(f.owner.Uid), int(f.owner.Gid))
	}
	if _, err := file.Write(content); err != nil {
		return err
	}
	if err := file.Sync(); err != nil {
		return err
	}
	if err := f.root.Rename(draft, name); err != nil {
		return err
	}
	return f.dir.Sync()
}
