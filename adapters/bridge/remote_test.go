package bridge

import (
	"sync"
	"testing"

	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/router/stream"
)

func TestASlowDatabaseDoesNotHoldUpTheSession(t *testing.T) {
	t.Parallel()
	answered, asked := make(chan struct{}), make(chan struct{})
	answer, ask := sync.OnceFunc(func() { close(answered) }), sync.OnceFunc(func() { close(asked) })
	defer answer()
	engines := accesstest.Remote(func() { ask(); <-answered })
	g := openGateway(t, accesstest.Start(t, accesstest.Options{Engines: engines}), stream.Options{Engine: "remote"})
	remote := new(fakeRemote).start(t)
	g.send(numbers(0, 50))
	g.start(remote.address, outward())
	<-asked
	g.bridge.Close()

	g.start(remote.address, outward())
	answer()
	becomes(t, remote.taken.all, numbers(0, 50))
}
