package main

import (
	"context"
	"fmt"
	"net"
	"time"

	"github.com/eclipse/paho.golang/packets"
	"github.com/eclipse/paho.golang/paho"

	"github.com/sluice-mq/sluice/client"
	"github.com/sluice-mq/sluice/test/rig/load"
)

const (
	sdkMessages = 100_000
	sdkTopic    = "factory/0"
)

// A sender publishes the payloads in order on one connection, and returns once all are acknowledged.
type sender func(ctx context.Context, addr string, payloads [][]byte) error

// measureSDK compares the SDK's asynchronous sends with those of the library under it.
func measureSDK(ctx context.Context, b *bench) error {
	names, senders := []string{"SDK, SendAsync", "paho.golang, AsyncSend"}, []sender{sendWithSDK, sendWithPaho}
	payloads := make([][]byte, scaled(b, sdkMessages))
	for i := range payloads {
		payloads[i] = load.Payload(0, i, payloadBytes)
	}
	rates := make([]samples, len(senders))
	if err := b.onFresh(ctx, []contender{contenders[ours], contenders[ours]}, func(i int, broker *broker) error {
		began := time.Now()
		if err := senders[i](ctx, broker.addr, payloads); err != nil {
			return fmt.Errorf("%s: %w", names[i], err)
		}
		rates[i].add(float64(len(payloads)) / time.Since(began).Seconds())
		return checkPayloads(broker, payloads)
	}); err != nil {
		return err
	}
	b.higher("Messages a second from this build's SDK", rates[ours]...)
	printTable([][]string{{"Client", "Messages a second"}, {names[0], rates[0].text(0)}, {names[1], rates[1].text(0)}})
	wantAtLeast("the SDK's rate over paho.golang's", rates[0].median()/rates[1].median(), 0.8)
	return nil
}

func checkPayloads(broker *broker, sent [][]byte) error {
	stored, right := 0, 0
	err := broker.readBack(len(sent), func(payload []byte) {
		if _, seq, ok := load.Identify(payload); ok && seq == stored {
			right++
		}
		stored++
	})
	if err == nil && (stored != len(sent) || right != stored) {
		err = fmt.Errorf("%d messages were sent and %d stored, %d of them intact and in their place", len(sent), stored, right)
	}
	return err
}

func sendWithSDK(ctx context.Context, addr string, payloads [][]byte) error {
	c, err := client.Open(ctx, "sluice://"+addr, nil)
	if err != nil {
		return err
	}
	defer c.Close()
	sent := make([]*client.Pending, len(payloads))
	for i, payload := range payloads {
		sent[i] = c.SendAsync(ctx, client.Message{Topic: sdkTopic, Payload: payload})
	}
	for _, p := range sent {
		if err := p.Wait(ctx); err != nil {
			return err
		}
	}
	return nil
}

// sendWithPaho waits only for the last PUBACK, since they come in order and AsyncSend reports none.
func sendWithPaho(ctx context.Context, addr string, payloads [][]byte) error {
	socket, err := net.Dial("tcp", addr)
	if err != nil {
		return err
	}
	c := paho.NewClient(paho.ClientConfig{Conn: packets.NewThreadSafeConn(socket)})
	if _, err := c.Connect(ctx, &paho.Connect{ClientID: "bare", CleanStart: true}); err != nil {
		return err
	}
	for i, payload := range payloads {
		how := paho.PublishOptions{Method: paho.PublishMethod_AsyncSend}
		if i == len(payloads)-1 {
			how.Method = paho.PublishMethod_Blocking
		}
		if _, err := c.PublishWithOptions(ctx, &paho.Publish{Topic: sdkTopic, QoS: 1, Payload: payload}, how); err != nil {
			return err
		}
	}
	return c.Disconnect(&paho.Disconnect{})
}
