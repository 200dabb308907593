package opcua

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/gopcua/opcua/id"
	"github.com/gopcua/opcua/ua"

	"github.com/sluice-mq/sluice/adapters/opcua/internal/channel"
	"github.com/sluice-mq/sluice/adapters/opcua/internal/wire"
	"github.com/sluice-mq/sluice/adapters/source"
)

const (
	// maxBatch caps the nodes of one request, so that a small PLC answers in good time.
	maxBatch = 500
	// closeTimeout is how long the end of a Session waits for a server that was answering.
	closeTimeout = time.Second
)

// A Session is a login at a server. It is for one goroutine.
type Session struct {
	channel *channel.Channel
	timeout time.Duration
	// lifetime is how long the server keeps the Session without a request.
	lifetime   time.Duration
	namespaces []string
	// The most nodes that one request may have.
	readBatch, monitorBatch int
}

func call(ctx context.Context, c *channel.Channel, request ua.Request, response uint32, timeout time.Duration) (*wire.Reader, error) {
	m, err := c.Call(ctx, request, timeout)
	if err != nil {
		return nil, err
	}
	return m.Open(response)
}

// call returns the response after its header. It is valid until the next call.
func (s *Session) call(ctx context.Context, request ua.Request, response uint32) (*wire.Reader, error) {
	return call(ctx, s.channel, request, response, slowFactor*s.timeout)
}

// Call makes any request. It is for commands, since the library's decoder may take much more memory than the answer's size.
func (s *Session) Call(ctx context.Context, request ua.Request, response ua.Response) (err error) {
	m, err := s.channel.Call(ctx, request, slowFactor*s.timeout)
	if err == nil {
		_, err = m.Open(uint32(ua.ServiceTypeID(response)))
	}
	if err != nil {
		return explain(err)
	}
	defer func() {
		if recover() != nil {
			err = wire.ErrMalformed
		}
	}()
	r := wire.NewReader(append([]byte(nil), m.Body...)) // the response refers to it
	r.TypeID()
	if _, err := ua.Decode(r.Rest(), response); err != nil {
		return wire.ErrMalformed
	}
	return nil
}

// Close frees the server's session and its subscriptions.
func (s *Session) Close() { s.closeAfter(nil) }

// closeAfter asks even a server that is silent, which finds the request if it wakes.
func (s *Session) closeAfter(cause error) {
	if s.channel.Session != nil {
		request := &ua.CloseSessionRequest{DeleteSubscriptions: true}
		if errors.Is(cause, channel.ErrNoAnswer) {
			s.channel.SendLast(request)
		} else {
			_, _ = s.channel.Call(context.Background(), request, closeTimeout)
		}
	}
	s.channel.Close()
}

// Namespaces lists the server's URIs by their index.
func (s *Session) Namespaces() []string { return s.namespaces }

func (s *Session) readFacts(ctx context.Context) (err error) {
	s.readBatch = 1
	if s.readBatch, err = s.readLimit(ctx, id.Server_ServerCapabilities_OperationLimits_MaxNodesPerRead); err != nil {
		return err
	}
	if s.monitorBatch, err = s.readLimit(ctx, id.Server_ServerCapabilities_OperationLimits_MaxMonitoredItemsPerCall); err != nil {
		return err
	}
	return s.readNamespaces(ctx)
}

// readStandard gives nil for a variable of the server's own that it lacks, or keeps from this user.
func (s *Session) readStandard(ctx context.Context, node uint32) (any, error) {
	values, err := s.read(ctx, []*ua.NodeID{ua.NewNumericNodeID(0, node)}, ua.AttributeIDValue)
	if code := codeOf(err); code == ua.StatusBadUserAccessDenied || code == ua.StatusBadNodeIDUnknown {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return values[0].Value, nil
}

func (s *Session) readLimit(ctx context.Context, node uint32) (int, error) {
	value, err := s.readStandard(ctx, node)
	limit, _ := value.(uint32)
	return int(min(cmp.Or(limit, maxBatch), maxBatch)), err
}

func (s *Session) readNamespaces(ctx context.Context) error {
	value, err := s.readStandard(ctx, id.Server_NamespaceArray)
	list, _ := value.(json.RawMessage)
	s.namespaces = nil
	_ = json.Unmarshal(list, &s.namespaces) // without it, the points that name a URI are bad
	return err
}

// isTooMuch reports whether a request might succeed with fewer nodes.
func isTooMuch(err error) bool {
	switch codeOf(err) {
	case ua.StatusBadTooManyOperations, ua.StatusBadRequestTooLarge, ua.StatusBadResponseTooLarge, ua.StatusBadEncodingLimitsExceeded:
		return true
	}
	return false
}

func readValueID(node *ua.NodeID, attribute ua.AttributeID) *ua.ReadValueID {
	return &ua.ReadValueID{NodeID: node, AttributeID: attribute, DataEncoding: &ua.QualifiedName{}}
}

// Read gives an attribute of each node, in the form that a source publishes.
func (s *Session) Read(ctx context.Context, nodes []*ua.NodeID, attribute ua.AttributeID) ([]source.Reading, error) {
	readings, err := s.read(ctx, nodes, attribute)
	return readings, explain(err)
}

func (s *Session) read(ctx context.Context, nodes []*ua.NodeID, attribute ua.AttributeID) ([]source.Reading, error) {
	readings := make([]source.Reading, 0, len(nodes))
	err := s.readEach(ctx, nodes, attribute, func(_ int, r source.Reading) { readings = append(readings, r) })
	return readings, err
}

// readEach keeps no value, so it takes no more memory for many nodes than for few.
func (s *Session) readEach(ctx context.Context, nodes []*ua.NodeID, attribute ua.AttributeID, take func(int, source.Reading)) error {
	for done := 0; done < len(nodes); {
		request := &ua.ReadRequest{TimestampsToReturn: ua.TimestampsToReturnBoth}
		for _, node := range nodes[done:min(done+s.readBatch, len(nodes))] {
			request.NodesToRead = append(request.NodesToRead, readValueID(node, attribute))
		}
		asked := len(request.NodesToRead)
		r, err := s.call(ctx, request, id.ReadResponse_Encoding_DefaultBinary)
		switch {
		case isTooMuch(err) && asked > 1:
			s.readBatch = asked / 2
			continue
		case isTooMuch(err):
			take(done, source.Reading{Quality: source.Bad, Reason: StatusName(codeOf(err))})
			done++
			continue
		case err != nil:
			return err
		case r.Length() != asked:
			return wire.ErrMalformed
		}
		for range asked {
			value := r.DataValue()
			if r.Err() != nil {
				return r.Err()
			}
			take(done, value.Reading)
			done++
		}
	}
	return nil
}
