package starter

// A scope says which listeners a setting holds for.
type scope int

const (
	own      scope = iota // the listener that it follows
	global                // all
	security              // all, or under per_listener_settings the one that it follows
)

// A form says how a value is read.
type form int

const (
	wholeLine form = iota
	boolean
	number
	choice
	list
	period
)

// A rule describes a setting of Mosquitto 2.0 or 2.1 that bears on devices.
type rule struct {
	scope scope
	form  form
	// lacking is why the setting leaves its listeners out, and differs is what it changes
	// for their devices. Neither applies if it has one of the harmless values.
	lacking, differs string
	harmless         []string
}

const (
	noEngines = "Sluice reads its key from a PEM file"
	noProxy   = "Sluice does not speak the PROXY protocol"
)

var whenFalse = []string{"false"}

// rules has every setting that bears on devices, but for those of plugins and bridges. One that is unknown stops the import.
var rules = map[string]rule{
	"include_dir":           {},
	"listener":              {},
	"port":                  {form: number},
	"bind_address":          {},
	"bind_interface":        {},
	"per_listener_settings": {form: boolean},
	"protocol":              {form: choice, lacking: "Sluice's listeners speak only mqtt and websockets", harmless: []string{"mqtt", "websockets"}},
	"socket_domain":         {form: choice, lacking: "it is neither ipv4 nor ipv6", harmless: []string{"ipv4", "ipv6"}},

	"allow_anonymous":          {scope: security, form: boolean},
	"listener_allow_anonymous": {form: boolean},
	"password_file":            {scope: security},
	"acl_file":                 {scope: security},
	"check_retain_source":      {scope: global, form: boolean},

	"certfile":                 {},
	"keyfile":                  {},
	"cafile":                   {},
	"capath":                   {},
	"crlfile":                  {},
	"require_certificate":      {form: boolean},
	"use_identity_as_username": {form: boolean},
	"use_subject_as_username":  {form: boolean},
	"tls_version":              {form: choice, lacking: "it is no version of TLS", harmless: []string{"tlsv1", "tlsv1.1", "tlsv1.2", "tlsv1.3"}},
	"ciphers":                  {},
	"ciphers_tls1.3":           {},
	"psk_hint":                 {lacking: "Sluice has no pre-shared keys"},
	"tls_engine":               {lacking: noEngines},
	"tls_engine_kpass_sha1":    {lacking: noEngines},
	"tls_keyform":              {form: choice, lacking: noEngines, harmless: []string{"pem"}},

	"clientid_prefixes":             {scope: global},
	"auto_id_prefix":                {scope: security},
	"listener_auto_id_prefix":       {},
	"allow_zero_length_clientid":    {scope: security, form: boolean},
	"use_username_as_clientid":      {form: boolean},
	"mount_point":                   {},
	"accept_protocol_versions":      {form: list},
	"websockets_origin":             {},
	"enable_proxy_protocol":         {lacking: noProxy},
	"proxy_protocol_v2_require_tls": {form: boolean, lacking: noProxy, harmless: whenFalse},
	"max_qos":                       {form: number, lacking: "it is not 0, 1 or 2", harmless: []string{"0", "1", "2"}},
	"retain_available":              {scope: global, form: boolean},

	"persistence":          {scope: global, form: boolean},
	"persistence_location": {scope: global},
	"persistence_file":     {scope: global},
	"pid_file":             {scope: global},

	"max_connections":              {form: number},
	"global_max_connections":       {scope: global, form: number},
	"global_max_clients":           {scope: global, form: number},
	"max_packet_size":              {scope: global, form: number},
	"message_size_limit":           {scope: global, form: number},
	"max_keepalive":                {scope: global, form: number},
	"max_inflight_messages":        {scope: global, form: number},
	"max_queued_messages":          {scope: global, form: number},
	"max_queued_bytes":             {scope: global, form: number},
	"persistent_client_expiration": {scope: global, form: period},
	"sys_interval":                 {scope: global, form: number},

	"log_dest": {scope: global, form: choice},
	"http_dir": {differs: "Browsers get no pages, as Sluice serves no files; serve them from a web server"},
	"allow_duplicate_messages": {
		scope: global, form: boolean, harmless: whenFalse,
		differs: "A subscriber with several filters that match a message gets it once, not once for each",
	},
	"disable_client_cert_date_checks": {
		form: boolean, harmless: whenFalse,
		differs: "A device whose certificate has expired, or is not yet valid, is refused; issue it a new one",
	},
	"enable_control_api": {
		scope: global, form: boolean, harmless: whenFalse,
		differs: "Clients that publish to $CONTROL/broker/v1 get no answer; use Sluice's HTTP API",
	},
	"queue_qos0_messages": {
		scope: global, form: boolean, harmless: whenFalse,
		differs: "A device that is away misses messages at QoS 0; have them published and subscribed to at QoS 1",
	},
	"upgrade_outgoing_qos": {
		scope: global, form: boolean, harmless: whenFalse,
		differs: "A subscriber gets a message at no higher QoS than it was published at, so it misses those at QoS 0 while it is away",
	},
}

var synonyms = map[string]string{"retained_persistence": "persistence", "maximum_qos": "max_qos"}

// newIn21 are settings that show a file to be for Mosquitto 2.1.
var newIn21 = []string{
	"accept_protocol_versions", "disable_client_cert_date_checks", "enable_control_api", "enable_proxy_protocol",
	"global_max_clients", "global_max_connections", "global_plugin", "listener_allow_anonymous", "listener_auto_id_prefix",
	"max_topic_alias_broker", "packet_buffer_size", "plugin_load", "plugin_use", "websockets_origin",
}

// unrelated are settings that no device would miss.
var unrelated = []string{
	// These do nothing without a setting that leaves its listener out.
	"auth_plugin_deny_special_chars", "psk_file",

	"autosave_interval", "autosave_on_changes", "connection_messages", "dhparamfile", "log_facility", "log_timestamp",
	"log_timestamp_format", "log_type", "max_inflight_bytes", "max_topic_alias", "max_topic_alias_broker", "memory_limit",
	"packet_buffer_size", "retain_expiry_interval", "retry_interval", "set_tcp_nodelay", "store_clean_interval", "user",
	"websockets_headers_size", "websockets_log_level",
}

// bridgeKeys belong to the last connection line of their file.
var bridgeKeys = []string{
	"address", "addresses", "bridge_alpn", "bridge_attempt_unsubscribe", "bridge_bind_address", "bridge_cafile",
	"bridge_capath", "bridge_certfile", "bridge_ciphers", "bridge_ciphers_tls1.3", "bridge_identity", "bridge_insecure",
	"bridge_keyfile", "bridge_max_packet_size", "bridge_max_topic_alias", "bridge_outgoing_retain",
	"bridge_protocol_version", "bridge_psk", "bridge_receive_maximum", "bridge_reload_type", "bridge_require_ocsp",
	"bridge_session_expiry_interval", "bridge_tcp_keepalive", "bridge_tcp_user_timeout", "bridge_tls_use_os_certs",
	"bridge_tls_version", "cleansession", "clientid", "idle_timeout", "keepalive_interval", "local_cleansession",
	"local_clientid", "local_password", "local_username", "notification_topic", "notifications",
	"notifications_local_only", "password", "remote_clientid", "remote_password", "remote_username", "restart_timeout",
	"round_robin", "start_type", "threshold", "topic", "try_private", "username",
}
