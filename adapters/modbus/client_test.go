package modbus

import (
	"errors"
	"strings"
	"testing"
	"time"
)

func TestOneFaultIsTriedAgain(t *testing.T) {
	for name, fault := range map[string]reply{
		"lost": {lost: true}, "corrupt": {corrupt: true}, "late": {delay: timeout * 3 / 2}, "split": {pause: timeout / 2},
		"closed": {hangUp: true}, "busy": {exception: deviceBusy}, "gateway": {exception: gatewayNoAnswer},
	} {
		t.Run(name, func(t *testing.T) {
			onBus(t, func(t *testing.T, b *bus) {
				c := b.client(t, 1)
				for _, r := range []Request{{Holding, 0, 125}, {Holding, 7, 1}, {Coil, 3, 2000}, {Discrete, 65535, 1}} {
					mustRead(t, c, r)
					b.once(fault)
					mustRead(t, c, r)
				}
			})
		})
	}
}

func TestNoiseAroundAnAnswerCostsNoRequest(t *testing.T) {
	onBus(t, func(t *testing.T, b *bus) {
		c, r := b.client(t, 1), Request{Holding, 0, 10}
		mustRead(t, c, r)
		b.takeLog()
		for _, noise := range [][]byte{{0}, {0xFF, 0xFF}, {1}, {1, 3}, {1, 3, 250}, {1, 3, 20, 0}, {1, 0x83}} {
			b.once(reply{before: noise, after: noise})
			mustRead(t, c, r)
			if log := b.takeLog(); len(log) != 1 {
				t.Errorf("% x took %d requests", noise, len(log))
			}
		}
	}, RTU, RTUOverTCP)
}

// A request for 17 to 24 coils from 768 on is also a valid answer to itself, and so is the start of one in 256 for a register from 512 on.
func TestAnEchoIsNeverTakenForTheAnswer(t *testing.T) {
	onBus(t, func(t *testing.T, b *bus) {
		b.echoes = true
		c := b.client(t, 1)
		mustRead(t, c, Request{Coil, 768, 20})
		for address := uint16(512); address < 768; address++ {
			mustRead(t, c, Request{Holding, address, 1})
		}
		if log := b.takeLog(); len(log) > 260 {
			t.Errorf("it took %d requests", len(log))
		}
	}, RTU, RTUOverTCP)
}

func TestAnAnswerThatEqualsItsRequestIsTakenWhereThereIsNoEcho(t *testing.T) {
	onBus(t, func(t *testing.T, b *bus) {
		b.value = func(_ asked, i int) uint16 { return uint16(uint32(24<<16) >> i) }
		values, err := b.client(t, 1).Read(t.Context(), Request{Coil, 768, 24})
		if err != nil || values[19]+values[20] != 2 {
			t.Errorf("got %v, %v", values, err)
		}
	}, RTU)
}

func TestAClosedConnectionCostsNoRequest(t *testing.T) {
	onBus(t, func(t *testing.T, b *bus) {
		c, r := b.client(t, 1), Request{Holding, 0, 1}
		mustRead(t, c, r)
		time.Sleep(time.Minute)
		b.change(func() { _ = b.port.Close() })
		time.Sleep(time.Minute)
		b.takeLog()
		mustRead(t, c, r)
		if log := b.takeLog(); len(log) != 1 {
			t.Errorf("it took %d requests", len(log))
		}
	}, TCP, RTUOverTCP)
}

func TestAServerThatClosesAfterEachAnswerIsRead(t *testing.T) {
	onBus(t, func(t *testing.T, b *bus) {
		b.set(func(a asked) reply {
			select {
			case <-a.port.closed:
				return reply{lost: true}
			default:
				return reply{thenClose: true, lost: a.number > 0 && b.log[a.number-1].port == a.port}
			}
		})
		c := b.client(t, 1)
		for address := range uint16(20) {
			mustRead(t, c, Request{Holding, address, 1})
		}
	}, TCP, RTUOverTCP)
}

func TestAConnectionThatAFirewallForgotIsReplaced(t *testing.T) {
	onBus(t, func(t *testing.T, b *bus) {
		c, r := b.client(t, 1), Request{Holding, 0, 1}
		mustRead(t, c, r)
		time.Sleep(time.Minute)
		b.change(func() { b.port.halfOpen = true })
		mustRead(t, c, r)
	}, TCP, RTUOverTCP)
}

func TestAFailureNamesItsCause(t *testing.T) {
	for want, fault := range map[string]reply{
		"no answer from unit 1": {lost: true}, "no valid answer": {corrupt: true}, "raise timeout": {delay: timeout * 3 / 2},
		"closes the connection": {hangUp: true}, "server device busy": {exception: deviceBusy},
	} {
		t.Run(want, func(t *testing.T) {
			onBus(t, func(t *testing.T, b *bus) {
				b.set(func(asked) reply { return fault })
				began := time.Now()
				_, err := b.client(t, 1).Read(t.Context(), Request{Holding, 0, 10})
				if err == nil || !strings.Contains(err.Error(), want) || time.Since(began) > 8*timeout {
					t.Errorf("after %v: %v", time.Since(began), err)
				}
			}, RTUOverTCP)
		})
	}
}

func TestAPortThatSpeaksSomethingElseIsNamed(t *testing.T) {
	onBus(t, func(t *testing.T, b *bus) {
		b.once(reply{before: []byte("HTTP/1.1 400 Bad Request")})
		if _, err := b.client(t, 1).Read(t.Context(), Request{Holding, 0, 1}); !errors.Is(err, errNotModbusTCP) {
			t.Error(err)
		}
	}, TCP)
}

func TestNothingIsSentOnALineThatIsNeverQuiet(t *testing.T) {
	onBus(t, func(t *testing.T, b *bus) {
		c := b.client(t, 1)
		if err := c.Connect(t.Context()); err != nil {
			t.Fatal(err)
		}
		go func() {
			for t.Context().Err() == nil {
				b.port.deliver([]byte{0x55})
				b.sleep(time.Millisecond)
			}
		}()
		if _, err := c.Read(t.Context(), Request{Holding, 0, 1}); !errors.Is(err, errNeverQuiet) || len(b.takeLog()) > 0 {
			t.Error(err)
		}
	}, RTU)
}

func TestASlowLineGetsTimeForItsBytes(t *testing.T) {
	onBus(t, func(t *testing.T, b *bus) {
		b.endpoint.Baud = 1200
		b.set(func(a asked) reply { return reply{pause: time.Duration(a.answerBytes()) * 11 * time.Second / 1200} })
		mustRead(t, b.client(t, 1), Request{Holding, 0, 125})
	}, RTU)
}

func TestOtherSettingsWaitUntilTheLineIsFree(t *testing.T) {
	onBus(t, func(t *testing.T, b *bus) {
		first, second, r := b.client(t, 1), b.client(t, 2), Request{Holding, 0, 2}
		second.endpoint.Baud = 9600
		mustRead(t, first, r)
		if _, err := second.Read(t.Context(), r); err == nil || !strings.Contains(err.Error(), "other settings") {
			t.Error(err)
		}
		first.Close()
		mustRead(t, second, r)
		if b.opens != 2 {
			t.Errorf("the port was opened %d times", b.opens)
		}
	}, RTU)
}

func TestATCPFrameThatIsCutShortDoesNotSpoilTheNext(t *testing.T) {
	onBus(t, func(t *testing.T, b *bus) {
		b.set(func(a asked) reply {
			if a.number == 0 {
				a.port.deliver([]byte{0, byte(a.transaction), 0, 0, 0, 7, 1, 3, 4})
			}
			return reply{lost: a.number == 0}
		})
		mustRead(t, b.client(t, 1), Request{Holding, 0, 2})
	}, TCP)
}
