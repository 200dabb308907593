package admin

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
)

// Call makes a request to the daemon of a data folder. in may be nil.
func Call(ctx context.Context, dataDir, method, path string, in, out any) error {
	body, err := request(ctx, dataDir, method, path, in)
	if err != nil {
		return err
	}
	defer body.Close()
	return json.NewDecoder(body).Decode(out)
}

// Follow visits each line of a route that HandleLines serves, until they or the context end.
func Follow[Out any](ctx context.Context, dataDir, path string, in any, visit func(Out) error) error {
	body, err := request(ctx, dataDir, http.MethodGet, path, in)
	if err != nil {
		return err
	}
	defer body.Close()
	for lines := json.NewDecoder(body); ; {
		var out Out
		if err := lines.Decode(&out); ctx.Err() != nil || errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("the daemon has stopped sending: %w", err)
		}
		if err := visit(out); err != nil {
			return err
		}
	}
}

func request(ctx context.Context, dataDir, method, path string, in any) (_ io.ReadCloser, err error) {
	var body []byte
	var query string
	if method != http.MethodGet {
		body, err = json.Marshal(in)
	} else if in != nil {
		query = encodeQuery(in)
	}
	if err != nil {
		return nil, err
	}
	req, err := http.NewRequestWithContext(ctx, method, "http://sluice"+path+"?"+query, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	transport := &http.Transport{
		DisableKeepAlives: true,
		DialContext:       func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx, dataDir) },
	}
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	if resp.StatusCode == http.StatusOK {
		return resp.Body, nil
	}
	defer resp.Body.Close()
	f := failure{Error: "the daemon answered " + resp.Status}
	_ = json.NewDecoder(resp.Body).Decode(&f) // the status stands if there is no better word
	return nil, errors.New(f.Error)
}
