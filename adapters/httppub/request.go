package httppub

import (
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/loss"
	"github.com/sluice-mq/sluice/router/queue"
)

// pathPrefix is followed by the Topic.
const pathPrefix = "/publish/"

// A request sets the parts of its Message by these names, and the router's KeyHeader and TagHeader,
// in its headers or its query. No other name is read, so no credential or cookie can reach a subscriber.
const (
	optionPrefix = "sluice-"
	retainOption = optionPrefix + "retain"
	headerOption = optionPrefix + "header-"
)

// checkRoute refuses what is no publish. The path is never cleaned: a//b and a/../b are Topics of their own.
func checkRoute(r *http.Request) error {
	switch {
	case !strings.HasPrefix(r.URL.Path, pathPrefix):
		return refusal(http.StatusNotFound, "", "this listener only takes messages; POST to /publish/ and the Topic, as in /publish/factory/line1/temp")
	case r.Method != http.MethodPost && r.Method != http.MethodPut:
		return refusal(http.StatusMethodNotAllowed, "", "the method must be POST or PUT, with the message as the body")
	case r.Header["Origin"] != nil || r.Header["Sec-Fetch-Site"] != nil:
		// The listener serves no page, so even one that seems to share its origin is another site's, by DNS rebinding.
		return refusal(http.StatusForbidden, "", "the request comes from a web page, which may not publish here; use MQTT over WebSocket, or send no Origin header")
	}
	return nil
}

// checkBrowser stops the pages of old browsers, which send no Origin. Such a page can get no account.
func checkBrowser(r *http.Request) error {
	agent := r.UserAgent()
	if r.Header["Referer"] != nil || strings.Contains(agent, "Gecko") || strings.Contains(agent, "MSIE") {
		return refusal(http.StatusForbidden, loss.Denied, "the request seems to come from a browser, by its User-Agent or Referer; if it is a device, give it an account")
	}
	return nil
}

// messageOf gives a request's Message, less its payload. unread says that the query has something that is in no part of that.
func messageOf(r *http.Request) (m *router.Message, unread bool, err error) {
	m = &router.Message{Topic: strings.TrimPrefix(r.URL.Path, pathPrefix), QoS: router.AtLeastOnce, ContentType: r.Header.Get("Content-Type")}
	if strings.HasPrefix(m.Topic, "$") && !strings.HasPrefix(m.Topic, queue.AddressPrefix) {
		return nil, false, refusal(http.StatusForbidden, loss.Denied, "Topics that start with $ are the gateway's own, except %sNAME; choose another", queue.AddressPrefix)
	}
	for _, name := range slices.Sorted(maps.Keys(r.Header)) {
		if lower := strings.ToLower(name); strings.HasPrefix(lower, optionPrefix) {
			for _, value := range r.Header[name] {
				if err := setOption(m, lower, value); err != nil {
					return nil, false, err
				}
			}
		}
	}
	// url.ParseQuery would lose the order, and fail on a part that is none of the gateway's business.
	for pair := range strings.SplitSeq(r.URL.RawQuery, "&") {
		name, escaped, _ := strings.Cut(pair, "=")
		name = strings.ToLower(name)
		if name == "retain" { // which anyone would try first
			name = retainOption
		}
		if !strings.HasPrefix(name, optionPrefix) {
			unread = unread || pair != ""
			continue
		}
		value, err := url.QueryUnescape(escaped)
		if err != nil {
			return nil, false, refusal(http.StatusBadRequest, loss.Invalid, "the value of %.64q has a %% with no two hex digits after it; write a %% as %%25", name)
		}
		if err := setOption(m, name, value); err != nil {
			return nil, false, err
		}
	}
	return m, unread, nil
}

func setOption(m *router.Message, name, value string) (err error) {
	switch header, isHeader := strings.CutPrefix(name, headerOption); {
	case name == router.KeyHeader, name == router.TagHeader:
		m.AddHeader(name, value)
	case isHeader && header != "":
		m.AddHeader(header, value)
	case name == retainOption:
		if m.Retain, err = strconv.ParseBool(value); err != nil {
			return refusal(http.StatusBadRequest, loss.Invalid, "the value of %s is neither true nor false; give one of them", retainOption)
		}
	default:
		return refusal(http.StatusBadRequest, loss.Invalid, "there is no option %.64q; use %s, %s, %s or %sNAME",
			name, router.KeyHeader, router.TagHeader, retainOption, headerOption)
	}
	return nil
}
