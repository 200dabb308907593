package starter

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A bridge is one connection block on its way to a [bridges.NAME].
type bridge struct {
	conf  *conf
	start line
	// name is fit for a config, which Mosquitto's need not be.
	name string
	// settings has the last line of each key but topic, under its present name.
	settings map[string]line
	topics   []bridgeTopic
	// identity is the first address and the client id, which two bridges cannot share.
	identity string
	files    []File
	// faults leave out the bridge, and dropped a topic line.
	faults, dropped, differences, notes []remark
}

var (
	bridgeAliases = map[string]string{"addresses": "address", "clientid": "remote_clientid", "username": "remote_username", "password": "remote_password"}
	// The values of other keys are the rest of the line, with any comment.
	bridgeForms = map[string]form{
		"bridge_insecure": boolean, "bridge_outgoing_retain": boolean, "bridge_require_ocsp": boolean, "bridge_tls_use_os_certs": boolean,
		"cleansession": boolean, "local_cleansession": boolean, "notifications": boolean, "notifications_local_only": boolean,
		"round_robin": boolean, "try_private": boolean, "bridge_max_packet_size": number, "keepalive_interval": number,
		"bridge_protocol_version": choice, "bridge_tls_version": choice, "start_type": choice, "bridge_session_expiry_interval": choice,
	}
	// bridgeNotes are for the keys that are left, and change no message.
	bridgeNotes = map[string]string{
		"local_username":             "neither broker applies its ACL to its own bridges",
		"local_password":             "neither broker applies its ACL to its own bridges",
		"restart_timeout":            "Sluice tries again within 30 s",
		"bridge_attempt_unsubscribe": "Sluice ends only the subscriptions that it made",
		"bridge_tcp_keepalive":       "Sluice finds a dead link by its pings",
		"bridge_tcp_user_timeout":    "Sluice finds a dead link by its pings",
		"bridge_max_topic_alias":     "", "bridge_receive_maximum": "", "bridge_reload_type": "", "idle_timeout": "", "threshold": "",
	}
	bridgeProtocols = map[string]string{"": "3.1.1", "mqttv31": "3.1", "mqttv311": "3.1.1", "mqttv50": "5"}

	unfitForName = regexp.MustCompile(`[^A-Za-z0-9_-]+`)
	hostName     = regexp.MustCompile(`^([\w-]+\.)*[\w-]*[A-Za-z][\w-]*\.?$`)
)

const maxBridgeNameBytes = 40

// bridges translates the connection blocks.
func (c *conf) bridges() (all importedBridges) {
	names, identities := map[string]bool{}, map[string]bool{}
	for _, block := range c.connections {
		b := &bridge{conf: c, start: block.start, name: bridgeName(block.start.value, names), settings: map[string]line{}}
		for _, l := range block.lines {
			b.take(l)
		}
		toml := b.tables()
		if identities[b.identity] {
			b.fail(b.start, "an earlier bridge has the same address and client id, so each would disconnect the other")
		}
		if len(b.faults) > 0 {
			all.leftOut = append(all.leftOut, fmt.Sprintf("The bridge %s is left out, so its data stops flowing: %s", b.name, strings.Join(inOrder(b.faults), "; ")))
			continue
		}
		identities[b.identity] = true
		all.toml, all.files, all.notes = all.toml+toml, append(all.files, b.files...), append(all.notes, b.notes...)
		for _, r := range inOrder(b.dropped) {
			all.leftOut = append(all.leftOut, fmt.Sprintf("A line of the bridge %s is left out, so its data stops flowing: %s", b.name, r))
		}
		for _, r := range inOrder(b.differences) {
			all.differences = append(all.differences, fmt.Sprintf("The far end of the bridge %s: %s", b.name, r))
		}
	}
	return all
}

// bridgeName gives one that is not taken, in any case, and takes it.
func bridgeName(value string, taken map[string]bool) string {
	word, _, _ := strings.Cut(value, " ")
	stem := cmp.Or(strings.Trim(unfitForName.ReplaceAllString(word, "-"), "-"), "remote")
	stem = stem[:min(len(stem), maxBridgeNameBytes)]
	name := stem
	for n := 2; taken[strings.ToLower(name)]; n++ {
		name = fmt.Sprint(stem, "-", n)
	}
	taken[strings.ToLower(name)] = true
	return name
}

func (b *bridge) fail(at line, why string) { b.faults = append(b.faults, remark{at, why}) }

// differ does nothing for a key that is not set.
func (b *bridge) differ(at line, how string) {
	if at.isSet() {
		b.differences = append(b.differences, remark{at, how})
	}
}

func (b *bridge) take(l line) {
	key := cmp.Or(bridgeAliases[l.key], l.key)
	value, err := bridgeForms[key].normalize(l.value)
	if err != nil {
		b.fail(l, err.Error())
		return
	}
	l.value = value
	switch note, left := bridgeNotes[key]; {
	case left:
		b.notes = append(b.notes, remark{l, note})
	case key == "topic":
		b.addTopic(l)
	case key == "address" && b.settings[key].isSet():
		b.fail(l, "Mosquitto takes only one such line; put all the addresses on the first")
	default:
		b.settings[key] = l
	}
}

func (b *bridge) value(key string) string { return b.settings[key].value }
func (b *bridge) isOff(key string) bool   { return b.value(key) == "false" }

// tables returns the bridge's part of the config, which counts only if there are no faults.
func (b *bridge) tables() string {
	protocol := bridgeProtocols[b.value("bridge_protocol_version")]
	if protocol == "" {
		b.fail(b.settings["bridge_protocol_version"], "write mqttv31, mqttv311 or mqttv50")
	}
	tls, secure := b.tlsTable()
	urls, id := b.urls(secure), b.clientID()
	if len(urls) == 0 {
		return ""
	}
	b.identity = urls[0][len("tcp://"):] + " " + id
	b.noteHabits()
	localID, inFlight := b.value("local_clientid"), b.conf.global["max_inflight_messages"].int()
	text := "\n[bridges." + b.name + "]\n" + setting("url", urls[0]) + settingIf(len(urls) > 1, "fallback_urls", urls[1:]) +
		setting("protocol", protocol) +
		"# The remote knows this gateway's session by this id. Give each gateway its own.\n" + setting("client_id", id) +
		settingIf(localID != "" && localID != "local."+id, "mosquitto_session", localID) +
		b.login(protocol) + b.keepalive() + b.sessionExpiry(protocol) + b.maxPacketSize() +
		settingIf(inFlight > 0 && inFlight < 100, "max_in_flight", inFlight) + b.notices(id) + tls
	routes := b.forwardTables() + b.subscribeTables(protocol)
	if routes == "" {
		b.fail(b.start, "it has no topic line that Sluice can carry")
		b.faults = append(b.faults, b.dropped...)
	}
	return text + routes
}

func (b *bridge) urls(secure bool) (urls []string) {
	at, scheme := b.settings["address"], "tcp://"
	if secure {
		scheme = "tls://"
	}
	for word := range strings.FieldsSeq(withoutComment(" " + at.value)) {
		host, port := word, "1883" // also with TLS
		if i := strings.LastIndex(word, ":"); i >= 0 {
			host, port = strings.Trim(word[:i], "[]"), word[i+1:]
		}
		ip, notIP := netip.ParseAddr(host)
		if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 || notIP != nil && !hostName.MatchString(host) || ip.Zone() != "" {
			b.fail(at, "write each address as HOST or HOST:PORT, with no scheme, and with the port after an IPv6 address")
			return nil
		}
		urls = append(urls, scheme+net.JoinHostPort(host, port))
	}
	if len(urls) == 0 {
		b.fail(b.start, "it has no address")
	}
	if len(urls) > 1 && b.settings["round_robin"].isTrue() {
		b.differ(b.settings["round_robin"], "Sluice returns to the first address whenever it can")
	}
	return urls
}

func (b *bridge) clientID() string {
	if id := b.value("remote_clientid"); id != "" {
		return id
	}
	host, err := os.Hostname()
	if err != nil {
		b.fail(b.start, "its client id has this machine's name, which cannot be read; add remote_clientid")
	}
	name, _, _ := strings.Cut(b.start.value, " ")
	return host + "." + name
}

func (b *bridge) login(protocol string) string {
	username, password := b.value("remote_username"), b.settings["remote_password"]
	if !password.isSet() {
		return textSetting("username", username)
	}
	if username == "" && protocol != "5" {
		b.fail(password, "MQTT 3 sends no password without a user name; add remote_username, or remove it")
	}
	file := File{Name: "bridge-" + b.name + ".password", Text: password.value + "\n", Secret: true}
	b.files = append(b.files, file)
	return textSetting("username", username) + setting("password_file", file.Name)
}

func (b *bridge) keepalive() string {
	seconds := 60
	if l := b.settings["keepalive_interval"]; l.isSet() {
		seconds = min(max(l.int(), 5), int(18*time.Hour/time.Second))
	}
	return setting("keepalive", fmt.Sprint(seconds, "s"))
}

// sessionExpiry leaves the key out for an MQTT 3 session, whose end is the remote's choice.
func (b *bridge) sessionExpiry(protocol string) string {
	const shortest, longest = 60, 3650 * 24 * 60 * 60
	at := b.settings["bridge_session_expiry_interval"]
	seconds, err := strconv.ParseUint(cmp.Or(at.value, "0"), 10, 32)
	switch {
	case err != nil:
		b.fail(at, "write a number of seconds")
	case b.settings["cleansession"].isTrue(), protocol == "5" && seconds == 0:
		return "# As before, the remote holds nothing while the link is down. Remove this to have it do so.\n" + setting("session_expiry", "off")
	case protocol == "5":
		return setting("session_expiry", fmt.Sprint(min(max(seconds, shortest), longest), "s"))
	}
	return ""
}

func (b *bridge) maxPacketSize() string {
	const least, most = 1 << 10, 17 << 20
	at := b.settings["bridge_max_packet_size"]
	if at.int() <= 0 {
		return ""
	}
	if at.int() < least {
		b.differ(at, "it may get packets of up to 1 KiB, which is Sluice's lowest limit")
	}
	if slices.ContainsFunc(b.topics, func(t bridgeTopic) bool { return t.in }) {
		b.differ(at, "the limit now holds for what it sends too, and larger messages are counted as refused")
	}
	return setting("max_packet_size", fmt.Sprint(min(max(at.int(), least), most), "B"))
}

func (b *bridge) notices(id string) string {
	if b.isOff("notifications") {
		return ""
	}
	name := cmp.Or(b.value("notification_topic"), "$SYS/broker/connection/"+id+"/state")
	if topicLimits.Check(name) != nil || strings.HasPrefix(name, ownReports) {
		b.differ(cmp.Or(b.settings["notification_topic"], b.start), "it gets no notices of the link, as Sluice cannot publish on their Topic; set notification_topic")
		return ""
	}
	text := setting("notification_topic", name)
	switch {
	case b.settings["notifications_local_only"].isTrue():
		text += setting("notify_remote", "never")
	case b.isOff("bridge_outgoing_retain"):
		text += setting("notify_remote", "unretained")
	}
	return text
}

// noteHabits is for the settings that Sluice's bridge has no key for.
func (b *bridge) noteHabits() {
	switch at := b.settings["start_type"]; at.value {
	case "", "automatic":
	case "lazy", "once":
		b.differ(at, "Sluice keeps the link up all the time, which a metered line may charge for")
	default:
		b.fail(at, "write automatic, lazy or once")
	}
	b.differ(b.settings["bridge_bind_address"], "the routing table now chooses the address that the link comes from; add a route if it must be this one")
	if b.isOff("try_private") {
		b.notes = append(b.notes, remark{b.settings["try_private"], "Sluice announces itself as a bridge, and stops if the remote refuses that"})
	}
}
