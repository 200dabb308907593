package listen

import (
	"errors"
	"net"
	"slices"
	"syscall"
	"testing"

	"github.com/sluice-mq/sluice/test/rig/loopback"
)

// freePort returns ":NUMBER".
func freePort(t *testing.T) string {
	address, err := loopback.Addr()
	must(t, err)
	_, number, _ := net.SplitHostPort(address)
	return ":" + number
}

func wantGreeting(t *testing.T, host, want string) {
	t.Helper()
	if got, err := greeting(t, host); got != want || want == "" && !errors.Is(err, syscall.ECONNREFUSED) {
		t.Fatalf("%s gave %q and %v, want %q", host, got, err, want)
	}
}

func prepare(t *testing.T, s *Server, urls ...string) *Change {
	t.Helper()
	c, err := s.Prepare(at(urls...))
	must(t, err)
	return c
}

func TestAddressesChangeOnlyAtTheCommit(t *testing.T) {
	old, next := "127.0.0.1"+freePort(t), "127.0.0.1"+freePort(t)
	s := startServer(t, new(Ports), "A", 99, "tcp://127.0.0.1:0", "tcp://"+old)
	before := s.Stats().Listeners

	change := prepare(t, s, "tcp://"+next, "tcp://127.0.0.1:0")
	wantGreeting(t, old, "A tcp")
	early, err := net.Dial("tcp", next)
	must(t, err)
	defer early.Close()
	change.Abandon()
	if got, _ := readGreeting(early); got != "" || !slices.Equal(s.Stats().Listeners, before) {
		t.Fatalf("an abandoned change sent %q, and left %v", got, s.Stats().Listeners)
	}
	wantGreeting(t, next, "")

	prepare(t, s, "tcp://"+next, "tcp://127.0.0.1:0").Commit()
	wantGreeting(t, next, "A tcp")
	wantGreeting(t, old, "")
	if now := s.Stats().Listeners; !slices.Equal(now, []string{"tcp://" + next, before[0]}) {
		t.Errorf("%v became %v", before, now)
	}
}

func TestAPortMovesBetweenProtocolsHostsAndSchemes(t *testing.T) {
	for _, move := range []struct{ from, to string }{
		{"127.0.0.1", "127.0.0.1"}, {"127.0.0.1", "localhost"}, {"127.0.0.1", "0.0.0.0"}, {"0.0.0.0", "127.0.0.1"}, {"0.0.0.0", "[::ffff:0.0.0.0]"}, {"0.0.0.0", ""},
	} {
		for _, order := range []string{"within one", "giver first", "taker first"} {
			t.Run(move.from+" to "+move.to+", "+order, func(t *testing.T) {
				ports, port := new(Ports), freePort(t)
				giver, taker := startServer(t, ports, "A", 99, "tcp://"+move.from+port), startServer(t, ports, "B", 99)
				if order == "within one" {
					taker = giver
				}
				prepareAll := func() []*Change {
					switch order {
					case "giver first":
						return []*Change{prepare(t, giver), prepare(t, taker, "ws://"+move.to+port)}
					case "taker first":
						return []*Change{prepare(t, taker, "ws://"+move.to+port), prepare(t, giver)}
					}
					return []*Change{prepare(t, taker, "ws://"+move.to+port)}
				}
				for _, c := range prepareAll() {
					c.Abandon()
				}
				wantGreeting(t, "127.0.0.1"+port, "A tcp")
				for _, c := range prepareAll() {
					c.Commit()
				}
				wantGreeting(t, "127.0.0.1"+port, taker.protocol.Name+" ws")
				taker.Close()
				wantGreeting(t, "127.0.0.1"+port, "")
			})
		}
	}
}

func TestTwoPreparesCannotHaveOnePort(t *testing.T) {
	for _, host := range []string{"127.0.0.1", "localhost", "0.0.0.0"} {
		ports, port := new(Ports), freePort(t)
		keeps, takes := "tcp://127.0.0.1"+port, "tcp://"+host+port
		a, b, c := startServer(t, ports, "A", 99, keeps), startServer(t, ports, "B", 99), startServer(t, ports, "C", 99)
		wanted := map[*Server]string{a: keeps, b: takes, c: takes}
		for _, pair := range [][2]*Server{{a, b}, {b, a}, {b, c}} {
			first := prepare(t, pair[0], wanted[pair[0]])
			if _, err := pair[1].Prepare(at(wanted[pair[1]])); !errors.Is(err, syscall.EADDRINUSE) {
				t.Fatalf("%s after %s, on %s: got %v", pair[1].protocol.Name, pair[0].protocol.Name, host, err)
			}
			first.Abandon()
			wantGreeting(t, "127.0.0.1"+port, "A tcp")
		}
	}
}

func TestAWiderHostIsRefusedIfAnotherProgramHasPartOfIt(t *testing.T) {
	port, spare := freePort(t), "127.0.0.1"+freePort(t)
	s := startServer(t, new(Ports), "A", 99, "tcp://127.0.0.1"+port)
	other, err := net.Listen("tcp", "127.0.0.2"+port)
	must(t, err)
	defer other.Close()
	if _, err := s.Prepare(at("tcp://"+spare, "tcp://0.0.0.0"+port)); !errors.Is(err, syscall.EADDRINUSE) {
		t.Fatalf("got %v", err)
	}
	wantGreeting(t, "127.0.0.1"+port, "A tcp")
	wantGreeting(t, spare, "")
}

func TestAnAbandonedMoveToANarrowerAddressTakesNoConnection(t *testing.T) {
	for _, to := range []string{"127.0.0.1", "[::ffff:0.0.0.0]"} {
		port := freePort(t)
		s := startServer(t, new(Ports), "A", 99, "tcp://0.0.0.0"+port)
		change := prepare(t, s, "tcp://"+to+port)
		meanwhile, err := net.Dial("tcp", "127.0.0.1"+port)
		must(t, err)
		change.Abandon()
		if got, err := readGreeting(meanwhile); got != "A tcp" {
			t.Errorf("during a move to %s, a client got %q and %v", to, got, err)
		}
		must(t, meanwhile.Close())
	}
}
