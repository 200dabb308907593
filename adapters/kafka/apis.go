package kafka

import (
	"errors"
	"fmt"
	"reflect"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/budget"
)

// An api is a request that is served, and in which versions.
type api struct {
	key      kmsg.Key
	min, max int16
	serve    func(*call, kmsg.Request) (kmsg.Response, error)
}

// serving makes an api of a method that fills in a response. Its error ends the connection.
func serving[In kmsg.Request, Out kmsg.Response](key kmsg.Key, minVersion, maxVersion int16, fill func(*call, In, Out) error) api {
	return api{key, minVersion, maxVersion, func(c *call, request kmsg.Request) (kmsg.Response, error) {
		response := request.ResponseKind()
		err := fill(c, request.(In), response.(Out))
		// A failed login is told why, unless it was only too soon: clients give up on that error, and retry after silence.
		login := key == kmsg.SASLHandshake || key == kmsg.SASLAuthenticate
		told := key == kmsg.ApiVersions || login && !errors.Is(err, access.ErrBusy) && !errors.Is(err, budget.ErrNoMemory)
		if err != nil && !told {
			return nil, err
		}
		return response, err
	}}
}

// apis stop short of the versions that name topics by id.
func apis() []api {
	return []api{
		{key: kmsg.Produce, min: 0, max: 9}, // librdkafka compresses only for a broker that lists version 0
		serving(kmsg.Fetch, 4, 12, (*call).fetch),
		serving(kmsg.ListOffsets, 1, 6, (*call).listOffsets),
		serving(kmsg.Metadata, 0, 12, (*call).metadata),
		serving(kmsg.OffsetCommit, 0, 8, (*call).offsetCommit),
		serving(kmsg.OffsetFetch, 0, 7, (*call).offsetFetch),
		serving(kmsg.FindCoordinator, 0, 4, (*call).findCoordinator),
		serving(kmsg.JoinGroup, 0, 9, (*call).joinGroup),
		serving(kmsg.Heartbeat, 0, 4, (*call).heartbeat),
		serving(kmsg.LeaveGroup, 0, 5, (*call).leaveGroup),
		serving(kmsg.SyncGroup, 0, 5, (*call).syncGroup),
		serving(kmsg.DescribeGroups, 0, 5, (*call).describeGroups),
		serving(kmsg.ListGroups, 0, 5, (*call).listGroups),
		serving(kmsg.SASLHandshake, 0, 1, (*call).saslHandshake),
		serving(kmsg.ApiVersions, 0, 4, (*call).apiVersions),
		serving(kmsg.CreateTopics, 0, 7, (*call).createTopics),
		serving(kmsg.DeleteTopics, 0, 5, (*call).deleteTopics),
		serving(kmsg.InitProducerID, 0, 4, (*call).initProducerID),
		serving(kmsg.DescribeConfigs, 0, 4, (*call).describeConfigs),
		serving(kmsg.SASLAuthenticate, 0, 2, (*call).saslAuthenticate),
		serving(kmsg.DeleteGroups, 0, 2, (*call).deleteGroups),
		serving(kmsg.OffsetDelete, 0, 0, (*call).offsetDelete),
	}
}

func (s *Server) findAPI(key kmsg.Key, version int16) (api, bool) {
	for _, a := range s.apis {
		if a.key == key {
			return a, a.min <= version && version <= a.max
		}
	}
	return api{}, false
}

// apiVersions is every client's first request, and the only one whose error refuses a connection and is retried.
func (c *call) apiVersions(_ *kmsg.ApiVersionsRequest, out *kmsg.ApiVersionsResponse) (err error) {
	out.ApiKeys = c.server.versions()
	if c.handle == nil {
		err = c.socket.HasRoom()
	}
	if err != nil {
		out.ErrorCode = kerr.ThrottlingQuotaExceeded.Code
	}
	return err
}

func (s *Server) versions() (keys []kmsg.ApiVersionsResponseApiKey) {
	for _, a := range s.apis {
		keys = append(keys, kmsg.ApiVersionsResponseApiKey{ApiKey: a.key.Int16(), MinVersion: a.min, MaxVersion: a.max})
	}
	return keys
}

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
