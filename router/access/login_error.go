package access

// A loginError is ErrLogin with its cause, which is for the operator alone: a client must not learn which accounts exist.
type loginError string

const (
	errNoAccount     loginError = "the password file has no such account; correct the client's user name, or add the account with sluice passwd"
	errNeedlessName  loginError = errNoAccount + `; this listener also admits anonymous clients, so password_file = "off" there would have it ignore names`
	errNoPassword    loginError = "the client gave a user name and no password; give it the account's password"
	errWrongPassword loginError = "the password is not the account's; correct it in the client, or set a new one with sluice passwd"
	errNoVerifier    loginError = "the account's password was set without a verifier for SCRAM; set it again with sluice passwd"
)

func (loginError) Error() string { return ErrLogin.Error() }
func (loginError) Unwrap() error { return ErrLogin }

// Advice says which part of the login was wrong, and what to change.
func (e loginError) Advice() string { return string(e) }

func failedLogin(known, hasPassword bool) error {
	switch {
	case !known:
		return errNoAccount
	case !hasPassword:
		return errNoPassword
	}
	return errWrongPassword
}
