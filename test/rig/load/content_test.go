package load

import (
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/sluice-mq/sluice/test/rig/readings"
)

func TestEachKindOfPayloadIsTalliedAndItsDamageIsSeen(t *testing.T) {
	const devices, each = 8, 100
	for name, fleet := range map[string]*Fleet{
		"text": NewFleet("a", devices), "random": NewRandomFleet("a", devices), "readings": NewPlant(readings.One, devices),
	} {
		sent := sendAll(t, fleet, devices, each)
		sent[17][len(sent[17])-3] ^= 1
		tally := fleet.Tally()
		for _, payload := range sent {
			tally.Add(payload)
		}
		if got, want := tally.Counts(), (Counts{Acked: devices * each, Delivered: devices*each - 1, Lost: 1, Foreign: 1}); got != want {
			t.Errorf("%s: got %+v, want %+v", name, got, want)
		}
	}
}

func TestRandomPayloadsDoNotShrink(t *testing.T) {
	var all []byte
	for _, payload := range sendAll(t, NewRandomFleet("a", 2), 2, 500) {
		all = append(all, payload...)
	}
	encoder, err := zstd.NewWriter(nil)
	if err != nil {
		t.Fatal(err)
	}
	defer encoder.Close()
	if packed := len(encoder.EncodeAll(all, nil)); packed < len(all) {
		t.Errorf("%d bytes shrank to %d", len(all), packed)
	}
}

func sendAll(t *testing.T, fleet *Fleet, devices, each int) (sent [][]byte) {
	for n := range devices * each {
		if err := fleet.Send(n%devices, 100, func(payload []byte) error {
			sent = append(sent, payload)
			return nil
		}); err != nil {
			t.Fatal(err)
		}
	}
	return sent
}
