package config

import "testing"

func TestKafkaMistakesAreExplained(t *testing.T) {
	t.Chdir(t.TempDir())
	const listen = "[kafka]\nlisten = ['tcp://127.0.0.1:9092']\n"
	refusals(t, map[string]string{
		"[kafka]\nlisten = ['ws://127.0.0.1:9092']":  `2: kafka.listen[1]: "ws://127.0.0.1:9092": no Kafka client`,
		"[kafka]\nlisten = ['tcp://127.0.0.1:1883']": `2: kafka.listen[1]: "tcp://127.0.0.1:1883": another listener has this port`,
		"[kafka]\nlisten = ['tls://127.0.0.1:9093']": `2: kafka.listen[1]: "tls://127.0.0.1:9093": this listener needs a certificate`,
		listen + "advertise = ['auto', 'auto']":      "3: kafka.advertise: it has 2 addresses and listen has 1",
		listen + "advertise = ['0.0.0.0:9092']":      `3: kafka.advertise[1]: "0.0.0.0:9092": clients cannot connect`,
		listen + "advertise = ['gateway']":           `3: kafka.advertise[1]: "gateway": not a host and a port`,
	})
}
