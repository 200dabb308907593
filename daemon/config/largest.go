package config

// LargestMessage returns the size of the largest message that a listener or a bridge admits, and the key that sets it.
func (c *Config) LargestMessage() (size Size, key string) {
	size, key = c.MQTT.MaxPacketSize, "mqtt.max_packet_size"
	consider := func(on bool, limit Size, itsKey string) {
		if on && limit > size {
			size, key = limit, itsKey
		}
	}
	consider(len(c.Kafka.Listen) > 0, c.Kafka.MaxBatchSize, "kafka.max_batch_size")
	consider(len(c.AMQP.Listen) > 0, c.AMQP.MaxMessageSize, "amqp.max_message_size")
	consider(len(c.HTTP.Listen) > 0, c.HTTP.MaxMessageSize, "http.max_message_size")
	for _, b := range c.Bridges {
		// The default is larger only for what a bridge adds on the way out.
		consider(b.MaxPacketSize != c.MQTT.MaxPacketSize+bridgeHeadroom, b.MaxPacketSize, joinKey("bridges", b.Name, "max_packet_size"))
	}
	return size, key
}
