package httppub

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/sluice-mq/sluice/adapters/listen"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/budget"
	"github.com/sluice-mq/sluice/router/loss"
	"github.com/sluice-mq/sluice/router/topic"
	"github.com/sluice-mq/sluice/wal"
)

// A refusalError is an answer other than 204.
type refusalError struct {
	status int
	text   string
	// cause, if set, is for the operator, who may be told more than the client.
	cause error
	// loss is empty if the router or the Handle has counted the Message, or if there was none.
	loss loss.Cause
	// routine keeps it out of the log.
	routine bool
}

func (r *refusalError) Error() string { return r.text }
func (r *refusalError) Unwrap() error { return r.cause }

func refusal(status int, cause loss.Cause, format string, args ...any) *refusalError {
	return &refusalError{status: status, loss: cause, text: fmt.Sprintf(format, args...)}
}

// explain gives the answer for an error of the Gate, the listener or the router.
// Those of the disk name the gateway's files, which are no business of a client's.
func explain(err error) *refusalError {
	if r, ok := errors.AsType[*refusalError](err); ok {
		return r
	}
	r := &refusalError{status: http.StatusServiceUnavailable, text: err.Error(), cause: err}
	full, isFull := errors.AsType[wal.CapError](err)
	switch {
	case errors.Is(err, access.ErrLogin), errors.As(err, new(listen.RevokedError)):
		r.status = http.StatusUnauthorized
	case errors.Is(err, access.ErrDenied):
		r.status, r.routine = http.StatusForbidden, true // the Handle logs it
	case errors.Is(err, access.ErrBusy):
		r.status = http.StatusTooManyRequests
	case errors.Is(err, topic.ErrInvalid):
		r.status = http.StatusBadRequest
	case errors.Is(err, budget.ErrNoMemory):
		r.loss = loss.NoMemory
	case errors.As(err, new(listen.LimitError)):
	case errors.Is(err, listen.ErrStopping):
		r.routine = true
	case errors.As(err, new(wal.SizeError)):
		r.status, r.text = http.StatusRequestEntityTooLarge, full.Error()
	case isFull:
		r.text, r.routine = full.Error(), true
	case errors.Is(err, wal.ErrFull):
		r.text, r.routine = "the gateway has no room to store this; try again later", true
	default:
		r.text = "the gateway cannot store this; try again later"
	}
	return r
}

// answer is the whole response.
func (r *refusalError) answer(withBody bool) []byte {
	b := fmt.Appendf(nil, "HTTP/1.1 %d %s\r\nConnection: close\r\n", r.status, http.StatusText(r.status))
	switch r.status {
	case http.StatusUnauthorized:
		b = append(b, "WWW-Authenticate: Basic realm=\"Sluice\", charset=\"UTF-8\"\r\n"...)
	case http.StatusMethodNotAllowed:
		b = append(b, "Allow: POST, PUT\r\n"...)
	case http.StatusUnsupportedMediaType:
		b = append(b, "Accept-Encoding: gzip\r\n"...)
	case http.StatusTooManyRequests, http.StatusServiceUnavailable:
		b = append(b, "Retry-After: 5\r\n"...)
	}
	b = fmt.Appendf(b, "Content-Type: text/plain; charset=utf-8\r\nX-Content-Type-Options: nosniff\r\nContent-Length: %d\r\n\r\n", len(r.text)+1)
	if withBody {
		b = append(append(b, r.text...), '\n')
	}
	return b
}
