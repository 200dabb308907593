package config

import (
	"strings"
	"testing"
)

const ruledListener = "[mqtt.listeners.a]\nlisten = ['ws://127.0.0.1:1883']\n"

func TestAnMQTTListenerAsksNothingByDefault(t *testing.T) {
	t.Chdir(t.TempDir())
	if l := mustLoad(t, ruledListener).MQTT.Listeners[0]; l.MaxQoS != 2 || !l.RetainAvailable || !l.AllowEmptyClientID || l.MaxPayloadSize != 0 || l.ProtocolVersions != nil {
		t.Errorf("got %+v", l)
	}
	l := mustLoad(t, ruledListener+"max_qos = 0\nretain_available = false\nwebsocket_origins = ['http://[::1]:8080', 'null']").MQTT.Listeners[0]
	if l.MaxQoS != 0 || l.RetainAvailable {
		t.Errorf("got %+v", l)
	}
}

func TestMistakesInAnMQTTListenersRules(t *testing.T) {
	t.Chdir(t.TempDir())
	for line, want := range map[string]string{
		"mount_point = '$queue/'":                      "starts with $",
		"mount_point = 'line1/#'":                      "wildcards",
		"max_qos = 3":                                  "max_qos",
		"protocol_versions = []":                       "no client could connect",
		"protocol_versions = ['4']":                    `use "3.1", "3.1.1" or "5"`,
		"websocket_origins = []":                       "it is empty",
		"websocket_origins = ['hmi.example']":          "not an origin",
		"websocket_origins = ['https://hmi.example/']": "not an origin",
		"websocket_origins = ['https://*.example']":    "not an origin",
	} {
		if _, err := load(t, ruledListener+line); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v", line, err)
		}
	}
}
