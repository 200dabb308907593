package config

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"slices"
)

// Issued reports whether an authority signed a certificate. Unlike the library's check, it takes SHA-1, as old plants' authorities use.
func Issued(authority, certificate *x509.Certificate) bool {
	return bytes.Equal(authority.RawSubject, certificate.RawIssuer) &&
		authority.CheckSignature(certificate.SignatureAlgorithm, certificate.RawTBSCertificate, certificate.Signature) == nil
}

// completeChain adds the intermediates in chain_file that the certificate's chain lacks, and returns them, with their root if the file has it.
// The file may hold other authorities too, as Mosquitto's cafile does. A root is not sent, as a client must have it already.
func completeChain(pair []tls.Certificate, chainFile Path) (found []*x509.Certificate, err error) {
	if chainFile == "" || len(pair) == 0 {
		return nil, nil
	}
	text, err := chainFile.read("chain_file")
	if err != nil {
		return nil, err
	}
	unused := ParseAuthorities(PEMBlocks(text, "CERTIFICATE"))
	if len(unused) == 0 {
		return nil, &fileError{"chain_file", errors.New("the file holds no certificate; " + pemAdvice)}
	}
	chain := &pair[0].Certificate
	last, err := x509.ParseCertificate((*chain)[len(*chain)-1])
	if err != nil {
		return nil, &fileError{"cert_file", errors.New("its last certificate is damaged; copy the file again")}
	}
	for {
		unused = slices.DeleteFunc(unused, last.Equal)
		issuer := latestIssuer(unused, last)
		if issuer == nil {
			return found, nil
		}
		found = append(found, issuer)
		if bytes.Equal(issuer.RawSubject, issuer.RawIssuer) {
			return found, nil
		}
		*chain, last = append(*chain, issuer.Raw), issuer
	}
}

// latestIssuer picks, of an authority that was renewed, the certificate that lasts longest.
func latestIssuer(authorities []*x509.Certificate, of *x509.Certificate) (latest *x509.Certificate) {
	for _, a := range authorities {
		if (latest == nil || a.NotAfter.After(latest.NotAfter)) && Issued(a, of) {
			latest = a
		}
	}
	return latest
}
