package config

import (
	"maps"
	"reflect"
	"slices"
	"strings"
)

// mosquittoKeys gives the key that does the job of each of Mosquitto's that guards a listener.
// Advice to remove such a key would leave the listener open.
var mosquittoKeys = map[string]string{
	"bind_interface": "interface", "certfile": "cert_file", "keyfile": "key_file", "cafile": "client_ca_file", "capath": "client_ca_file",
	"require_certificate": "client_ca_file", "crlfile": "crl_file", "tls_version": "min_version",
	"use_identity_as_username": "account_from", "use_subject_as_username": "account_from",
	"use_username_as_clientid": "username_as_client_id", "clientid_prefixes": "client_id_prefix", "allow_zero_length_clientid": "allow_empty_client_id",
	"accept_protocol_versions": "protocol_versions", "message_size_limit": "max_payload_size", "websockets_origin": "websocket_origins",
}

// refuseUnknown reports a key that the table does not have, with the best guess at what was meant.
func refuseUnknown(table place, key string, known []string) {
	at := table.child(key)
	_, isTable := at.value.(map[string]any)
	cause := "unknown key"
	if isTable {
		cause = "unknown table"
	}
	allKeys := schema(reflect.TypeFor[Config](), "")
	homes := homesOf(allKeys, key, table)
	outer, name, _ := strings.Cut(table.key, ".")
	guess := nearest(key, known)
	if isDriver(outer) && len(homes) > 0 {
		guess = "" // a point's unit is no slip for bit
	}

	switch ours := mosquittoKeys[key]; {
	case ours != "" && outer == "mqtt" && slices.Contains(known, ours):
		at.fail("%s; that is Mosquitto's name, so use %s", cause, ours)
	case ours != "" && outer == "mqtt":
		at.fail("%s; that is Mosquitto's name, so use %s, under %s", cause, ours, strings.Join(homesOf(allKeys, ours, table), " or "))
	case guess != "" && !table.child(guess).isSet():
		at.fail("%s; did you mean %s?", cause, guess)
		table.child(guess).ignoreProblems() // that it is missing is the same mistake
	case outer == "routes" && slices.Contains(known, "stage") && allKeys["routes.NAME.stage."+key].Name != "":
		at.fail("%s here; it is a stage, so move it under [[%s.stage]]", cause, table.key)
	case len(homes) > 0 && !isTable:
		at.fail("%s here; move it under %s", cause, strings.Join(homes, " or "))
	case guess != "":
		at.fail("%s; did you mean %s?", cause, guess)
	case table.key == "" && strings.HasPrefix(key, "listener"):
		at.fail("%s; did you mean [mqtt.listeners.NAME]?", cause)
	case isTable && isBareKey(name) && allKeys[outer].Tag.Get("named") != "":
		at.fail("%s; if the dot is part of the name, quote it: [%s.%s]", cause, outer, joinKey(name+"."+key))
		for _, key := range known {
			if !table.child(key).isSet() {
				table.child(key).ignoreProblems()
			}
		}
	case len(homes) > 0:
		at.fail("%s here; move its keys under %s", cause, strings.Join(homes, " or "))
	default:
		at.fail("%s; remove it, or use one of %s", cause, strings.Join(known, ", "))
	}
}

// isDriver is true of the tables in which words such as address and enabled come from other products,
// and do not mean a database's or an uplink's key.
func isDriver(kind string) bool { return kind == "modbus" || kind == "opcua" || kind == "sparkplug" }

// homesOf lists the tables that have a key or, if it was written as a table and is one, that table's full names.
// Where the key fits the listener or the link that it was put in, homesOf lists only that.
func homesOf(allKeys map[string]reflect.StructField, key string, putIn place) (homes []string) {
	isListener := putIn.key == "mqtt" || strings.HasPrefix(putIn.key, "mqtt.listeners.") && !strings.HasSuffix(putIn.key, ".tls")
	if _, ok := allKeys["mqtt.tls."+key]; ok && isListener {
		return []string{"[" + putIn.key + ".tls]"}
	}
	_, isTable := putIn.child(key).value.(map[string]any)
	kind, rest, _ := strings.Cut(putIn.key, ".")
	name, _, _ := strings.Cut(rest, ".")
	// In [uplinks.sasl], the link's name is what was left out.
	_, nameless := allKeys[kind+".NAME."+name]
	inLink := (kind == "uplinks" || kind == "bridges") && isBareKey(name) && !nameless
	var own []string
	for _, home := range slices.Sorted(maps.Keys(allKeys)) {
		field := allKeys[home]
		if field.Tag.Get("toml") != key || isDriver(kind) && !strings.HasPrefix(home, kind+".") {
			continue
		}
		if !isTable || field.Type.Kind() != reflect.Pointer {
			home = strings.TrimSuffix(home, "."+key)
		}
		homes = append(homes, "["+home+"]")
		if within, ok := strings.CutPrefix(home, kind+".NAME"); ok && inLink {
			own = append(own, "["+kind+"."+name+within+"]")
		}
	}
	if own != nil {
		return own
	}
	return homes
}
