package stream

import (
	"cmp"
	"encoding/json"
	"time"
)

// minShardBytes is the room in which a Shard can always roll. With less, a
// client could make a Stream that refuses other people's large Messages.
const minShardBytes = 4 << 20

// A Definition is what a client asks for, and the control Shard keeps. A zero
// field follows the template, and a size or an age cannot exceed the template's.
type Definition struct {
	// Topic is the Stream's one filter.
	Topic         string `json:"topic"`
	Shards        int    `json:"shards"`
	Engine        string `json:"engine"`
	MaxShardBytes int64  `json:"max_shard_bytes,omitempty"`
	MaxAgeMillis  int64  `json:"max_age_ms,omitempty"`
	// ID is as in [Options]. Create draws it.
	ID string `json:"id"`
}

func define(template Options, name string, definition []byte) (Options, error) {
	var d Definition
	err := json.Unmarshal(definition, &d)
	shards := int64(max(d.Shards, 1))
	o := Options{
		Namespace: template.Namespace, Name: name, Filters: []string{d.Topic}, Shards: int(shards), Engine: d.Engine,
		MaxBytes: template.MaxBytes, MaxAge: template.MaxAge, Created: true, ID: d.ID,
	}
	if d.MaxShardBytes > 0 && d.MaxShardBytes < o.MaxBytes/shards {
		o.MaxBytes = d.MaxShardBytes * shards
	}
	o.MaxBytes = max(o.MaxBytes, shards*minShardBytes)
	if d.MaxAgeMillis > 0 && d.MaxAgeMillis < cmp.Or(o.MaxAge, 1<<62).Milliseconds() {
		o.MaxAge = time.Duration(d.MaxAgeMillis) * time.Millisecond
	}
	return o, err
}
