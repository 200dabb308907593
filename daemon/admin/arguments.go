package admin

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"strings"
)

const maxRequestBytes = 2 << 20

// decode passes over no argument, since a purge without one could hit something else.
func decode(w http.ResponseWriter, r *http.Request, in any) error {
	if r.Method == http.MethodGet || r.Method == http.MethodHead {
		return decodeQuery(r.URL.RawQuery, in)
	}
	if r.URL.RawQuery != "" {
		return fmt.Errorf("a %s takes its arguments from a JSON body, not from the query", r.Method)
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxRequestBytes))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return fmt.Errorf("the body is over %d MiB; send less", maxRequestBytes>>20)
	} else if err != nil {
		return err
	}
	return decodeBody(bytes.TrimSpace(bytes.TrimPrefix(body, []byte("\ufeff"))), in)
}

func decodeBody(body []byte, in any) error {
	if len(body) == 0 {
		return nil
	}
	if !json.Valid(body) {
		return errors.New(`the body is not JSON; send one object, as in {"name": "jobs"}`)
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(in)
	if err == nil {
		return nil
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		if wrong.Field == "" {
			return errors.New("the body must be an object")
		}
		// Arguments are flat: what comes before the last dot names embedded structs.
		return fmt.Errorf("%q must be %s", wrong.Field[strings.LastIndex(wrong.Field, ".")+1:], describe(wrong.Type))
	}
	if _, ok := errors.AsType[base64.CorruptInputError](err); ok {
		return errors.New("an argument that ends in _base64 is not base64; use the standard alphabet, with padding")
	}
	if name, ok := strings.CutPrefix(err.Error(), "json: unknown field "); ok { // it has no type of its own
		return fmt.Errorf("there is no argument %s; see %s", name, OpenAPIPath)
	}
	return err
}

// describe names a type as a caller knows it.
func describe(t reflect.Type) string {
	switch v := reflect.Zero(t); {
	case t.Kind() == reflect.Pointer:
		return describe(t.Elem())
	case t.Kind() == reflect.Bool:
		return "true or false"
	case v.CanUint():
		return "a whole number, 0 or more"
	case v.CanInt():
		return "a whole number"
	case t.Kind() == reflect.String || t == reflect.TypeFor[[]byte]():
		return "a string"
	case t.Kind() == reflect.Slice || t.Kind() == reflect.Array:
		return "an array"
	}
	return "as " + OpenAPIPath + " describes it"
}
