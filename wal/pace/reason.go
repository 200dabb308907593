package pace

import "strings"

// A Reason is why a sender could not wait for the budget.
type Reason uint8

// The Reasons. [Reason.Explain] describes each.
const (
	Gateway Reason = iota
	WaitsForAcks
	WaitsThenSleeps
	ShortPeriod
	Irregular
	NewConnections
	FullWindow
	Requests
	Deliveries
	reasonCount
)

const sendWithoutWaiting = "have it send without waiting for each ack, or put several readings in one message"

var reasons = [reasonCount]struct{ name, explanation, remedy string }{
	Gateway:         {"gateway", "is the gateway's own work, which cannot wait", "give it fewer, larger messages"},
	WaitsForAcks:    {"waits_for_acks", "waits for each ack before it sends again", sendWithoutWaiting},
	WaitsThenSleeps: {"waits_then_sleeps", "waits for each ack and then sleeps", "have it send without waiting for each ack, or on a fixed timer of a second or more"},
	ShortPeriod:     {"short_period", "needs each ack before its next message is due", sendWithoutWaiting},
	Irregular:       {"irregular", "sends at times too irregular to tell whether it waits for its acks", "have it send on a fixed timer, or put several readings in one message"},
	NewConnections:  {"new_connections", "connects anew for each message", "have it stay connected"},
	FullWindow:      {"full_window", "stops sending when too many of its messages await their acks", "raise its limit on messages in flight, or put several readings in one message"},
	Requests:        {"requests", "subscribes, closes or disconnects while its acks are due", "have it subscribe once and stay connected"},
	Deliveries:      {"qos2_deliveries", "subscribes at QoS 2, and takes too few messages at a time or also gets some at QoS 1", "have it subscribe at QoS 1, or raise its Receive Maximum"},
}

// String is the Reason's name in JSON.
func (r Reason) String() string { return reasons[r].name }

// Explain completes a sentence that begins with the sender's name.
func (r Reason) Explain() string { return reasons[r].explanation }

// Remedy says what to change on a sender that speaks the given protocol.
func (r Reason) Remedy(protocol string) string {
	if strings.HasPrefix(protocol, "Kafka") && r != NewConnections {
		return "raise its linger.ms to 500, and do not wait for or flush each record"
	}
	if strings.HasPrefix(protocol, "HTTP") { // whose clients must wait for each answer
		return "have it send on a fixed timer of a second or more, with several readings in one message"
	}
	return reasons[r].remedy
}
