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
)

// A rule describes a setting of Mosquitto 2.0 or 2.1 that bears on access.
type rule struct {
	scope scope
	form  form
	// lacking is why the setting leaves its listeners out, unless it has one of the harmless values.
	lacking  string
	harmless []string
}

const (
	noPlugins   = "Sluice has no plugins, and this one may keep clients out; use password_file and acl_file"
	noCiphers   = "Sluice's ciphers cannot be narrowed"
	noEngines   = "Sluice reads its key from a PEM file"
	noProxy     = "Sluice does not speak the PROXY protocol"
	noQoSLimit  = "Sluice takes every QoS"
	noIDChoices = "Sluice takes any client id"
)

var (
	whenTrue  = []string{"true"}
	whenFalse = []string{"false"}
)

// rules has every setting that bears on access. One that is neither here nor unrelated stops the import.
var rules = map[string]rule{
	"include_dir":           {},
	"listener":              {},
	"port":                  {form: number},
	"bind_address":          {},
	"per_listener_settings": {form: boolean},
	"protocol":              {form: choice, lacking: "Sluice's listeners speak only mqtt and websockets", harmless: []string{"mqtt", "websockets"}},
	"socket_domain":         {form: choice, lacking: "it is neither ipv4 nor ipv6", harmless: []string{"ipv4", "ipv6"}},
	"bind_interface":        {lacking: "Sluice binds to addresses; put the interface's address on the listener line instead"},

	"allow_anonymous":          {scope: security, form: boolean},
	"listener_allow_anonymous": {form: boolean},
	"password_file":            {scope: security},
	"acl_file":                 {scope: security},
	"check_retain_source":      {scope: global, form: boolean},
	"plugin":                   {scope: security, lacking: noPlugins},
	"auth_plugin":              {scope: security, lacking: noPlugins},
	"global_plugin":            {scope: global, lacking: noPlugins},
	"plugin_use":               {lacking: noPlugins},

	"certfile":                 {},
	"keyfile":                  {},
	"cafile":                   {},
	"capath":                   {},
	"crlfile":                  {},
	"require_certificate":      {form: boolean},
	"use_identity_as_username": {form: boolean},
	"use_subject_as_username":  {form: boolean},
	"tls_version":              {form: choice, lacking: "Sluice always takes TLS 1.2 too", harmless: []string{"tlsv1", "tlsv1.1", "tlsv1.2"}},
	"ciphers":                  {lacking: noCiphers},
	"ciphers_tls1.3":           {lacking: noCiphers},
	"psk_hint":                 {lacking: "Sluice has no pre-shared keys"},
	"tls_engine":               {lacking: noEngines},
	"tls_engine_kpass_sha1":    {lacking: noEngines},
	"tls_keyform":              {form: choice, lacking: noEngines, harmless: []string{"pem"}},

	"clientid_prefixes":             {scope: global, lacking: noIDChoices},
	"allow_zero_length_clientid":    {scope: security, form: boolean, lacking: noIDChoices, harmless: whenTrue},
	"use_username_as_clientid":      {form: boolean, lacking: noIDChoices, harmless: whenFalse},
	"mount_point":                   {lacking: "its clients would reach all Topics; give their accounts a namespace instead"},
	"accept_protocol_versions":      {form: list, lacking: "Sluice takes every version of MQTT", harmless: []string{"3,4,5"}},
	"websockets_origin":             {lacking: "Sluice takes WebSockets from pages of any origin"},
	"enable_proxy_protocol":         {lacking: noProxy},
	"proxy_protocol_v2_require_tls": {form: boolean, lacking: noProxy, harmless: whenFalse},
	"max_qos":                       {form: number, lacking: noQoSLimit, harmless: []string{"2"}},
	"maximum_qos":                   {form: number, lacking: noQoSLimit, harmless: []string{"2"}},
	"retain_available":              {scope: global, form: boolean, lacking: "Sluice always takes retained messages", harmless: whenTrue},

	"persistence":          {scope: global, form: boolean},
	"persistence_location": {scope: global},
	"persistence_file":     {scope: global},

	"max_connections":        {form: number},
	"global_max_connections": {scope: global, form: number},
	"global_max_clients":     {scope: global, form: number, lacking: "Sluice limits connections and stored sessions apart", harmless: []string{"-1", "0"}},
	"max_packet_size":        {scope: global, form: number},
	"message_size_limit":     {scope: global, form: number},
	"max_keepalive":          {scope: global, form: number},
}

// unrelated are settings that keep nobody out, and that a reader might miss.
var unrelated = map[string]string{
	"max_queued_messages":             "set max_size_each, in bytes, under [mqtt.sessions]",
	"max_queued_bytes":                "set max_size_each under [mqtt.sessions]",
	"persistent_client_expiration":    "set expiry under [mqtt.sessions]",
	"log_dest":                        "Sluice logs to standard error",
	"disable_client_cert_date_checks": "Sluice always checks the dates",
	"http_dir":                        "Sluice serves no files",
}

var unrelatedWithoutHint = []string{
	// These let clients in, or do nothing without a setting that has a rule.
	"auth_plugin_deny_special_chars", "enable_control_api", "plugin_load", "psk_file",

	"allow_duplicate_messages", "auto_id_prefix", "autosave_interval", "autosave_on_changes", "connection_messages",
	"dhparamfile", "listener_auto_id_prefix", "log_facility", "log_timestamp", "log_timestamp_format", "log_type",
	"max_inflight_bytes", "max_inflight_messages", "max_topic_alias", "max_topic_alias_broker", "memory_limit",
	"packet_buffer_size", "pid_file", "queue_qos0_messages", "retain_expiry_interval",
	"retry_interval", "set_tcp_nodelay", "sys_interval", "upgrade_outgoing_qos", "user",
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
