package main

import (
	"bufio"
	"context"
	"io"
	"regexp"
	"strings"
	"testing"
	"time"

	paho "github.com/eclipse/paho.mqtt.golang"

	_ "github.com/sluice-mq/sluice/daemon" // a change to the daemon must spoil this test's cached result
	"github.com/sluice-mq/sluice/test/rig/wait"
)

func TestDemoLosesNothingAndThenForwardsTheUsersMessage(t *testing.T) {
	ctx, interrupt := context.WithTimeout(t.Context(), 2*wait.Timeout)
	defer interrupt()
	keys, keyboard := io.Pipe()
	defer keyboard.Close()
	screen, out := io.Pipe()
	ended := make(chan error, 1)
	go func() {
		ended <- run(ctx, keys, out, 200*time.Millisecond, true)
		out.Close()
	}()
	defer func() {
		interrupt()
		screen.Close()
		if err := <-ended; err != nil {
			t.Error(err)
		}
	}()

	var shown strings.Builder
	lines := bufio.NewScanner(screen)
	expect := func(pattern string) []string {
		t.Helper()
		for re := regexp.MustCompile(pattern); lines.Scan(); {
			shown.WriteString(lines.Text() + "\n")
			if match := re.FindStringSubmatch(lines.Text()); match != nil {
				return match
			}
		}
		t.Fatalf("no line matches %q in:\n%s", pattern, &shown)
		return nil
	}
	pressEnter := func() {
		if _, err := io.WriteString(keyboard, "\n"); err != nil {
			t.Fatal(err)
		}
	}

	expect(`The link is cut`)
	expect(`\d+ +down +[1-9]`)
	expect(`The link is back`)
	expect(`\d+ +up +0`)
	expect(`acknowledged +[1-9]`)
	expect(`delivered +[1-9]`)
	expect(`lost +0$`)
	expect(`duplicated +0$`)
	expect(`And of the oven`)
	expect(`polls +[1-9]`)
	expect(`delivered +[1-9]`)
	expect(`lost +0$`)
	expect(`duplicated +0$`)
	expect(`bad readings +2,`)
	expect(`windows +[1-9]\d*, which cover [1-9].* mean 18\d\.\d`)
	addr := expect(`MQTT at (\S+)`)[1]
	expect(`Enter cuts`)

	pressEnter()
	expect(`The link is cut`)
	client := paho.NewClient(paho.NewClientOptions().AddBroker("tcp://" + addr))
	defer client.Disconnect(0)
	await := func(token paho.Token) {
		if !token.WaitTimeout(wait.Timeout) || token.Error() != nil {
			t.Fatalf("no success from the gateway: %v", token.Error())
		}
	}
	await(client.Connect())
	await(client.Publish("factory/hello", 1, false, "first message"))
	pressEnter()
	expect(`in Kafka: "factory/hello" "first message"`)
}
