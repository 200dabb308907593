package uplink

import (
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice-mq/sluice/router"
)

const benchRecords = 200_000

// backlog returns a stopped Uplink's rig with 200-byte Messages to send.
func backlog(b *testing.B, exactlyOnce bool, records int) *rig {
	r := newRig(b, newCloud(b), exactlyOnce)
	r.options.timeScale, r.streams[0].MaxBytes = 0, 1<<30
	must(b, r.CreateTopic("telemetry", 3, nil))
	r.open().publish(records, 193)
	return r
}

// timeDrain leaves out the time to connect.
func (r *rig) timeDrain() (records uint64, linkBytes int64, took time.Duration) {
	cursor := r.start().Stream("telemetry").Cursor("cloud")
	for r.uplink.link.Fault.Cause() != "" {
		time.Sleep(time.Millisecond)
	}
	records, linkBytes = cursor.Backlog(), r.link.Sent()
	began := time.Now()
	for cursor.Backlog() > 0 {
		time.Sleep(time.Millisecond)
	}
	return records, r.link.Sent() - linkBytes, time.Since(began)
}

func eachDelivery(b *testing.B, run func(b *testing.B, exactlyOnce bool)) {
	b.Run("at_least_once", func(b *testing.B) { run(b, false) })
	b.Run("exactly_once", func(b *testing.B) { run(b, true) })
}

// BenchmarkDrain sets the Uplink beside the library alone, which is given the same records from memory.
func BenchmarkDrain(b *testing.B) {
	eachDelivery(b, func(b *testing.B, exactlyOnce bool) {
		var ours, bare float64
		for b.Loop() {
			r := backlog(b, exactlyOnce, benchRecords)
			records, _, took := r.timeDrain()
			r.stop()
			ours += float64(records) / took.Seconds()

			sample := r.read("telemetry")
			client, err := kgo.NewClient(kgo.SeedBrokers(r.link.Addr()))
			must(b, err)
			must(b, client.Ping(b.Context()))
			began, outcome := time.Now(), kgo.AbortingFirstErrPromise(client)
			for i := range sample {
				s := sample[i*7919%len(sample)] // they were read a partition at a time
				client.Produce(b.Context(), &kgo.Record{Topic: s.Topic, Key: s.Key, Value: s.Value, Headers: s.Headers}, outcome.Promise())
			}
			must(b, client.Flush(b.Context()))
			must(b, outcome.Err())
			bare += float64(len(sample)) / time.Since(began).Seconds()
			client.Close()
		}
		b.ReportMetric(ours/float64(b.N), "records/s")
		b.ReportMetric(100*ours/bare, "%-of-bare")
	})
}

// BenchmarkDrainOverAFarLink has 20 Mbit/s, and a round trip of 100 ms.
func BenchmarkDrainOverAFarLink(b *testing.B) {
	const bytesPerSecond = 20_000_000 / 8
	eachDelivery(b, func(b *testing.B, exactlyOnce bool) {
		var used float64
		for b.Loop() {
			r := backlog(b, exactlyOnce, benchRecords)
			r.link.Throttle(bytesPerSecond)
			r.link.Delay(100 * time.Millisecond)
			_, sent, took := r.timeDrain()
			r.stop()
			used += float64(sent) / took.Seconds() / bytesPerSecond
		}
		b.ReportMetric(100*used/float64(b.N), "%-of-link")
	})
}

// BenchmarkBytesOverASlowLink sends readings that compress well, so long as batches are not small.
func BenchmarkBytesOverASlowLink(b *testing.B) {
	for _, kbits := range []int{32, 128, 100_000} {
		for _, partitions := range []int32{3, 12} {
			b.Run(fmt.Sprintf("%dkbit/%dpartitions", kbits, partitions), func(b *testing.B) {
				for b.Loop() {
					r := newRig(b, newCloud(b), true)
					r.options.timeScale = 0
					must(b, r.CreateTopic("telemetry", partitions, nil))
					var readings []*router.Message
					for i := range min(kbits*25, 10_000) {
						readings = append(readings, &router.Message{
							Topic: fmt.Sprint("factory/line-1/press-", i%100),
							Payload: fmt.Appendf(nil, `{"device":"press-%d","sequence":%d,"celsius":%d.%d,"pressure_bar":%d,"state":"running","unit":"hydraulic","operator_shift":"early"}`,
								i%100, i, 60+i*7%30, i*13%10, i*31%200),
						})
					}
					must(b, r.open().Try(readings...))
					r.link.Throttle(kbits * 1000 / 8)
					r.link.Delay(100 * time.Millisecond)
					records, sent, took := r.timeDrain()
					r.stop()
					b.ReportMetric(float64(sent)/float64(records), "bytes/record")
					b.ReportMetric(float64(records)/took.Seconds(), "records/s")
				}
			})
		}
	}
}
