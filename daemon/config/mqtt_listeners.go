package config

// MQTTListener is [mqtt.listeners.NAME].
type MQTTListener struct {
	NamedListener
}
