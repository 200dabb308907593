package opcua

import (
	"cmp"
	"crypto/rand"
	"crypto/x509"
	"encoding/binary"
	"io"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/gopcua/opcua/id"
	"github.com/gopcua/opcua/ua"
	"github.com/gopcua/opcua/uapolicy"

	"github.com/sluice-mq/sluice/adapters/opcua/internal/channel"
	"github.com/sluice-mq/sluice/adapters/opcua/internal/wire"
)

// Keys are slow to make, so all tests share these.
var serverPair, clientPair, strangerPair = lazyPair(), lazyPair(), lazyPair()

func lazyPair() func() *KeyPair {
	return sync.OnceValue(func() *KeyPair { return orPanic(NewApplication()) })
}

func orPanic[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// A fake is a server that does what the real ones of the system tests cannot be made to do.
// It sends no keep-alive by itself.
type fake struct {
	t   *testing.T
	url string

	// mu guards the rest, and is held while a hook runs.
	mu sync.Mutex
	// offered is the answer to discovery, and confirmed the list in a session's.
	offered, confirmed []*ua.EndpointDescription
	// channelPair and sessionPair sign. An impostor has a stranger's.
	channelPair, sessionPair *KeyPair
	lifetime                 uint32
	namespaces               []string
	// values are by NodeId.
	values map[string]int32
	// The limits are none while 0.
	perCall, perSubscription, inAll int
	// fault may refuse a request, and tamper change a chunk of a session on its way.
	fault  func(ua.Request) ua.StatusCode
	tamper func(chunk []byte) []byte
	hung   bool
	// turnsAway may have it hang up on a channel, by the URL of its hello and its policy.
	turnsAway func(url, policy string) bool

	requests      []ua.Request
	policies      []string
	conn          *fakeConn
	subscriptions []*fakeSubscription
	lastItem      uint32
}

type fakeSubscription struct {
	id    uint32
	items map[uint32]*ua.MonitoredItemCreateRequest
	last  uint32
	kept  map[uint32]*ua.NotificationMessage
}

type fakeConn struct {
	net.Conn
	mode          ua.MessageSecurityMode
	url, policy   string
	client        *x509.Certificate
	seals         []channel.Seal
	token, number uint32
	// waiting has the ids of publish requests, and due what awaits one.
	waiting []uint32
	due     []ua.Response
}

func offerOf(mode ua.MessageSecurityMode, policy, loginPolicy string) *ua.EndpointDescription {
	e := &ua.EndpointDescription{
		EndpointURL: "opc.tcp://unknown.invalid:1", Server: &ua.ApplicationDescription{ApplicationName: &ua.LocalizedText{}},
		ServerCertificate: serverPair().Certificate[0], SecurityMode: mode, SecurityPolicyURI: ua.SecurityPolicyURIPrefix + policy,
	}
	for kind := range ua.UserTokenTypeCertificate + 1 {
		e.UserIdentityTokens = append(e.UserIdentityTokens, &ua.UserTokenPolicy{PolicyID: "p", TokenType: kind, SecurityPolicyURI: ua.FormatSecurityPolicyURI(loginPolicy)})
	}
	return e
}

const (
	plain     = ua.MessageSecurityModeNone
	signed    = ua.MessageSecurityModeSign
	encrypted = ua.MessageSecurityModeSignAndEncrypt
)

func startFake(t *testing.T, change func(*fake)) *fake {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	f := &fake{
		t: t, url: "opc.tcp://" + listener.Addr().String(), channelPair: serverPair(), sessionPair: serverPair(), lifetime: 3_600_000,
		offered:    []*ua.EndpointDescription{offerOf(plain, "None", "Basic256Sha256"), offerOf(signed, "Basic256Sha256", ""), offerOf(encrypted, "Basic256Sha256", "")},
		namespaces: []string{"http://opcfoundation.org/UA/", "urn:plant"}, values: map[string]int32{},
	}
	if change != nil {
		change(f)
	}
	var running sync.WaitGroup
	running.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			running.Go(func() { f.serve(&fakeConn{Conn: conn}) })
		}
	})
	t.Cleanup(func() {
		listener.Close()
		running.Wait() // so a connection that the client left open fails the test
	})
	return f
}

// connection trusts the fake, and outwaits any pause of the test.
func (f *fake) connection() Connection {
	return Connection{
		URL: f.url, Trust: Trust{Fingerprint: Fingerprint(serverPair().Certificate[0])}, Timeout: time.Minute,
		Application: func() (*KeyPair, error) { return clientPair(), nil },
	}
}

func (f *fake) with(do func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	do()
}

func requestsOf[R ua.Request](f *fake) (all []R) {
	f.with(func() {
		for _, r := range f.requests {
			if r, ok := r.(R); ok {
				all = append(all, r)
			}
		}
	})
	return all
}

func words(to string, values ...uint32) []byte {
	out := []byte(to)
	for _, v := range values {
		out = binary.LittleEndian.AppendUint32(out, v)
	}
	return out
}

func (f *fake) serve(c *fakeConn) {
	defer c.Close()
	var body []byte
	for {
		chunk := make([]byte, 8)
		if _, err := io.ReadFull(c, chunk); err != nil {
			return
		}
		chunk = slices.Concat(chunk, make([]byte, binary.LittleEndian.Uint32(chunk[4:])-8))
		if _, err := io.ReadFull(c, chunk[8:]); err != nil {
			return
		}
		f.with(func() {
			switch string(chunk[:3]) {
			case "HEL":
				c.url = string(chunk[32:])
				_, _ = c.Write(words("ACKF", 28, 0, 8192, 8192, 0, 0))
			case "OPN":
				f.openChannel(c, chunk)
			case "MSG":
				c.token = binary.LittleEndian.Uint32(chunk[12:])
				opened := orPanic(c.seals[c.token-1].Open(chunk, 16))
				body = append(body, opened[8:]...)
				if chunk[3] == 'F' {
					f.takeRequest(c, binary.LittleEndian.Uint32(opened[4:]), body)
					body = nil
				}
			}
		})
	}
}

func (f *fake) openChannel(c *fakeConn, chunk []byte) {
	r := wire.NewReader(chunk[12:])
	c.policy = r.Text()
	if f.turnsAway != nil && f.turnsAway(c.url, c.policy) {
		c.Close()
		return
	}
	certificate, _ := r.Bytes(), r.Bytes()
	var in, out channel.Seal
	if len(certificate) > 0 {
		c.client = orPanic(x509.ParseCertificate(slices.Clone(certificate)))
		in = channel.Seal{Keys: orPanic(channel.Asymmetric(c.policy, serverPair().Key, c.client)), Encrypt: true}
		out = channel.Seal{Keys: orPanic(channel.Asymmetric(c.policy, f.channelPair.Key, c.client)), Encrypt: true}
	}
	opened := orPanic(in.Open(chunk, len(chunk)-len(r.Rest())))
	_, decoded, _ := ua.DecodeService(opened[8:])
	request := decoded.(*ua.OpenSecureChannelRequest)
	f.requests, f.policies, c.mode = append(f.requests, request), append(f.policies, c.policy), request.SecurityMode
	if c.client != nil && f.fault != nil && f.fault(request) != ua.StatusGood {
		_, _ = c.Write(words("ERRF", 16, uint32(f.fault(request)), 0))
		return
	}
	nonce, seal := []byte(rand.Text() + rand.Text())[:len(request.ClientNonce)], channel.Seal{Encrypt: c.mode == encrypted}
	if c.client != nil {
		seal.Keys = orPanic(uapolicy.Symmetric(c.policy, nonce, request.ClientNonce))
	}
	c.seals = append(c.seals, seal)
	header := ua.NewBuffer(words("OPNF", 0, 7))
	header.WriteString(c.policy)
	header.WriteByteString(f.channelPair.Certificate[0])
	header.WriteByteString(nil)
	_, _ = c.Write(c.seal(out, header.Bytes(), binary.LittleEndian.Uint32(opened[4:]), encodeResponse(&ua.OpenSecureChannelResponse{
		SecurityToken: &ua.ChannelSecurityToken{ChannelID: 7, TokenID: uint32(len(c.seals)), RevisedLifetime: f.lifetime}, ServerNonce: nonce,
	})))
}

func (c *fakeConn) seal(seal channel.Seal, header []byte, request uint32, body []byte) []byte {
	c.number++
	return orPanic(seal.Close(slices.Concat(header, words("", c.number, request), body), len(header)))
}

func faultOf(code ua.StatusCode) ua.Response {
	return &ua.ServiceFault{ResponseHeader: &ua.ResponseHeader{ServiceResult: code, ServiceDiagnostics: &ua.DiagnosticInfo{}}}
}

func encodeResponse(r ua.Response) []byte {
	if r.Header() == nil {
		r.SetHeader(faultOf(ua.StatusGood).Header())
	}
	return append(orPanic(ua.NewFourByteNodeID(0, ua.ServiceTypeID(r)).Encode()), orPanic(ua.Encode(r))...)
}

func (f *fake) answer(c *fakeConn, request uint32, r ua.Response) {
	parts := slices.Collect(slices.Chunk(encodeResponse(r), 8000))
	for i, part := range parts {
		kind := "MSGC"
		if i == len(parts)-1 {
			kind = "MSGF"
		}
		chunk := c.seal(c.seals[c.token-1], words(kind, 0, 7, c.token), request, part)
		if f.tamper != nil && c == f.conn {
			chunk = f.tamper(chunk)
		}
		_, _ = c.Write(chunk)
	}
}

func (f *fake) takeRequest(c *fakeConn, requestID uint32, body []byte) {
	_, decoded, err := ua.DecodeService(body)
	if err != nil {
		f.t.Error(err)
		return
	}
	request := decoded.(ua.Request)
	f.requests = append(f.requests, request)
	code := ua.StatusGood
	if f.fault != nil {
		code = f.fault(request)
	}
	switch _, publishes := request.(*ua.PublishRequest); {
	case f.hung:
		return
	case code != ua.StatusGood:
		f.answer(c, requestID, faultOf(code))
	case publishes:
		c.waiting = append(c.waiting, requestID)
	default:
		f.answer(c, requestID, f.respond(c, request))
	}
	f.flush(c)
}

func (f *fake) flush(c *fakeConn) {
	for ; len(c.waiting) > 0 && len(c.due) > 0; c.waiting, c.due = c.waiting[1:], c.due[1:] {
		f.answer(c, c.waiting[0], c.due[0])
	}
}

func (f *fake) respond(c *fakeConn, request ua.Request) ua.Response {
	switch r := request.(type) {
	case *ua.GetEndpointsRequest:
		return &ua.GetEndpointsResponse{Endpoints: f.offered}
	case *ua.CreateSessionRequest:
		return f.createSession(c, r)
	case *ua.ActivateSessionRequest:
		return &ua.ActivateSessionResponse{}
	case *ua.ReadRequest:
		if f.perCall > 0 && len(r.NodesToRead) > f.perCall {
			return faultOf(ua.StatusBadTooManyOperations)
		}
		response := &ua.ReadResponse{}
		for _, node := range r.NodesToRead {
			response.Results = append(response.Results, f.valueOf(node.NodeID))
		}
		return response
	case *ua.CreateSubscriptionRequest:
		sub := &fakeSubscription{id: uint32(len(f.subscriptions) + 1), items: map[uint32]*ua.MonitoredItemCreateRequest{}, kept: map[uint32]*ua.NotificationMessage{}}
		f.subscriptions = append(f.subscriptions, sub)
		return &ua.CreateSubscriptionResponse{SubscriptionID: sub.id, RevisedPublishingInterval: r.RequestedPublishingInterval, RevisedMaxKeepAliveCount: 1}
	case *ua.CreateMonitoredItemsRequest:
		return f.createItems(r)
	case *ua.DeleteMonitoredItemsRequest:
		for _, item := range r.MonitoredItemIDs {
			delete(f.subscriptions[r.SubscriptionID-1].items, item)
		}
		return &ua.DeleteMonitoredItemsResponse{}
	case *ua.RepublishRequest:
		if kept := f.subscriptions[r.SubscriptionID-1].kept[r.RetransmitSequenceNumber]; kept != nil {
			return &ua.RepublishResponse{NotificationMessage: kept}
		}
		return faultOf(ua.StatusBadMessageNotAvailable)
	case *ua.CloseSessionRequest:
		return &ua.CloseSessionResponse{}
	}
	f.t.Errorf("a source that only reads sent a %T", request)
	return faultOf(ua.StatusBadServiceUnsupported)
}

var fakeNonce = []byte("a nonce that has thirty-two byte")

func (f *fake) createSession(c *fakeConn, r *ua.CreateSessionRequest) ua.Response {
	f.conn, f.subscriptions = c, nil
	response := &ua.CreateSessionResponse{
		AuthenticationToken: ua.NewStringNodeID(1, "token"), RevisedSessionTimeout: r.RequestedSessionTimeout, ServerNonce: fakeNonce,
		ServerCertificate: f.channelPair.Certificate[0], ServerEndpoints: f.confirmed, ServerSignature: &ua.SignatureData{},
	}
	if c.client != nil {
		keys := orPanic(channel.Asymmetric(c.policy, f.sessionPair.Key, c.client))
		response.ServerSignature.Signature = orPanic(keys.Signature(slices.Concat(r.ClientCertificate, r.ClientNonce)))
	}
	return response
}

func dataValue(value any, status ua.StatusCode) *ua.DataValue {
	v := &ua.DataValue{Value: ua.MustVariant(value), Status: status}
	v.UpdateMask()
	return v
}

func (f *fake) valueOf(node *ua.NodeID) *ua.DataValue {
	if value, ok := f.values[node.String()]; ok {
		return dataValue(value, ua.StatusGood)
	}
	if node.IntID() == id.Server_NamespaceArray {
		return dataValue(f.namespaces, ua.StatusGood)
	}
	return dataValue(nil, ua.StatusBadNodeIDUnknown)
}

func (f *fake) createItems(r *ua.CreateMonitoredItemsRequest) ua.Response {
	if f.perCall > 0 && len(r.ItemsToCreate) > f.perCall {
		return faultOf(ua.StatusBadTooManyOperations)
	}
	sub, response, first := f.subscriptions[r.SubscriptionID-1], &ua.CreateMonitoredItemsResponse{}, &ua.DataChangeNotification{}
	for _, item := range r.ItemsToCreate {
		value, all := f.valueOf(item.ItemToMonitor.NodeID), 0
		for _, sub := range f.subscriptions {
			all += len(sub.items)
		}
		result := &ua.MonitoredItemCreateResult{StatusCode: value.Status, RevisedSamplingInterval: 100, RevisedQueueSize: item.RequestedParameters.QueueSize}
		if len(sub.items) == cmp.Or(f.perSubscription, -1) || all == cmp.Or(f.inAll, -1) {
			result.StatusCode = ua.StatusBadTooManyMonitoredItems
		}
		if result.StatusCode == ua.StatusGood {
			f.lastItem++
			result.MonitoredItemID, sub.items[f.lastItem] = f.lastItem, item
			first.MonitoredItems = append(first.MonitoredItems, &ua.MonitoredItemNotification{ClientHandle: item.RequestedParameters.ClientHandle, Value: value})
		}
		response.Results = append(response.Results, result)
	}
	f.conn.due = append(f.conn.due, sub.message(first))
	return response
}

// message numbers a notification and keeps it. Without one, it is a keep-alive.
func (sub *fakeSubscription) message(notification any) *ua.PublishResponse {
	m := &ua.NotificationMessage{SequenceNumber: sub.last + 1}
	if notification != nil {
		sub.last++
		m.NotificationData, sub.kept[sub.last] = []*ua.ExtensionObject{ua.NewExtensionObject(notification)}, m
	}
	return &ua.PublishResponse{SubscriptionID: sub.id, NotificationMessage: m}
}

func changeOf(handle uint32, value any, status ua.StatusCode) any {
	return &ua.DataChangeNotification{MonitoredItems: []*ua.MonitoredItemNotification{{ClientHandle: handle, Value: dataValue(value, status)}}}
}

// notify sends through the first subscription.
func (f *fake) notify(notification any) {
	f.with(func() { f.push(f.subscriptions[0].message(notification)) })
}

func (f *fake) push(r ua.Response) {
	f.conn.due = append(f.conn.due, r)
	f.flush(f.conn)
}
