package kafka

import (
	"fmt"
	"reflect"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// unsupported answers a request that was never advertised with UNSUPPORTED_VERSION,
// wherever its response has room for an error. If it has none, the connection ends.
func (c *call) unsupported(request kmsg.Request) (kmsg.Response, error) {
	response := request.ResponseKind()
	why := fmt.Errorf("this gateway does not serve %s v%d", kmsg.NameForKey(request.Key()), request.GetVersion())
	c.socket.Complain("refused a Kafka request", why)
	if !refuseAll(reflect.ValueOf(request).Elem(), reflect.ValueOf(response).Elem(), why.Error()) {
		return nil, why
	}
	return response, nil
}

// refuseAll gives a response an item for each that was asked about, as kmsg names
// them alike on both sides, and reports whether it could set an error.
func refuseAll(asked, answer reflect.Value, why string) (refused bool) {
	for i := range answer.NumField() {
		name, field := answer.Type().Field(i).Name, answer.Field(i)
		var same reflect.Value
		if asked.Kind() == reflect.Struct {
			same = asked.FieldByName(name)
		} else if i == 0 { // a bare name or number
			same = asked
		}
		switch {
		case name == "ErrorCode":
			field.SetInt(int64(kerr.UnsupportedVersion.Code))
			refused = true
		case name == "ErrorMessage" && field.Type() == reflect.TypeFor[*string]():
			field.Set(reflect.ValueOf(&why))
		case !same.IsValid() || !field.CanSet():
		case same.Kind() == reflect.Slice && field.Kind() == reflect.Slice && field.Type().Elem().Kind() == reflect.Struct:
			field.Set(reflect.MakeSlice(field.Type(), same.Len(), same.Len()))
			for j := range same.Len() {
				refused = refuseAll(same.Index(j), field.Index(j), why) || refused
			}
		case same.Type() == field.Type() && field.Kind() != reflect.Struct:
			field.Set(same)
		}
	}
	return refused
}
