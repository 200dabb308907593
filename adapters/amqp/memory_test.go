package amqp

import (
	"testing"

	"github.com/sluice-mq/sluice/router/budget"
)

func TestWithoutMemoryWhatIsNewIsRefusedAndTheRestGoesOn(t *testing.T) {
	r := start(t)
	p := r.connect()
	deliveries := p.consume(p.declare("q"), 1)
	requests := []func(*peer){
		func(p *peer) { _, _ = p.QueueDeclare("other", true, false, false, false, nil) },
		func(p *peer) { _ = p.QueueBind("q", "key", "amq.topic", false, nil) },
		func(p *peer) { _ = p.ExchangeDeclare("x", "topic", true, false, false, false, nil) },
		func(p *peer) { _, _ = p.Consume("q", "", false, false, false, false, nil) },
	}
	var channels []*peer
	for range requests {
		channels = append(channels, open(t, p.conn))
	}
	memory := r.server.Memory()
	memory.Resize(16 << 20)
	memory.Charge(budget.Clients, 12<<20)

	for i, request := range requests {
		request(channels[i])
		wantCode(t, receive(t, channels[i].closed), codeResource)
	}
	_, err := p.conn.Channel()
	wantCode(t, err, codeResource)
	if _, err := r.try("guest:guest", ""); err == nil {
		t.Error("a new connection was admitted")
	}
	p.send("", "q", "job")
	p.expect(deliveries, "job")

	memory.Release(budget.Clients, 12<<20)
	open(t, p.conn).declare("other")
	must(t, p.conn.Close())
	r.Until("only what is stored is counted", func() bool { return memory.Total() == memory.Used(budget.Stored) })
}

func TestATransientExchangeIsCountedUntilItIsDeleted(t *testing.T) {
	r := start(t)
	p, memory := r.connect(), r.server.Memory()
	before := memory.Used(budget.Stored)
	must(t, p.ExchangeDeclare("x", "topic", false, false, false, false, nil))
	during := memory.Used(budget.Stored)
	must(t, p.ExchangeDelete("x", false, false))
	if after := memory.Used(budget.Stored); during != before+definitionBytes || after != before {
		t.Errorf("%d bytes were counted, then %d, then %d", before, during, after)
	}
}
