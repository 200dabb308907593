//go:build !core

package cli

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-mq/sluice/test/rig/loopback"
)

func TestPortsChangeHandsOnlyWhenAReloadSucceeds(t *testing.T) {
	t.Parallel()
	var at []string
	for range 4 {
		address, err := loopback.Addr()
		must(t, err)
		at = append(at, address)
	}
	// Each turn hands every port to the next protocol.
	turned := func(by int, moreForAdmin string) string {
		address := func(i int) string { return at[(i+by)%len(at)] }
		return strings.Replace(testConfig, "127.0.0.1:0", address(0), 1) +
			fmt.Sprintf("[kafka]\nlisten = ['tcp://%s']\n[amqp]\nlisten = ['tcp://%s']\n[admin]\nlisten = ['tcp://%s'%s]\n", address(1), address(2), address(3), moreForAdmin)
	}
	p := newPlant(t, "", nil)
	wantTurn := func(by int) {
		t.Helper()
		s, want := p.status(), slices.Concat(at[by:], at[:by])
		got := slices.Concat(s.MQTT.Listeners, s.Kafka.Listeners, s.AMQP.Listeners, s.Admin.Listeners)
		if !slices.EqualFunc(got, want, strings.HasSuffix) {
			t.Fatalf("the listeners are %v, want %v", got, want)
		}
		must(t, p.try("", nil, nil, want[0]).err)
		p.sluice("status").expect(t, 0, "kafka     0 connected; tcp://"+want[1], "amqp      0 connected, 0 unroutable messages; tcp://"+want[2])
	}
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer taken.Close()
	for by := range 2 {
		p.replace("sluice.toml", turned(by, ""))
		p.sluice("reload").expect(t, 0)
		wantTurn(by)
		p.replace("sluice.toml", turned(by+1, ", 'tcp://"+taken.Addr().String()+"'"))
		p.sluice("reload").expect(t, 1, "address already in use", "change admin.listen")
		wantTurn(by)
	}
}
