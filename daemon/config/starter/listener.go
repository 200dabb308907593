package starter

import (
	"cmp"
	"net"
	"net/netip"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const defaultPort = "1883"

// A listener is one of Mosquitto's.
type listener struct {
	start      line // the line that makes it; not set if the file has no listener
	port, host string
	// settings has the last line of each key that holds for it.
	settings map[string]line
	plugins  []*plugin
	origins  []string

	// faults are the reasons to leave it out.
	faults []remark
	// refusedAll says that it admitted nobody, so that no device misses it.
	refusedAll bool
	// differences say what changes for its devices if it is carried over.
	differences []remark
	// mayLackCiphers says that it took ciphers that Sluice lacks, and that no line names.
	mayLackCiphers bool

	// name is that of its table, or empty if its addresses are in mqtt.listen.
	name string
	urls []string
	// onlyIPv6 says that it takes all IPv6 addresses and no others, which Sluice can do only for a pair with its IPv4 twin.
	onlyIPv6 bool
	tomlLines
	// accounts are the names in its password file.
	accounts []string
	trust    clientTrust
	// files are those that it needs beside the config.
	files []string
}

func (l *listener) isKept() bool { return len(l.faults) == 0 }

func (l *listener) fail(at line, why string) { l.faults = append(l.faults, remark{at, why}) }

func (l *listener) differ(at line, text string) {
	l.differences = append(l.differences, remark{at, text})
}

// translate works out a listener's lines of TOML. They count only if it adds no faults to the listener.
func (c *conf) translate(l *listener) {
	for key, setting := range l.settings {
		switch rule := rules[key]; {
		case slices.Contains(rule.harmless, setting.value):
		case rule.lacking != "":
			l.fail(setting, rule.lacking)
		case rule.differs != "":
			l.differ(setting, rule.differs)
		}
	}
	if packet := l.settings["max_packet_size"]; packet.int() > 0 && packet.int() < smallestPacket {
		l.fail(packet, "Sluice's max_packet_size is 1 KiB at the least")
	}
	l.applyPlugins()
	l.addAddresses()
	c.addTLS(l)
	c.addAccounts(l)
	c.addProtocolLimits(l)
}

// fullHostName tells a host's name from an interface's, such as eth0 or eth0.100.
var fullHostName = regexp.MustCompile(`^([\w-]+\.)+[A-Za-z][\w-]*\.?$`)

func isHostName(host string) bool {
	own, _ := os.Hostname()
	return strings.EqualFold(host, "localhost") || strings.EqualFold(host, own) || fullHostName.MatchString(host)
}

const (
	bothFamilies = "0.0.0.0"
	onlyIPv4     = "::ffff:0.0.0.0"
)

func (l *listener) addAddresses() {
	s := l.settings
	ip, notIP := netip.ParseAddr(l.host)
	domain := s["socket_domain"]
	host := cmp.Or(l.host, bothFamilies)
	switch port, err := strconv.ParseUint(l.port, 10, 16); {
	case err != nil:
		l.fail(l.start, "the port is not between 1 and 65535")
	case port == 0:
		l.fail(l.start, "Sluice has no MQTT listener on a Unix socket")
	case l.host == "0.0.0.0" && domain.value != "ipv6" || l.host == "" && domain.value == "ipv4":
		host = onlyIPv4
	case l.host == "" && domain.isSet() || ip.Unmap().IsUnspecified():
		l.onlyIPv6 = true
	case l.host != "" && notIP != nil && !isHostName(l.host):
		l.fail(l.start, "the address could be the name of an interface; give an IP address, or use bind_interface")
	case domain.isSet() && (domain.value == "ipv6") != ip.Is6():
		l.fail(domain, "the listener's address may be of the other family; give an IP address that fits")
	}
	if !l.start.isSet() && l.scheme() != "tcp" {
		l.fail(cmp.Or(s["certfile"], s["protocol"]), "Mosquitto 2 ignores it in a file with no listener; put a listener line before it")
	}
	l.urls = []string{l.url(host)}
	if l.takesIPv6Loopback() {
		l.urls = append(l.urls, l.url("::1"))
	}

	device := s["bind_interface"]
	if strings.ContainsAny(device.value, ":#\"' \t") {
		l.fail(device, "it is not the plain name of an interface; remove any quotes or comment, and for an alias such as eth0:1 put its address on the listener line")
	}
	if device.isSet() && device.value != "lo" {
		l.differ(device, "A device that reaches the address of "+device.value+" through another interface, such as a VPN's or a container's, is refused. "+
			"To let it in, put that address in listen and remove interface")
	}
	l.own += textSetting("interface", device.value)
}

// takesIPv6Loopback reports whether Mosquitto listened on ::1 as well as on 127.0.0.1.
func (l *listener) takesIPv6Loopback() bool {
	if l.start.isSet() {
		if !strings.EqualFold(l.host, "localhost") || l.settings["socket_domain"].isSet() {
			return false
		}
		if found, _ := net.LookupHost("localhost"); !slices.Contains(found, "::1") {
			return false
		}
	}
	addresses, _ := net.InterfaceAddrs() // without them, 127.0.0.1 serves
	return slices.ContainsFunc(addresses, func(a net.Addr) bool { return a.String() == "::1/128" })
}

func (l *listener) scheme() string {
	scheme, secure := "tcp", "tls"
	if l.settings["protocol"].value == "websockets" {
		scheme, secure = "ws", "wss"
	}
	if l.settings["certfile"].isSet() {
		return secure
	}
	return scheme
}

func (l *listener) url(host string) string {
	return (&url.URL{Scheme: l.scheme(), Host: net.JoinHostPort(host, l.port)}).String()
}

var protocolVersions = map[string]string{"3": "3.1", "4": "3.1.1", "5": "5"}

// addProtocolLimits carries over what narrows the use of MQTT.
func (c *conf) addProtocolLimits(l *listener) {
	s := l.settings
	mount, prefix, accepted := s["mount_point"], s["clientid_prefixes"], s["accept_protocol_versions"]
	if strings.ContainsAny(mount.value, "+#") {
		l.fail(mount, "it holds a wildcard or a comment; remove that")
	} else if strings.HasPrefix(mount.value, "$") {
		l.fail(mount, "Topics that start with $ are Sluice's own; choose another prefix")
	}
	if mount.isSet() && !c.is21 {
		l.differ(mount, "Subscribers get Topics without the prefix "+mount.value+", as from Mosquitto 2.0.22 and 2.1. "+
			"Mosquitto 2.0.11 left it on, so check a device that reads the Topic if you run an early release")
	}
	if limit := s["message_size_limit"]; limit.int() > 0 && limit.int() <= largestPacket-headerRoom {
		l.differ(limit, "An MQTT 3 device that publishes more than "+size(int64(limit.int()))+" at QoS 1 or 2 is disconnected, where Mosquitto acknowledged the message and dropped it")
	}
	var versions []string
	for word := range strings.SplitSeq(accepted.value, ",") {
		if version, known := protocolVersions[word]; known {
			versions = append(versions, version)
		}
	}
	if accepted.isSet() && len(versions) == 0 {
		l.fail(accepted, "it names no version, so Mosquitto refuses every client; write any of 3, 4 and 5")
		l.refusedAll = true
	}
	noEmptyID := s["allow_zero_length_clientid"].value == "false"
	if prefix.isSet() && !noEmptyID && strings.HasPrefix(cmp.Or(s["auto_id_prefix"].value, "auto-"), prefix.value) {
		l.differ(prefix, "A device that sends no client id is refused, as the id that Sluice would give it lacks the prefix")
	}
	connections, qos, payload := s["max_connections"].int(), s["max_qos"], s["message_size_limit"].int()
	l.own += settingIf(connections > 0, "max_connections", min(connections, mostConnections)) +
		textSetting("mount_point", mount.value) +
		settingIf(s["use_username_as_clientid"].isTrue(), "username_as_client_id", true) +
		textSetting("client_id_prefix", prefix.value) +
		settingIf(noEmptyID, "allow_empty_client_id", false) +
		settingIf(accepted.isSet() && len(versions) < len(protocolVersions), "protocol_versions", versions) +
		settingIf(qos.isSet() && qos.int() < 2, "max_qos", qos.int()) +
		settingIf(s["retain_available"].value == "false", "retain_available", false) +
		settingIf(payload > 0 && payload <= largestPacket-headerRoom, "max_payload_size", size(int64(payload))) +
		settingIf(len(l.origins) > 0 && s["protocol"].value == "websockets", "websocket_origins", l.origins)
}
