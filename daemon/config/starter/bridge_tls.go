package starter

import (
	"cmp"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
)

// systemAuthorities is the capath that holds what Sluice trusts with no ca_file.
const systemAuthorities = "/etc/ssl/certs"

// tlsTable also reports whether the bridge has TLS, which Mosquitto turns on only if it has some authority to trust.
func (b *bridge) tlsTable() (table string, secure bool) {
	if at := cmp.Or(b.settings["bridge_psk"], b.settings["bridge_identity"]); at.isSet() {
		b.fail(at, "Sluice has no pre-shared keys; give the remote a certificate")
		return "", true
	}
	if b.value("bridge_cafile") == "" && b.value("bridge_capath") == "" && !b.settings["bridge_tls_use_os_certs"].isTrue() {
		for _, key := range []string{"bridge_certfile", "bridge_keyfile", "bridge_alpn", "bridge_insecure", "bridge_tls_version"} {
			if at := b.settings[key]; at.isSet() {
				b.notes = append(b.notes, remark{at, "with no bridge_cafile the link had no TLS, and still has none"})
			}
		}
		return "", false
	}
	if at := b.settings["bridge_require_ocsp"]; at.isTrue() {
		b.fail(at, "Sluice does not check OCSP, so it would trust a revoked remote; remove the line to do without")
	}
	switch at := b.settings["bridge_tls_version"]; at.value {
	case "", "tlsv1.2":
	case "tlsv1.3":
		b.differ(at, "Sluice prefers TLS 1.3, but would also take 1.2")
	default:
		b.differ(at, "it must now offer TLS 1.2 or 1.3, or the link stays down")
	}
	b.differ(cmp.Or(b.settings["bridge_ciphers"], b.settings["bridge_ciphers_tls1.3"]), "Sluice offers its own ciphers, which all have forward secrecy")

	cert, key := b.settings["bridge_certfile"], b.settings["bridge_keyfile"]
	if cert.isSet() != key.isSet() {
		b.fail(cmp.Or(cert, key), "set both bridge_certfile and bridge_keyfile")
	}
	caFile, anyName := b.authorities(), b.settings["bridge_insecure"].isTrue()
	if anyName && caFile == "" {
		anyName = false
		b.differ(b.settings["bridge_insecure"], "its certificate must now have its name, as anybody can get one from the system's authorities; "+
			"if the link stays down, set tls.server_name")
	}
	keys := textSetting("ca_file", caFile) + settingIf(anyName, "any_name", true) +
		textSetting("cert_file", b.path(cert)) + textSetting("key_file", b.path(key)) + textSetting("alpn", b.value("bridge_alpn"))
	if keys == "" {
		return "", true
	}
	return "\n[bridges." + b.name + ".tls]\n" + keys, true
}

func (b *bridge) path(l line) string {
	if !l.isSet() {
		return ""
	}
	path, err := b.conf.locate(l)
	if err != nil {
		b.fail(l, err.Error())
	}
	return path
}

// authorities gives the ca_file, which is empty for the system's.
func (b *bridge) authorities() string {
	file, folder := b.path(b.settings["bridge_cafile"]), b.path(b.settings["bridge_capath"])
	system := b.settings["bridge_tls_use_os_certs"]
	trustsSystem := system.isTrue()
	if folder == systemAuthorities {
		folder, system, trustsSystem = "", b.settings["bridge_capath"], true
	}
	if trustsSystem && file+folder != "" {
		b.differ(system, "Sluice trusts only ca_file, and not the system's authorities as well; if one of those signed its certificate, remove ca_file")
	}
	if folder == "" {
		return file
	}
	text, err := collectAuthorities(folder, file)
	if err != nil {
		b.fail(b.settings["bridge_capath"], err.Error())
	}
	copied := File{Name: "bridge-" + b.name + "-ca.pem", Text: text}
	b.files = append(b.files, copied)
	b.notes = append(b.notes, remark{b.settings["bridge_capath"], "its certificates were copied to " + copied.Name + "; add new ones there"})
	return copied.Name
}

// collectAuthorities joins the certificates of a capath and of a cafile, which may be empty.
func collectAuthorities(folder, file string) (text string, err error) {
	hashed, err := readHashedFolder(folder)
	if err != nil {
		return "", err
	}
	var own clientTrust
	if file != "" {
		if own, err = readTrust(file); err != nil {
			return "", fmt.Errorf("%s: %w", file, err)
		}
	}
	for _, ca := range slices.Concat(own.authorities, hashed.authorities) {
		text += string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: ca.Raw}))
	}
	if text == "" {
		return "", errors.New("the folder has no certificate under a name that OpenSSL reads; run openssl rehash on it")
	}
	return text, nil
}
