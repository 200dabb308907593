package link

import "crypto/tls"

// TLSFor returns a copy of a config for one host, which is the name to check unless the config has its own.
func TLSFor(config *tls.Config, host string) *tls.Config {
	config = config.Clone()
	if config.ServerName == "" {
		config.ServerName = host
	}
	if verify := config.VerifyConnection; verify != nil {
		config.VerifyConnection = func(state tls.ConnectionState) error {
			state.ServerName = config.ServerName // crypto/tls leaves out an IP address
			return verify(state)
		}
	}
	return config
}
