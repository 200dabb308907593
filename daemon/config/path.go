package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/sluice-mq/sluice/router/access/lines"
)

// Path is the absolute path of a file or folder, or empty if it is not set.
type Path string

var windowsPath = regexp.MustCompile(`^[A-Za-z]:/|\\`)

// parse refuses what would silently make a folder with an odd name.
func (p *Path) parse(text string) error {
	switch {
	case filepath.Separator == '/' && windowsPath.MatchString(text):
		return errors.New("a backslash or a drive letter makes this a Windows path; give the path on the gateway, with /")
	case text == "~" || strings.HasPrefix(text, "~/"):
		return errors.New("~ means nothing here; write ${HOME}, or the full path")
	case strings.TrimSpace(text) != text:
		return errors.New("the path starts or ends with a space; remove it")
	}
	*p = Path(text)
	return nil
}

// from makes p absolute.
func (p Path) from(dir string) string {
	if filepath.IsAbs(string(p)) {
		return filepath.Clean(string(p))
	}
	return filepath.Join(dir, string(p))
}

// fileError is a fault in the file that a key of some table names.
type fileError struct {
	key string
	err error
}

func (e *fileError) Error() string { return fmt.Sprintf("%s: %v", e.key, e.err) }
func (e *fileError) Unwrap() error { return e.err }

func (p Path) read(key string) ([]byte, error) {
	text, err := ReadText(string(p))
	if err != nil {
		return nil, &fileError{key, err}
	}
	// The PEM decoder silently passes over a block whose lines it cannot tell apart.
	if bytes.Contains(text, []byte("-----BEGIN ")) {
		text = []byte(lines.Clean(string(text)))
	}
	return text, nil
}

// refuseFiles reports each fileError in err at its key of the table.
func refuseFiles(table place, err error) {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		for _, err := range joined.Unwrap() {
			refuseFiles(table, err)
		}
	} else if bad, ok := errors.AsType[*fileError](err); ok {
		table.child(bad.key).refuse(bad.err)
	}
}

// maxFileSize bounds the config file and every file that it names, but for a source's points_file.
const maxFileSize, maxPointsFileSize = 1 << 20, 8 << 20

// ReadText returns a file as UTF-8 without a byte order mark. Its errors omit
// the path, which may have come from the environment and be a misplaced secret.
func ReadText(path string) ([]byte, error) { return readTextUpTo(path, maxFileSize) }

func readTextUpTo(path string, limit int) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, explainFile(err)
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, int64(limit)+1))
	if err != nil {
		return nil, explainFile(err)
	}
	if len(data) > limit {
		return nil, fmt.Errorf("the file is over the limit of %d MiB; check that it is the right one", limit>>20)
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	return text, err
}

func explainFile(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%w; let the user that runs Sluice read the file", err)
	}
	return fmt.Errorf("%w; check the path", err)
}
