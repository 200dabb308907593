package state

import "github.com/sluice-mq/sluice/router/loss"

// The times in this file are by the gateway's clock, in Unix milliseconds, or 0 if unknown.

// An Account says that the run which wrote it counts its losses, and has reported them up to Time.
type Account struct {
	Started int64 `json:"started"`
	Time    int64 `json:"time"`
}

// A Loss counts Messages that were not stored, between the times First and Last.
type Loss struct {
	loss.Kind
	// Namespace, Stream and Topic are those of a forward, or empty if the Messages may have been bound for any.
	Namespace string `json:"namespace,omitempty"`
	Stream    string `json:"stream,omitempty"`
	Topic     string `json:"topic,omitempty"`
	First     int64  `json:"first"`
	Last      int64  `json:"last"`
	// Before is the Kind's count until First. It numbers the Messages, so that none counts twice however often it is reported.
	Before uint64 `json:"before"`
	Count  uint64 `json:"count"`
}

// A Stretch is a time for which the account's counts are a lower bound.
type Stretch struct {
	From   int64  `json:"from"`
	To     int64  `json:"to"`
	Reason string `json:"reason"`
}

// Arrivals say when a Range's records came to the gateway, so that an audit can date those that are not in Kafka.
type Arrivals struct {
	Range
	Slots []Slot `json:"slots"`
}

// A Slot is the offsets from First up to, but not including, Next, which came between the times From and To.
type Slot struct {
	First uint64 `json:"first"`
	Next  uint64 `json:"next"`
	From  int64  `json:"from"`
	To    int64  `json:"to"`
}
