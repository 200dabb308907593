package mosquittodb

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-mq/sluice/daemon/changeover/mosquittodb/dbtest"
)

// plant numbers its messages from first, which is small in 2.0 and made of the time in 2.1.
func plant(first uint64) dbtest.File {
	return dbtest.File{
		Messages: []dbtest.Message{
			{ID: first + 2, Topic: "line/état", Payload: "on", Sender: "plc", User: "press", Port: 8883, QoS: 1, Retain: true},
			{ID: first, Topic: "orders/1", Payload: "bolts", QoS: 2, ExpiresAt: 1900000000,
				Properties: "\x01\x01\x03\x00\x04text\x08\x00\x02re\x09\x00\x02\x00\xff\x26\x00\x01k\x00\x01v"},
			{ID: first + 1, Topic: "orders/2", QoS: 2},
		},
		Clients: []dbtest.Client{
			{ID: "mes", User: "office", Port: 1883, Interval: 60, ExpiresAt: 1800000000,
				Subscriptions: []dbtest.Subscription{{Filter: "orders/#", QoS: 2, Options: 4, ID: 300}},
				Deliveries: []dbtest.Delivery{
					{Message: first + 1, PacketID: 4, QoS: 2, State: dbtest.AwaitsPubrel, Incoming: true},
					{Message: first + 1, PacketID: 5, QoS: 2, State: dbtest.AwaitsPubcomp},
					{Message: first, PacketID: 6, QoS: 2, State: dbtest.AwaitsPubrec, SubscriptionID: 300},
					{Message: first, PacketID: 7, QoS: 1, Retain: true},
				}},
			{ID: "hmi"},
		},
		Retained: []uint64{first + 2},
	}
}

const plantText = `client mes "office" 1883 60 1800000000
in 4 qos 2 sent false released false retain false [] orders/2 ""
out 5 qos 2 sent true released true retain false [] orders/2 ""
out 6 qos 2 sent true released false retain false [300] orders/1 "bolts" 1900000000 true text re 00ff [{k v}]
out 7 qos 1 sent false released false retain true [] orders/1 "bolts" 1900000000 true text re 00ff [{k v}]
client hmi "" 0 4294967295 0
{mes orders/# 2 300 true false}
retained line/état "on" from plc press 8883
`

func open(t testing.TB, file []byte) (*DB, error) {
	db, err := Open(bytes.NewReader(file), int64(len(file)), t.TempDir())
	if err == nil {
		t.Cleanup(func() { db.Close() })
	}
	return db, err
}

// describe reads all that a file has.
func describe(t testing.TB, db *DB) string {
	var out strings.Builder
	message := func(m *Message) string {
		payload, err := db.Payload(m, nil)
		if err != nil {
			t.Fatal(err)
		}
		text := fmt.Sprintf("%s %q", m.Topic, payload)
		if m.ExpiresAt != 0 {
			text += fmt.Sprintf(" %d %v %s %s %x %v", m.ExpiresAt, m.Text, m.ContentType, m.ReplyTo, m.Correlation, m.Headers)
		}
		return text
	}
	err := errors.Join(db.Clients(func(c Client) error {
		fmt.Fprintf(&out, "client %s %q %d %d %d\n", c.ID, c.User, c.Port, c.Interval, c.ExpiresAt)
		for {
			d, ok, err := db.Next(&c.Queue)
			if !ok {
				return err
			}
			m, err := db.Message(d.Message)
			if err != nil {
				return err
			}
			way := map[bool]string{true: "in", false: "out"}[d.Incoming]
			fmt.Fprintf(&out, "%s %d qos %d sent %v released %v retain %v %v %s\n", way, d.PacketID, d.QoS, d.Sent, d.Released, d.Retain, d.SubscriptionIDs, message(m))
		}
	}), db.Subscriptions(func(s Subscription) error {
		s, err := db.Subscription(s.At)
		fmt.Fprintf(&out, "{%s %s %d %d %v %v}\n", s.Client, s.Filter, s.QoS, s.ID, s.NoLocal, s.KeepRetain)
		return err
	}), db.Retained(func(m *Message) error {
		fmt.Fprintf(&out, "retained %s from %s %s %d\n", message(m), m.Sender, m.User, m.Port)
		return nil
	}))
	if err != nil {
		t.Fatalf("a file that passed its checks cannot be read: %v", err)
	}
	return out.String()
}

func TestEveryMachinesFileReadsTheSame(t *testing.T) {
	for _, first := range []uint64{1, 254, 0x0005_4321_9876_54fe} {
		for kind := range 8 {
			f, want := plant(first), plantText
			f.BigEndian, f.Packed, f.Version5 = kind&1 != 0, kind&2 != 0, kind&4 != 0
			if f.Version5 {
				want = strings.Replace(want, `"office" 1883`, `"" 0`, 1)
			}
			db, err := open(t, f.Bytes())
			if err != nil {
				t.Fatalf("kind %d from %d: %v", kind, first, err)
			}
			if got := describe(t, db); got != want || db.LastID != first+2 || !db.SavedAtStop || db.Unowed != 0 {
				t.Errorf("kind %d from %d: last id %d, and\n%s", kind, first, db.LastID, got)
			}
		}
	}
}

func TestNamesAndPortsThatMosquittoCopiedFromTheLastClient(t *testing.T) {
	overrun := "alice\x00" + strings.Repeat("\xfe", 5<<8-6)
	db, err := open(t, dbtest.File{Clients: []dbtest.Client{
		{ID: "a", User: "alice", Port: 0x075b}, {ID: "b", User: overrun, Port: 0x5b07}, {ID: "c", User: "alice", Port: 0x075b}, {ID: "d", User: "bob", Port: 0x075b},
		{ID: "e", User: "bob", Port: 0x075b},
	}}.Bytes())
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	err = db.Clients(func(c Client) error {
		got = append(got, fmt.Sprint(c.User, c.UserInDoubt, c.PortInDoubt))
		return nil
	})
	if want := []string{"alicefalse false", "false true", "alicetrue true", "bobfalse false", "bobfalse false"}; err != nil || !slices.Equal(got, want) {
		t.Fatalf("got %q, %v", got, err)
	}
}

func TestDamageIsNamed(t *testing.T) {
	edited := func(edit func(*dbtest.File)) []byte {
		f := plant(1)
		edit(&f)
		return f.Bytes()
	}
	whole := plant(1).Bytes()
	withVersion := func(v byte) []byte { return slices.Concat(whole[:22], []byte{v}, whole[23:]) }
	for want, file := range map[string][]byte{
		"the file is empty":            nil,
		"zeros in place of its header": make([]byte, 4096),
		"zeros in place of an entry":   append(slices.Clone(whole), make([]byte, 100)...),
		"is no mosquitto.db":           []byte("persistence true\n"),
		"SQLite plugin":                []byte("SQLite format 3\x00"),
		"Mosquitto 1.5 or older":       withVersion(4),
		"after 2.1":                    withVersion(7),
		"in the middle of an entry":    whole[:len(whole)-1],
		`retains "line/état"`:          whole[:len(whole)-16],
		"message that is not in":       edited(func(f *dbtest.File) { f.Messages = f.Messages[:2] }),
		"two messages have one":        edited(func(f *dbtest.File) { f.Messages[1].ID = 2 }),
		"two sessions have one":        edited(func(f *dbtest.File) { f.Clients[1].ID = "mes" }),
		"two retained messages":        edited(func(f *dbtest.File) { f.Retained = []uint64{3, 3} }),
		"a Topic is not UTF-8":         edited(func(f *dbtest.File) { f.Messages[0].Topic = "\xe9" }),
		"has a wildcard":               edited(func(f *dbtest.File) { f.Messages[0].Topic = "a/#" }),
		"a property is not UTF-8":      edited(func(f *dbtest.File) { f.Messages[0].Properties = "\x03\x00\x01\xff" }),
		"lengths do not add up":        edited(func(f *dbtest.File) { f.Messages[0].Properties = "\x03\x00\x09x" }),
		"a QoS is above 2":             edited(func(f *dbtest.File) { f.Clients[0].Subscriptions[0].QoS = 3 }),
		"has a zero byte":              edited(func(f *dbtest.File) { f.Clients[1].User = "a\x00b" }),
		"expiry is out of range":       edited(func(f *dbtest.File) { f.Clients[1].ExpiresAt = 1<<50 + 1 }),
		"client that is not in":        bytes.Replace(whole, []byte("mesorders/#"), []byte("mezorders/#"), 1),
	} {
		if _, err := open(t, file); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

func TestACutIsNoticedAtEveryByte(t *testing.T) {
	whole, empty := plant(1).Bytes(), len(dbtest.File{}.Bytes())
	for n := range whole {
		// With only its settings left, it is the file of a broker that holds nothing.
		if _, err := Open(bytes.NewReader(whole), int64(n), ""); !errors.Is(err, ErrDamaged) && n != empty {
			t.Errorf("cut at %d of %d: %v", n, len(whole), err)
		}
	}
}

func TestMessagesOfCleanSessionsAreNoDamage(t *testing.T) {
	f := plant(1)
	f.Messages = append(f.Messages, dbtest.Message{ID: 4, Topic: "line/état", Payload: "replaced", Retain: true},
		dbtest.Message{ID: 5, Topic: "job", Payload: "deleted", Retain: true}, dbtest.Message{ID: 6, Topic: "job", Retain: true})
	if db, err := open(t, f.Bytes()); err != nil || db.Unowed != 3 {
		t.Fatal(db, err)
	}
	f.Clients[1].Deliveries = []dbtest.Delivery{{Message: 6, QoS: 1}}
	if db, err := open(t, f.Bytes()); err != nil || db.Unowed != 2 {
		t.Fatal("with the deletion owed to a session:", db, err)
	}
}

func TestSeededCorruptionIsRefusedOrReadsWhole(t *testing.T) {
	random, refused := rand.New(rand.NewPCG(17, 1)), 0
	const tries = 5000
	for range tries {
		file := plant(1).Bytes()
		at, n := random.IntN(len(file)), 1+random.IntN(40)
		end := min(at+n, len(file))
		switch random.IntN(4) {
		case 0:
			file[at] ^= 1 << random.IntN(8)
		case 1:
			clear(file[at:end])
		case 2:
			file = slices.Delete(file, at, end)
		case 3:
			file = slices.Insert(file, random.IntN(len(file)), slices.Clone(file[at:end])...)
		}
		if db, err := Open(bytes.NewReader(file), int64(len(file)), ""); err != nil {
			refused++
		} else {
			describe(t, db)
		}
	}
	// The rest hit payloads, names and padding, which nothing vouches for.
	if refused < tries*3/4 {
		t.Fatalf("only %d of %d were refused", refused, tries)
	}
}

func TestALargeFileIsIndexedOnDiskAndLeavesNothing(t *testing.T) {
	var f dbtest.File
	const count = 45_000
	for _, i := range rand.New(rand.NewPCG(1, 2)).Perm(count) {
		f.Messages = append(f.Messages, dbtest.Message{ID: uint64(i + 1), Topic: fmt.Sprint(i + 1), Payload: "x"})
	}
	f.Retained = []uint64{1, count / 2, count}
	file, scratch := f.Bytes(), t.TempDir()
	db, err := Open(bytes.NewReader(file), int64(len(file)), scratch)
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	left, _ := os.ReadDir(scratch)
	if got := describe(t, db); db.index.file == nil || len(left) > 0 || db.Unowed != count-3 || !strings.Contains(got, "retained 22500 ") {
		t.Fatalf("%d files left, %d unowed, and\n%s", len(left), db.Unowed, got)
	}
}

func FuzzOpen(f *testing.F) {
	for kind := range 8 {
		file := plant(1)
		file.BigEndian, file.Packed, file.Version5 = kind&1 != 0, kind&2 != 0, kind&4 != 0
		f.Add(file.Bytes())
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		if db, err := open(t, file); err == nil {
			describe(t, db)
		}
	})
}
