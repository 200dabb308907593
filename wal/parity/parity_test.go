package parity_test

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"math/rand/v2"
	"slices"
	"syscall"
	"testing"

	"github.com/sluice-mq/sluice/wal/parity"
)

const (
	page = parity.PageBytes
	seed = 0x51c3
)

// The sizes put the end of the data, the table and the footer on either side of a page's edge.
var sizes = []int{0, 1, 40, page - 24, page - 23, page - 10, page - 1, page, page + 1, 2*page - 4, 3 * page, 5*page + 1234}

func noise(n int, seed byte) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(b)
	return b
}

func seal(t testing.TB, data []byte) []byte {
	t.Helper()
	trailer, err := parity.Trailer(bytes.NewReader(data), int64(len(data)), seed)
	if err != nil || int64(len(trailer)) != parity.Bytes(int64(len(data))) {
		t.Fatalf("a trailer of %d bytes for %d: %v", len(trailer), len(data), err)
	}
	return slices.Concat(data, trailer)
}

func check(t testing.TB, file io.ReaderAt, size int) parity.Result {
	t.Helper()
	r, err := parity.Check(file, int64(size), seed)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

// A failingFile fails each read that touches the page at pos.
type failingFile struct {
	bytes []byte
	pos   int64
	err   error
}

func (f failingFile) ReadAt(b []byte, pos int64) (int, error) {
	if pos < f.pos+page && pos+int64(len(b)) > f.pos {
		return 0, &fs.PathError{Op: "read", Path: "segment", Err: f.err}
	}
	return bytes.NewReader(f.bytes).ReadAt(b, pos)
}

// wantRecovery checks a file that differs from good in the bytes from..to, within one page.
func wantRecovery(t testing.TB, file io.ReaderAt, good []byte, size, from, to int) {
	t.Helper()
	r := check(t, file, len(good))
	if to > size+page {
		if r.State != parity.NoTrailer || from < size {
			t.Fatalf("%d bytes of data, with the table or footer bad at %d..%d: state %d", size, from, to, r.State)
		}
		return
	}
	pos := from / page * page
	if r.State != parity.Repairable || r.Size != int64(size) || r.Position != int64(pos) || !bytes.Equal(r.Page, good[pos:min(pos+page, len(good))]) {
		t.Fatalf("%d bytes of data, bad at %d..%d: state %d, size %d, %d bytes for %d", size, from, to, r.State, r.Size, len(r.Page), r.Position)
	}
}

func TestSealedFileIsIntactOnlyWithItsSeedAndLength(t *testing.T) {
	for _, size := range sizes {
		file := seal(t, noise(size, 1))
		if r := check(t, bytes.NewReader(file), len(file)); r.State != parity.Intact || r.Size != int64(size) {
			t.Fatalf("%d bytes: %+v", size, r)
		}
		if r, err := parity.Check(bytes.NewReader(file), int64(len(file)), seed+1); r.State != parity.NoTrailer || err != nil {
			t.Fatalf("%d bytes, another seed: %+v, %v", size, r, err)
		}
		for cut := range file {
			if r := check(t, bytes.NewReader(file), cut); r.State != parity.NoTrailer {
				t.Fatalf("%d bytes, cut at %d: %+v", size, cut, r)
			}
		}
	}
}

func TestAnyBadByteLosesNothing(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, size := range []int{0, 40, page - 10, page, 2*page + 1234} {
		good := seal(t, noise(size, 2))
		file := slices.Clone(good)
		for i := range file {
			file[i] ^= byte(1 + random.IntN(255))
			wantRecovery(t, bytes.NewReader(file), good, size, i, i+1)
			file[i] = good[i]
		}
	}
}

func TestAnyBadPageLosesNothing(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	all := append(slices.Clone(sizes), 1100*page+77) // whose table takes more than a page
	for range 50 {
		all = append(all, random.IntN(20*page))
	}
	for _, size := range all {
		good := seal(t, noise(size, 3))
		for from := 0; from < len(good); from += page {
			if from > 20*page && from < size-2*page {
				continue
			}
			to := min(from+page, len(good))
			wantRecovery(t, failingFile{good, int64(from), syscall.EIO}, good, size, from, to)
			for _, content := range [][]byte{make([]byte, page), noise(page, 4)} {
				file := slices.Clone(good)
				copy(file[from:to], content)
				if !bytes.Equal(file, good) {
					wantRecovery(t, bytes.NewReader(file), good, size, from, to)
				}
			}
		}
	}
}

func TestUnreadablePageOfZerosIsStillBad(t *testing.T) {
	good := seal(t, make([]byte, 3*page))
	wantRecovery(t, failingFile{good, page, syscall.EIO}, good, 3*page, page, 2*page)
}

func TestDamageInTwoPagesIsBeyondRepair(t *testing.T) {
	const size = 4*page + 100
	for name, places := range map[string][]int{
		"two columns":         {5, page + 6},
		"one column":          {5, page + 5},
		"data and its parity": {200, size + 100},
		"data and any parity": {200, size + page - 1},
	} {
		file := seal(t, noise(size, 5))
		for _, i := range places {
			file[i] ^= 0x10
		}
		if r := check(t, bytes.NewReader(file), len(file)); r.State != parity.BeyondRepair || r.Size != size || r.Page != nil {
			t.Errorf("%s: state %d, size %d", name, r.State, r.Size)
		}
	}
}

func TestBothPagesOfTheParityAreRepairedInTurn(t *testing.T) {
	const size = page + 100
	good := seal(t, noise(size, 6))
	file := slices.Clone(good)
	clear(file[size : size+page])
	for range 2 {
		r := check(t, bytes.NewReader(file), len(file))
		if r.State != parity.Repairable {
			t.Fatalf("state %d", r.State)
		}
		copy(file[r.Position:], r.Page)
	}
	if !bytes.Equal(file, good) {
		t.Fatal("the file is not as it was")
	}
}

func TestParityOfAShortFileIsNoCopyOfIt(t *testing.T) {
	data := noise(1000, 7)
	trailer := seal(t, data)[len(data):]
	for i := range len(data) - 8 {
		if bytes.Contains(trailer, data[i:i+8]) {
			t.Fatalf("the trailer repeats the bytes at %d", i)
		}
	}
	if bytes.Contains(trailer, make([]byte, 8)) {
		t.Fatal("the trailer has a run of zeros")
	}
}

func TestOtherReadFailuresAreErrors(t *testing.T) {
	good := seal(t, noise(3*page, 8))
	for pos := int64(0); pos < int64(len(good)); pos += page {
		if _, err := parity.Check(failingFile{good, pos, syscall.ENOMEM}, int64(len(good)), seed); !errors.Is(err, syscall.ENOMEM) {
			t.Errorf("Check, failing at %d: %v", pos, err)
		}
	}
	if _, err := parity.Trailer(failingFile{good, page, syscall.EIO}, 3*page, seed); !errors.Is(err, syscall.EIO) {
		t.Errorf("Trailer of an unreadable page: %v", err)
	}
	if _, err := parity.Trailer(bytes.NewReader(good[:10]), 11, seed); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("Trailer of a short file: %v", err)
	}
}

// A sparseFile is zeros and then a footer. It notes its longest read.
type sparseFile struct {
	size    int64
	footer  []byte
	longest int
}

func (f *sparseFile) ReadAt(b []byte, pos int64) (int, error) {
	f.longest = max(f.longest, len(b))
	clear(b)
	if pos == f.size-int64(len(f.footer)) {
		copy(b, f.footer)
	}
	return len(b), nil
}

func TestFooterCannotAskForMemory(t *testing.T) {
	const size = 8 << 30
	for _, claimed := range []uint64{size, size + 1, math.MaxInt64, math.MaxUint64} {
		footer := append(binary.LittleEndian.AppendUint64([]byte("SLUICPAR"), claimed), 0, 0, 0, 0)
		f := &sparseFile{size: size + parity.Bytes(size), footer: footer}
		if r, err := parity.Check(f, f.size, seed); r.State != parity.NoTrailer || err != nil || f.longest > page {
			t.Errorf("a size of %d: %+v, %v, after a read of %d bytes", claimed, r, err, f.longest)
		}
	}
}

// Stored files depend on every byte of the layout and the mask.
func TestTrailerIsAsStored(t *testing.T) {
	got := fmt.Sprintf("%x", sha256.Sum256(seal(t, bytes.Repeat([]byte("sluice "), 1000))))
	if got != "9589ad2937f29c1f7802f8969c928b436dd26526a79e0c44bff4b41a5ce3ff19" {
		t.Fatal(got)
	}
}

// FuzzCheck writes patch anywhere over a sealed file. A repair must never make
// the data wrong, and a patch within one page must lose nothing.
func FuzzCheck(f *testing.F) {
	f.Add(uint16(0), uint16(0), []byte{1})
	f.Add(uint16(5000), uint16(4990), noise(40, 9))
	f.Add(uint16(9000), uint16(4090), noise(40, 9))
	f.Add(uint16(100), uint16(4208), bytes.Repeat([]byte{0xff}, 8))
	f.Fuzz(func(t *testing.T, size, at uint16, patch []byte) {
		check(t, bytes.NewReader(patch), len(patch))
		data := noise(int(size), 10)
		file := seal(t, data)
		from := int(at) % len(file)
		to := from + copy(file[from:], patch)
		r := check(t, bytes.NewReader(file), len(file))
		copy(file[r.Position:], r.Page)
		promised := r.State == parity.Intact || r.State == parity.Repairable || from/page == (to-1)/page
		if promised && !bytes.HasPrefix(file, data) {
			t.Fatalf("state %d, and the data is not whole", r.State)
		}
	})
}
