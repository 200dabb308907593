package daemon

import (
	"math"

	"github.com/sluice-mq/sluice/adapters/mqtt"
	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/router"
)

// mqttRules gives those of each named listener.
func mqttRules(c *config.Config) map[string]*mqtt.Rules {
	rules := map[string]*mqtt.Rules{}
	for _, l := range c.MQTT.Listeners {
		rules[l.Name] = &mqtt.Rules{
			MountPoint: l.MountPoint, UsernameAsClientID: l.UsernameAsClientID, ClientIDPrefix: l.ClientIDPrefix, NeedsClientID: !l.AllowEmptyClientID,
			Versions: l.ProtocolVersions, MaxQoS: new(router.QoS(l.MaxQoS)), NoRetain: !l.RetainAvailable,
			MaxPayloadBytes: int(min(l.MaxPayloadSize, math.MaxInt32)), Origins: l.WebSocketOrigins,
		}
	}
	return rules
}
