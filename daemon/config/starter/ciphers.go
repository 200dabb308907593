package starter

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/sluice-mq/sluice/daemon/config"
)

var (
	minVersions  = map[string]string{"tlsv1": "1.0", "tlsv1.1": "1.1", "tlsv1.3": "1.3"}
	tls13Ciphers = []string{"TLS_AES_128_GCM_SHA256", "TLS_AES_256_GCM_SHA384", "TLS_CHACHA20_POLY1305_SHA256"}
	cipherList   = regexp.MustCompile(`^[\w.=@!+:,; -]*$`)
	// strictLevel also shuts out RSA key exchange, and certificates with keys under 3072 bits.
	strictLevel = regexp.MustCompile(`@SECLEVEL=[3-5]`)
)

// cipherLines carries over the versions of TLS and the ciphers. OpenSSL's default has old ones that Sluice's lacks.
func (l *listener) cipherLines() string {
	version, list, list13 := minVersions[l.settings["tls_version"].value], l.settings["ciphers"], l.settings["ciphers_tls1.3"]
	allowed13 := strings.FieldsFunc(list13.value, isCipherSeparator)
	if list13.isSet() && slices.ContainsFunc(tls13Ciphers, func(name string) bool { return !slices.Contains(allowed13, name) }) {
		l.fail(list13, "Sluice always takes all three ciphers of TLS 1.3, none of which is weak; remove the line")
	}
	if !cipherList.MatchString(list.value) {
		l.fail(list, "it is not a list of OpenSSL's ciphers; remove any quotes or comment")
	}
	if strictLevel.MatchString(list.value) {
		l.fail(list, "Sluice cannot enforce a SECLEVEL above 2; remove that, and name the ciphers that you want")
	}
	if version == "1.3" {
		return setting("min_version", version)
	}
	all := config.OpenSSLDefaultCiphers()
	chosen, lacking := selectCiphers(cmp.Or(list.value, "DEFAULT"), all)
	switch {
	case len(chosen) == 0:
		l.differ(list, "A device that lacks TLS 1.3 cannot connect, as Sluice has none of these ciphers; add ECDHE ones if the devices have them")
		return setting("min_version", "1.3")
	case len(lacking) > 0:
		l.differ(list, "A device that offers only "+listOf("the cipher", lacking)+" cannot connect, as Sluice has no such cipher")
	}
	l.mayLackCiphers = !namesEachCipher(list.value)
	if len(chosen) < len(all) {
		return textSetting("min_version", version) + setting("ciphers", chosen)
	}
	return textSetting("min_version", version) + "# This allows some of the old ciphers that Mosquitto did, but not DHE or AES-256-CBC with SHA-2. If no device needs it, remove it.\n" + setting("legacy_ciphers", true)
}

// namesEachCipher is false of a list with a word such as HIGH, which may stand for ciphers that Sluice lacks.
func namesEachCipher(list string) bool {
	return list != "" && !slices.ContainsFunc(strings.FieldsFunc(list, isCipherSeparator), func(item string) bool {
		return !strings.ContainsAny(item[:1], "!-+@") && !strings.Contains(item, "-")
	})
}

// unknownCiphers says where a device may rely on a cipher that no line names.
func (c *conf) unknownCiphers() []string {
	var ports []string
	for _, l := range c.listeners {
		if l.isKept() && l.mayLackCiphers && !slices.Contains(ports, l.port) {
			ports = append(ports, l.port)
		}
	}
	if len(ports) == 0 {
		return nil
	}
	return []string{"The files cannot tell which ciphers the devices offer. On " + listOf("port", ports) + ", one that lacks TLS 1.3 and offers only DHE or " +
		"AES-256-CBC with SHA-2 (such as ECDHE-RSA-AES256-SHA384 or AES256-SHA256) cannot connect, as Sluice has none of these."}
}

func isCipherSeparator(r rune) bool { return strings.ContainsRune(":,; ", r) }

// selectCiphers returns those of all that a cipher list of OpenSSL allows, and the suites that it asks for by name and all lacks.
func selectCiphers(list string, all []string) (chosen, lacking []string) {
	on, banned := map[string]bool{}, map[string]bool{}
	for i, item := range strings.FieldsFunc(list, isCipherSeparator) {
		item, _, _ = strings.Cut(item, "@") // an order or a security level
		words := strings.TrimLeft(item, "!-+")
		operator := item[:len(item)-len(words)]
		if i == 0 && item == "DEFAULT" {
			words = "ALL"
		}
		if operator == "" && strings.Contains(words, "-") && !slices.Contains(all, words) {
			lacking = append(lacking, words)
		}
		for _, name := range all {
			aliases := cipherAliases(name)
			if slices.ContainsFunc(strings.Split(words, "+"), func(word string) bool { return !slices.Contains(aliases, word) }) {
				continue
			}
			switch operator {
			case "":
				on[name] = true
			case "-":
				on[name] = false
			case "+": // it only changes the order
			default:
				banned[name] = true
			}
		}
	}
	return slices.DeleteFunc(slices.Clone(all), func(name string) bool { return !on[name] || banned[name] }), lacking
}

// cipherAliases lists every word by which OpenSSL knows a suite with AES or ChaCha20, and RSA or ECDHE.
func cipherAliases(name string) []string {
	has := func(part string) bool { return strings.Contains(name, part) }
	words := []string{name}
	add := func(applies bool, more string) {
		if applies {
			words = append(words, strings.Fields(more)...)
		}
	}
	sha1, cbc := strings.HasSuffix(name, "-SHA"), has("AES") && !has("GCM")
	add(true, "ALL HIGH")
	add(has("ECDHE"), "ECDH ECDHE EECDH kECDHE kEECDH")
	add(!has("ECDHE"), "RSA kRSA")
	add(has("ECDSA"), "ECDSA aECDSA")
	add(!has("ECDSA"), "aRSA")
	add(has("AES"), "AES FIPS")
	add(has("AES128"), "AES128")
	add(has("AES256"), "AES256")
	add(has("GCM"), "AESGCM")
	add(has("CHACHA20"), "CHACHA20")
	add(cbc, "CBC")
	add(cbc && has("SHA256"), "SHA256")
	add(sha1, "SHA SHA1")
	add(sha1 && has("ECDHE"), "TLSv1 TLSv1.0")
	add(sha1 && !has("ECDHE"), "SSLv3")
	add(!sha1, "TLSv1.2")
	return words
}
