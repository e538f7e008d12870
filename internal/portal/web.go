package portal

// This file takes HTTP requests, and keeps out those of other sites. The page has no login of its own: it trusts the SSH login that
// carries it, so whatever can send a request to the forwarded port acts as the user.

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/postern-dev/postern/internal/approval"
	"github.com/postern-dev/postern/internal/dataplane/stream"
)

const (
	maxRequestSize = 32 << 10 // a browser sends the cookies of everything on localhost
	requestTimeout = time.Minute
)

// A response is the answer to one request.
type response struct {
	status   int
	location string
	body     []byte
	isText   bool // instead of HTML
}

// A route answers one method at one path.
type route struct {
	method    string
	forGuests bool
	answer    func(*visit, context.Context, *http.Request) response
}

var routes = map[string]route{
	"/":         {http.MethodGet, true, (*visit).home},
	"/sign-in":  {http.MethodGet, true, (*visit).beginSignIn},
	"/callback": {http.MethodGet, true, (*visit).finishSignIn},
	"/changes":  {http.MethodGet, false, (*visit).changedSections},
	"/request":  {http.MethodPost, false, (*visit).postRequest},
	"/approve":  {http.MethodPost, false, postAnswer((*approval.Service).Approve)},
	"/reject":   {http.MethodPost, false, postAnswer((*approval.Service).Reject)},
	"/withdraw": {http.MethodPost, false, postAnswer((*approval.Service).Withdraw)},
	"/sign-out": {http.MethodPost, false, (*visit).postSignOut},
}

// Serve implements sshserver.Visit. It answers one request, because a stream is cheap and an idle one would count against the client.
func (v *visit) Serve(ctx context.Context, conn stream.Conn) {
	defer conn.Close()
	defer time.AfterFunc(requestTimeout, conn.Reset).Stop()
	// Once the request is read, the end of the login must not reset the stream: signing out ends it, and so does signing in as somebody else.
	keepOpen := context.AfterFunc(ctx, conn.Reset)
	request, err := http.ReadRequest(bufio.NewReader(io.LimitReader(conn, maxRequestSize)))
	if err == nil {
		err = request.ParseForm()
	}
	if !keepOpen() || errors.Is(err, io.EOF) {
		return
	}
	answer := problem(http.StatusBadRequest, "This is not an HTTP request, or it is too large.")
	if err == nil {
		answer = v.answer(ctx, request)
	}
	if answer.write(conn) == nil && conn.CloseWrite() == nil {
		// The browser closes its side once it has the page. One that does not must not delay the end of the login.
		defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
		_, _ = io.CopyN(io.Discard, conn, maxRequestSize)
	}
}

func (v *visit) answer(ctx context.Context, request *http.Request) response {
	// Any web page can send the browser to localhost, and DNS can give that address to any name.
	host := (&url.URL{Host: request.Host}).Hostname()
	if !slices.Contains([]string{"localhost", "127.0.0.1", "::1"}, strings.ToLower(host)) {
		return problem(http.StatusForbidden, "Open this page as http://localhost.")
	}
	if isFromAnotherOrigin(request) {
		return problem(http.StatusForbidden, "This page cannot be loaded or used by another one.")
	}
	found, exists := routes[request.URL.Path]
	switch {
	case !exists:
		return problem(http.StatusNotFound, "There is no such page.")
	case request.Method != found.method:
		return problem(http.StatusMethodNotAllowed, "This page only answers "+found.method+".")
	case !found.forGuests && v.Admitted() == nil:
		return problem(http.StatusForbidden, sentence(v.notSignedIn()))
	}
	return found.answer(v, ctx, request)
}

// isFromAnotherOrigin allows another site only to send the browser here, as an identity provider does. Another port of localhost counts
// as another origin, because a forward may lead there.
func isFromAnotherOrigin(request *http.Request) bool {
	mode, site, origin := request.Header.Get("Sec-Fetch-Mode"), request.Header.Get("Sec-Fetch-Site"), request.Header.Get("Origin")
	isRead := mode != "" && mode != "navigate" && site != "same-origin"
	hasOtherOrigin := origin != "" && !strings.EqualFold(origin, "http://"+request.Host) && mode != "navigate"
	return isRead || hasOtherOrigin || http.NewCrossOriginProtection().Check(request) != nil
}

func (r response) write(to io.Writer) error {
	header := http.Header{
		"Content-Type": {"text/html; charset=utf-8"}, "Content-Security-Policy": {contentSecurityPolicy()},
		"Cache-Control": {"no-store"}, "Referrer-Policy": {"same-origin"}, "X-Content-Type-Options": {"nosniff"}, "X-Frame-Options": {"DENY"},
		"Cross-Origin-Opener-Policy": {"same-origin"}, "Cross-Origin-Resource-Policy": {"same-origin"},
	}
	if r.isText {
		header.Set("Content-Type", "text/plain; charset=utf-8")
	}
	if r.location != "" {
		header.Set("Location", r.location)
	}
	buffered := bufio.NewWriterSize(to, 32<<10)
	err := (&http.Response{
		StatusCode: r.status, ProtoMajor: 1, ProtoMinor: 1, Close: true, Header: header,
		ContentLength: int64(len(r.body)), Body: io.NopCloser(bytes.NewReader(r.body)),
	}).Write(buffered)
	return cmp.Or(err, buffered.Flush())
}
