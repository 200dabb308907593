package opcua

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/gopcua/opcua/id"
	"github.com/gopcua/opcua/ua"
)

// discoveryPath ends the URL at which a server lists its endpoints, if its own takes only secure channels.
const discoveryPath = "/discovery"

var errNoDiscovery = errors.New("the server closed the connection; check that it runs, and its log. If it takes only secure channels, set server_cert_file")

// discover chooses the endpoint. Anybody could have sent the list, so createSession checks it.
func (h *handshake) discover(ctx context.Context) error {
	o, err := h.askAnyone(ctx)
	if isTurnedAway(err) && h.application != nil && len(h.Trust.Pinned) > 0 {
		o, err = h.askPinned(ctx)
	}
	switch {
	case isConnectionLost(err):
		return errNoDiscovery
	case err != nil:
		return err
	case o.best == nil:
		return refused(h.explain(o))
	}
	h.endpoint = o.best
	h.passed("endpoint", fmt.Sprintf("security %s, with the policy %s", cmp.Or(h.Security, SignAndEncrypt), o.best.policy))
	return nil
}

func isTurnedAway(err error) bool { return isConnectionLost(err) || codeOf(err) != ua.StatusGood }

// askAnyone uses no security, as a server should allow for this.
func (h *handshake) askAnyone(ctx context.Context) (offer, error) {
	o, err := h.ask(ctx, h.URL, noPolicy)
	if isTurnedAway(err) {
		if o, err := h.ask(ctx, strings.TrimSuffix(h.URL, "/")+discoveryPath, noPolicy); err == nil {
			return o, nil
		}
	}
	return o, err
}

// askPinned is for a server that does not. With its certificate at hand, only the policy has to be guessed.
func (h *handshake) askPinned(ctx context.Context) (o offer, err error) {
	defer func() { h.server = nil }() // verifyServer goes by the answer
	var first error
	for _, h.server = range h.Trust.Pinned {
		for i := range slices.Backward(policies[:]) {
			if !h.allows(policy(i)) {
				continue
			}
			if o, err = h.ask(ctx, h.URL, policy(i)); !isTurnedAway(err) {
				return o, err
			}
			first = cmp.Or(first, err)
		}
	}
	return o, h.explainChannel(first)
}

func (h *handshake) ask(ctx context.Context, url string, p policy) (offer, error) {
	c, err := h.dial(ctx, url, p)
	if err != nil {
		return offer{}, err
	}
	defer c.Close()
	r, err := call(ctx, c, &ua.GetEndpointsRequest{EndpointURL: url}, id.GetEndpointsResponse_Encoding_DefaultBinary, h.Timeout)
	if err != nil {
		return offer{}, err
	}
	o := h.readOffer(r)
	return o, r.Err()
}
