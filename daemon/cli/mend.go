package cli

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"slices"

	"github.com/sluice-mq/sluice/adapters/uplink"
	"github.com/sluice-mq/sluice/adapters/uplink/audit"
	"github.com/sluice-mq/sluice/daemon"
)

const (
	// holesPerRequest keeps the daemon's memory the same for any number of them.
	holesPerRequest = 2048
	// maxHoleLine is far more than the names in a line can take.
	maxHoleLine = 16 << 10
)

// A mendedShard is the outcome of mending one Shard's holes.
type mendedShard struct {
	Gateway string `json:"gateway"`
	Uplink  string `json:"uplink"`
	Stream  string `json:"stream"`
	Shard   int    `json:"shard"`
	uplink.Mended
	// Failed counts the records that may not have been sent, because of Error.
	Failed uint64 `json:"failed"`
	Error  string `json:"error"`
}

// A mender hands holes to the running daemon as they come, some at a time.
type mender struct {
	live     liveFlags
	forwards []daemon.AsideName
	shards   map[string]*mendedShard
	// waiting are holes of current that the daemon has yet to get.
	current *mendedShard
	waiting []audit.Offsets
}

// newMender fails if no daemon runs.
func newMender(ctx context.Context, f forwardFlags) (*mender, error) {
	forwards, err := f.forwards(ctx)
	return &mender{live: f.liveFlags, forwards: forwards, shards: map[string]*mendedShard{}}, err
}

func (m *mender) add(ctx context.Context, h audit.Hole) {
	key := fmt.Sprintf("%q %q %q %9d", h.Gateway, h.Uplink, h.Stream, h.Shard)
	s := m.shards[key]
	if s == nil {
		s = &mendedShard{Gateway: h.Gateway, Uplink: h.Uplink, Stream: h.Stream, Shard: h.Shard, Mended: uplink.Mended{GoneRanges: []audit.Offsets{}}}
		m.shards[key] = s
		m.chooseForward(s)
	}
	if s != m.current || len(m.waiting) == holesPerRequest {
		m.flush(ctx)
	}
	m.current, m.waiting = s, append(m.waiting, h.Offsets)
}

func (m *mender) chooseForward(s *mendedShard) {
	var uplinks []string
	for _, f := range m.forwards {
		if f.Stream == s.Stream && (s.Uplink == "" || s.Uplink == f.Uplink) {
			uplinks = append(uplinks, f.Uplink)
		}
	}
	switch len(uplinks) {
	case 0:
		s.Error = "there is no such forward; sluice status lists those that run"
	case 1:
		s.Uplink = uplinks[0]
	default:
		s.Error = "several uplinks forward that Stream; give --uplink"
	}
}

// flush gives up on a Shard at its first error. The others still get their turn.
func (m *mender) flush(ctx context.Context) {
	s, holes := m.current, m.waiting
	if len(holes) == 0 {
		return
	}
	m.waiting = holes[:0]
	var got uplink.Mended
	if s.Error == "" {
		request := daemon.MendRequest{
			UplinkName: daemon.UplinkName{Uplink: s.Uplink}, Mending: uplink.Mending{Gateway: s.Gateway, Stream: s.Stream, Shard: s.Shard, Holes: holes},
		}
		if err := m.live.call(ctx, http.MethodPost, daemon.MendPath, request, &got); err != nil {
			s.Error = err.Error()
		}
	}
	if s.Error != "" {
		for _, h := range holes {
			s.Failed += h.Next - h.First
		}
		return
	}
	s.Sent += got.Sent
	s.Refused += got.Refused
	s.Unreadable += got.Unreadable
	s.Downlinked += got.Downlinked
	s.LeftOut += got.LeftOut
	s.Pending += got.Pending
	s.Gone += got.Gone
	s.GoneRanges = append(s.GoneRanges, got.GoneRanges[:min(len(got.GoneRanges), uplink.MaxGoneListed-len(s.GoneRanges))]...)
}

// finish returns the outcome since its last call, and an error if any record is still not in Kafka or on its way.
func (m *mender) finish(ctx context.Context) ([]*mendedShard, error) {
	m.flush(ctx)
	all := []*mendedShard{}
	var left uint64
	for _, key := range slices.Sorted(maps.Keys(m.shards)) {
		s := m.shards[key]
		all, left = append(all, s), left+s.Gone+s.Refused+s.Unreadable+s.Failed
	}
	clear(m.shards)
	if left > 0 {
		return all, fmt.Errorf("records that could not be mended: %s", count(left))
	}
	return all, nil
}

func printMended(p Process, all []*mendedShard) {
	if len(all) == 0 {
		p.printf("nothing to mend\n")
	}
	for _, s := range all {
		line := replayed(s.Replayed)
		if s.Pending > 0 {
			line += ", " + count(s.Pending) + " still to be sent by the forward"
		}
		if s.Gone > 0 {
			line += ", " + count(s.Gone) + " no longer on the gateway"
		}
		if s.Error != "" {
			line += ", " + count(s.Failed) + " not known to be sent: " + plain(s.Error)
		}
		p.printf("mend: uplink %s, Stream %s, Shard %d: %s\n", plain(s.Uplink), plain(s.Stream), s.Shard, line)
		unlisted := s.Gone
		for _, gone := range s.GoneRanges {
			epoch := "an unknown epoch"
			if gone.Epoch != "" {
				epoch = "epoch " + plain(gone.Epoch)
			}
			p.printf("  the gateway no longer has %s of %s\n", offsets(gone.First, gone.Next), epoch)
			unlisted -= gone.Next - gone.First
		}
		if unlisted > 0 {
			p.printf("  nor %s more\n", count(unlisted))
		}
	}
}

// mendListed is resend --holes.
func (c resendCommand) mendListed(ctx context.Context, p Process) error {
	in, name := p.Stdin, "the input"
	if c.Holes != "-" {
		file, err := os.Open(c.Holes)
		if err != nil {
			return fmt.Errorf("reading the list of holes: %w", err)
		}
		defer file.Close()
		in, name = file, plain(c.Holes)
	}
	m, err := newMender(ctx, c.forwardFlags)
	if err != nil {
		return err
	}
	listed := 0
	unread := readHoles(in, func(h audit.Hole) {
		listed++
		if (c.Uplink == "" || h.Uplink == "" || c.Uplink == h.Uplink) && (c.Stream == "" || c.Stream == h.Stream) {
			m.add(ctx, h)
		}
	})
	if unread == nil && listed == 0 {
		unread = errors.New("it lists no holes; the audit found none, or failed")
	}
	if unread != nil {
		unread = fmt.Errorf("%s: %w", name, unread)
	}
	if listed == 0 {
		return unread
	}
	all, err := m.finish(ctx)
	return errors.Join(output(p, c.JSON, all, printMended), unread, err)
}

// readHoles visits what audit --list-holes printed, up to the first line that is something else.
func readHoles(in io.Reader, visit func(audit.Hole)) error {
	const remedy = "give what sluice audit --list-holes prints"
	lines := bufio.NewScanner(in)
	lines.Buffer(nil, maxHoleLine)
	number := 1
	for ; lines.Scan(); number++ {
		line := bytes.TrimSpace(bytes.TrimPrefix(lines.Bytes(), []byte("\ufeff")))
		if len(line) == 0 {
			continue
		}
		if bytes.IndexByte(line, 0) >= 0 {
			return fmt.Errorf("line %d holds NUL bytes, as UTF-16 does; save the file as UTF-8", number)
		}
		h := audit.Hole{Shard: -1}
		if json.Unmarshal(line, &h) != nil || h.Gateway == "" || h.Stream == "" || h.Shard < 0 || h.First >= h.Next {
			return fmt.Errorf("line %d is not a hole, so it and the rest were left out; %s", number, remedy)
		}
		visit(h)
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("line %d is over %d KiB, so it and the rest were left out; %s, with LF or CRLF line ends", number, maxHoleLine>>10, remedy)
	}
	return lines.Err()
}
