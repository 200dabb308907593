package starter

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// Sluice's defaults and bounds for the limits that carry over. Times are in seconds.
const (
	defaultConnections = 2000
	mostConnections    = 1_000_000
	defaultPacket      = 1 << 20
	smallestPacket     = 1 << 10
	largestPacket      = 16 << 20
	mostInflight       = 4096
	defaultSessionSize = 64 << 20
	day                = 24 * 60 * 60
	longestKeepalive   = 18 * 60 * 60
	longestExpiry      = 36500 * day
)

const (
	// usualPacket is the default limit of Mosquitto 2.1. That of 2.0 is MQTT's own, 256 MB,
	// but a burst of packets of even 4 MiB takes nearly all of the service's memory.
	usualPacket = 2_000_000
	// headerRoom is for the Topic and the properties that come with a payload.
	headerRoom = 128 << 10
	// typicalMessage turns a count of waiting messages into a size.
	typicalMessage = 1 << 10
	// largestSessionSize is more than Mosquitto could hold in a gateway's memory, and leaves a small card room for Streams.
	largestSessionSize = 256 << 20
)

// Limits are keys of [mqtt] and [mqtt.sessions]. Zero leaves one at its default. Sizes are in bytes.
type Limits struct {
	MaxPacketSize                   int64
	MaxSessions, MaxSubscriptions   int
	MaxSessionsSize, MaxSessionSize int64 // of all, and of each

	maxConnections, maxInflight int
	maxKeepalive, expiry        int64
	mosquittoPacket             int64 // the largest that it took
	sysInterval                 *int64
}

// AdmitMessage raises the limit on packets for a message that Mosquitto holds, though never above Mosquitto's own.
func (s *Settings) AdmitMessage(bytes int64) {
	raised := min(bytes+headerRoom, largestPacket, cmp.Or(s.mosquittoPacket, largestPacket))
	if now := cmp.Or(s.MaxPacketSize, defaultPacket); bytes > now && raised > now {
		s.MaxPacketSize = raised
		for _, sentences := range [][]string{s.Unknown, s.Differences} {
			for i := range sentences {
				sentences[i] = strings.Replace(sentences[i], "of over 2 MB", "of over "+size(raised), 1)
			}
		}
		s.Notes = append(s.Notes, "max_packet_size is raised to "+size(raised)+" for a message that Mosquitto holds. "+
			"If devices send many of that size at once, give the service 20 times as much memory.")
	}
}

func (l Limits) mqttLines() string {
	lines := settingIf(l.maxConnections > 0, "max_connections", l.maxConnections) +
		settingIf(l.MaxPacketSize > 0, "max_packet_size", size(l.MaxPacketSize)) +
		settingIf(l.maxInflight > 0, "max_inflight", l.maxInflight) +
		settingIf(l.maxKeepalive > 0, "max_keepalive", duration(l.maxKeepalive))
	if l.sysInterval != nil {
		lines += setting("sys_interval", duration(*l.sysInterval))
	}
	return lines
}

func (l Limits) sessionLines() string {
	lines := settingIf(l.expiry > 0, "expiry", duration(l.expiry))
	if l.expiry == longestExpiry {
		lines = "# As in Mosquitto, a session is kept however long its device is away.\n" + lines
	}
	return lines + settingIf(l.MaxSessions > 0, "max_count", l.MaxSessions) +
		settingIf(l.MaxSubscriptions > 0, "max_subscriptions", l.MaxSubscriptions) +
		settingIf(l.MaxSessionsSize > 0, "max_size", size(l.MaxSessionsSize)) +
		settingIf(l.MaxSessionSize > 0, "max_size_each", size(l.MaxSessionSize))
}

func size(bytes int64) string {
	switch {
	case bytes%(1<<20) == 0:
		return fmt.Sprint(bytes>>20, "MiB")
	case bytes%1e6 == 0:
		return fmt.Sprint(bytes/1e6, "MB")
	case bytes%(1<<10) == 0:
		return fmt.Sprint(bytes>>10, "KiB")
	}
	return fmt.Sprint(bytes, "B")
}

func duration(seconds int64) string {
	if seconds > 0 && seconds%day == 0 {
		return fmt.Sprint(seconds/day, "d")
	}
	return fmt.Sprint(seconds, "s")
}

var periodUnits = map[byte]int64{'s': 1, 'h': 60 * 60, 'd': day, 'w': 7 * day, 'm': 30 * day, 'y': 365 * day}

// parsePeriod reads a value such as 14d, in which m stands for months.
func parsePeriod(word string) (seconds int64, err error) {
	n, err := strconv.ParseInt(word[:len(word)-1], 10, 32)
	if seconds = n * periodUnits[word[len(word)-1]]; err != nil || seconds <= 0 {
		return 0, errors.New("write a whole number and then h, d, w, m or y, as in 14d")
	}
	return seconds, nil
}

// limits carries over Mosquitto's, and its defaults where Sluice's would refuse or drop more.
// unknown says where a device could meet one of Sluice's all the same.
func (c *conf) limits(kept []*listener) (l Limits, unknown []string) {
	g := c.global
	l.maxConnections = c.connectionLimit(kept)
	if clients := g["global_max_clients"]; clients.int() > 0 {
		l.MaxSessions = min(clients.int(), mostConnections)
		c.note(clients, "it became max_connections and max_count, as Sluice counts connections and stored sessions apart")
	}
	if inflight := g["max_inflight_messages"]; inflight.isSet() {
		l.maxInflight = min(cmp.Or(max(inflight.int(), 0), mostInflight), mostInflight)
	}
	if keepalive := g["max_keepalive"]; keepalive.int() > 0 {
		l.maxKeepalive = min(int64(keepalive.int()), longestKeepalive)
		c.differ(keepalive, fmt.Sprintf("An MQTT 3 device that asks for no keepalive, or for one over %d s, is refused. "+
			"Early releases of Mosquitto 2.0 let it in; to do the same, remove max_keepalive", l.maxKeepalive))
	}
	if interval := g["sys_interval"]; interval.isSet() {
		l.sysInterval = new(min(max(int64(interval.int()), 0), day))
	}
	l.expiry = longestExpiry
	if period := g["persistent_client_expiration"]; period.isSet() {
		seconds, _ := parsePeriod(period.value) // normalize has checked it
		l.expiry = min(seconds, longestExpiry)
	}
	if each := c.sessionSize(); each > defaultSessionSize {
		l.MaxSessionSize, l.MaxSessionsSize = each, 4*each
	}

	const toRaise = "For up to 16 MiB, raise max_packet_size under [mqtt], and give the service 20 times as much memory"
	wanted, at := c.packetLimit()
	l.MaxPacketSize, l.mosquittoPacket = wanted, wanted
	switch {
	case wanted > largestPacket && at.isSet():
		l.MaxPacketSize = usualPacket
		c.differ(at, "A device that sends a packet of over 2 MB is disconnected. "+toRaise)
	case wanted > largestPacket:
		l.MaxPacketSize = usualPacket
		unknown = append(unknown, "The files do not tell whether a device sends packets of over 2 MB, which Sluice refuses. "+toRaise+".")
	case wanted > 2*usualPacket:
		c.differ(at, "Packets of this size carry over, but a burst of them can take more than the service's 96 MiB, and every device would then "+
			"have to reconnect. If devices send such packets, give the service 20 times their size in memory; if not, lower max_packet_size under [mqtt]")
	}
	return l, unknown
}

// connectionLimit is 0 if Sluice's default will do.
func (c *conf) connectionLimit(kept []*listener) int {
	limit := 0
	for _, key := range []string{"global_max_connections", "global_max_clients"} {
		if n := c.global[key].int(); n > 0 {
			limit = min(n, cmp.Or(limit, mostConnections))
		}
	}
	if limit > 0 {
		return limit
	}
	limited, unlimited := 0, 0
	for _, l := range kept {
		if n := l.settings["max_connections"].int(); n > 0 {
			limited = min(limited+min(n, mostConnections), mostConnections)
		} else {
			unlimited = defaultConnections
		}
	}
	if limited < defaultConnections {
		return 0
	}
	return min(limited+unlimited, mostConnections)
}

// packetLimit returns the largest packet that Mosquitto took, and the line that says so if there is one.
func (c *conf) packetLimit() (limit int64, at line) {
	packet, payload := c.global["max_packet_size"], c.global["message_size_limit"]
	limit = 256 << 20
	if c.is21 {
		limit = usualPacket
	}
	if packet.int() > 0 {
		limit, at = int64(packet.int()), packet
	}
	if n := int64(payload.int()); n > 0 && max(n+headerRoom, defaultPacket) < limit {
		limit, at = max(n+headerRoom, defaultPacket), payload
	}
	return limit, at
}

// sessionSize returns what may wait for one session. Mosquitto stops at a count or at a size, and 0 turns either off.
func (c *conf) sessionSize() int64 {
	count, bytes := c.global["max_queued_messages"], c.global["max_queued_bytes"]
	if !count.isSet() {
		return 0 // 1,000 messages
	}
	wanted := int64(max(count.int(), 0)) * typicalMessage
	if bytes.int() > 0 {
		wanted = int64(bytes.int())
	}
	if wanted == 0 || wanted > largestSessionSize {
		c.differ(count, "A device that is away misses messages once "+size(largestSessionSize)+" wait for it; for more, raise max_size_each and max_size under [mqtt.sessions]")
		return largestSessionSize
	}
	return wanted
}
