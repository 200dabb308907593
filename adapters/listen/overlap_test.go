package listen

import (
	"net/netip"
	"net/url"
	"testing"
)

func TestAPortForIPv4AloneOverlapsNoIPv6Address(t *testing.T) {
	p := &Port{Address: Address{URL: url.URL{Host: "[::ffff:0.0.0.0]:1883"}}, local: netip.AddrPortFrom(netip.Addr{}, 1883)}
	for address, want := range map[string]bool{"127.0.0.1:1883": true, "127.0.0.1:1884": false, "[::1]:1883": false} {
		if got := p.overlaps("tcp", netip.MustParseAddrPort(address)); got != want {
			t.Errorf("%s: got %v", address, got)
		}
	}
}
