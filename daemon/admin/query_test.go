package admin

import (
	"reflect"
	"testing"
)

func TestArgumentsSurviveAQuery(t *testing.T) {
	type target struct {
		Name string `json:"name"`
	}
	type arguments struct {
		target
		Offset *uint64 `json:"offset,omitempty"`
		Shard  *int    `json:"shard,omitempty"`
		Limit  int     `json:"limit,omitempty"`
		Follow bool    `json:"follow,omitempty"`
	}
	for _, sent := range []arguments{{}, {Shard: new(0)}, {target{"M\xfcller &=;%+"}, new(uint64(1<<64 - 1)), new(3), -1, true}} {
		var got arguments
		if err := decodeQuery(encodeQuery(sent), &got); err != nil || !reflect.DeepEqual(got, sent) {
			t.Errorf("%s gave %+v, %v", encodeQuery(sent), got, err)
		}
	}
}
