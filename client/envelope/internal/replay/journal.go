package replay

import (
	"bufio"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"iter"
	"os"
	"path/filepath"
	"slices"
)

// The form of the file. docs/envelopes.md has the diagram.
const (
	magic     = "SLUICERP\x01\x00\x00\x00"
	markBytes = 2*len(digest{}) + 8 + crc32.Size
	// slack is how many forgotten marks a small file may hold before it is written afresh.
	slack = 64
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func (m mark) bytes() []byte {
	b := binary.LittleEndian.AppendUint64(slices.Concat(m.sender[:], m.id[:]), uint64(m.time))
	return binary.LittleEndian.AppendUint32(b, crc32.Checksum(b, castagnoli))
}

// A journal is a file of marks, each synced before the next is begun.
type journal struct {
	path   string
	file   *os.File // nil after a failure, until it is written afresh
	count  int
	closed bool
}

func openJournal(path string, add func(mark)) (j *journal, err error) {
	j = &journal{path: path}
	if j.file, err = os.OpenFile(path, os.O_RDWR, 0); errors.Is(err, os.ErrNotExist) {
		return j, j.rewrite(func(func(mark) bool) {})
	} else if err != nil {
		return nil, err
	}
	if err = j.read(add); err != nil {
		_ = j.file.Close()
	}
	return j, err
}

func (j *journal) read(add func(mark)) error {
	in := bufio.NewReader(j.file)
	if head, _ := in.Peek(len(magic)); string(head) != magic {
		return errors.New("it is some other file, or of a newer version; give a path that does not exist yet")
	}
	_, _ = in.Discard(len(magic))
	for b := make([]byte, markBytes); ; j.count++ {
		if _, err := io.ReadFull(in, b); errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return nil
		} else if err != nil {
			return err
		}
		m := mark{digest(b), digest(b[16:]), int64(binary.LittleEndian.Uint64(b[32:]))}
		if string(m.bytes()) == string(b) {
			add(m)
		} else if _, err := in.Peek(1); errors.Is(err, io.EOF) {
			return nil // a power cut tore the last, which was then never reported as opened
		} else {
			return errors.New("it is damaged; delete it to go on, after which earlier envelopes can be replayed once")
		}
	}
}

// add appends a mark, first replacing the file by the held ones if it is mostly forgotten.
func (j *journal) add(m mark, held int, marks iter.Seq[mark]) error {
	if j.closed {
		return os.ErrClosed
	}
	if j.file == nil || j.count > 2*held+slack {
		if err := j.rewrite(marks); err != nil {
			return err
		}
	}
	_, err := j.file.WriteAt(m.bytes(), int64(len(magic))+int64(j.count)*int64(markBytes))
	if err = errors.Join(err, j.file.Sync()); err != nil {
		_ = j.release() // after a failed sync, the file's pages cannot be trusted
		return err
	}
	j.count++
	return nil
}

func (j *journal) rewrite(marks iter.Seq[mark]) error {
	_ = j.release() // all of it was synced
	f, err := os.OpenFile(j.path+"~", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	out := bufio.NewWriter(f) // which keeps its first error for Flush
	_, _ = out.WriteString(magic)
	j.count = 0
	for m := range marks {
		_, _ = out.Write(m.bytes())
		j.count++
	}
	if err := errors.Join(out.Flush(), f.Sync(), f.Close()); err != nil {
		return err
	}
	if err := os.Rename(f.Name(), j.path); err != nil {
		return err
	}
	if dir, err := os.Open(filepath.Dir(j.path)); err == nil {
		_ = dir.Sync() // not every system can sync a folder
		_ = dir.Close()
	}
	j.file, err = os.OpenFile(j.path, os.O_RDWR, 0)
	return err
}

func (j *journal) release() (err error) {
	if j.file != nil {
		err, j.file = j.file.Close(), nil
	}
	return err
}
