package portal

import (
	"bufio"
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"errors"
	"fmt"
	"html"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/postern-dev/postern/internal/dataplane/stream"
	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/internal/printable"
	"github.com/postern-dev/postern/internal/signin"
)

const (
	maxRequestSize = 32 << 10 // a browser sends the cookies of everything on localhost
	requestTimeout = time.Minute
	// maxFlows is how many sign-ins one connection may have begun, as in several tabs.
	maxFlows = 4
)

// A page is the answer to one request.
type page struct {
	status   int
	location string
	title    string
	body     string // HTML
}

// Serve implements sshserver.Visit. It answers one request, because a stream is cheap and an idle one would count against the client.
func (v *visit) Serve(ctx context.Context, conn stream.Conn) {
	defer conn.Close()
	defer time.AfterFunc(requestTimeout, conn.Reset).Stop()
	// Once the request is read, the end of the login must not reset the stream: signing in as somebody else ends it.
	keepOpen := context.AfterFunc(ctx, conn.Reset)
	request, err := http.ReadRequest(bufio.NewReader(io.LimitReader(conn, maxRequestSize)))
	if !keepOpen() || errors.Is(err, io.EOF) {
		return
	}
	answer := problem(http.StatusBadRequest, "This is not an HTTP request, or it is too large.")
	if err == nil {
		answer = v.answer(ctx, request)
	}
	if answer.write(conn) == nil && conn.CloseWrite() == nil {
		_, _ = io.CopyN(io.Discard, conn, maxRequestSize) // the browser closes its side once it has the page
	}
}

func (v *visit) answer(ctx context.Context, request *http.Request) page {
	// Any web page can send the browser to localhost, and DNS can give that address to any name.
	host := (&url.URL{Host: request.Host}).Hostname()
	if !slices.Contains([]string{"localhost", "127.0.0.1", "::1"}, strings.ToLower(host)) {
		return problem(http.StatusForbidden, "Open this page as http://localhost.")
	}
	if request.Method != http.MethodGet {
		return problem(http.StatusMethodNotAllowed, "This page only answers GET.")
	}
	if mode := request.Header.Get("Sec-Fetch-Mode"); mode != "" && mode != "navigate" &&
		request.Header.Get("Sec-Fetch-Site") != "same-origin" {
		return problem(http.StatusForbidden, "This page cannot be loaded by another one.")
	}
	switch request.URL.Path {
	case "/":
		return v.home()
	case "/sign-in":
		// Another site must not start a sign-in: the provider may finish it without showing anything.
		if site := request.Header.Get("Sec-Fetch-Site"); site != "" && site != "same-origin" && site != "none" {
			return page{status: http.StatusSeeOther, location: "/"}
		}
		return v.begin(ctx, request)
	case "/callback":
		return v.finish(ctx, request)
	}
	return problem(http.StatusNotFound, "There is no such page.")
}

func (v *visit) home() page {
	var body strings.Builder
	if _, isGuest := v.Principal(); isGuest {
		body.WriteString(paragraph(sentence(v.notSignedIn())))
	} else {
		body.WriteString(preformatted(v.whoami().String()))
	}
	forPeople, _ := v.issuers()
	for _, i := range forPeople {
		fmt.Fprintf(&body, `<p><a href="/sign-in?issuer=%s">Sign in with %s</a></p>`, url.QueryEscape(i.Name), html.EscapeString(i.Name))
	}
	if forPeople == nil {
		body.WriteString(paragraph("This gateway has no valid issuer for people."))
	} else {
		body.WriteString(paragraph("That signs in the SSH key " + v.holder().Fingerprint +
			". Go on only if it is yours, and you started the ssh that serves this page."))
	}
	return page{status: http.StatusOK, title: "postern", body: body.String()}
}

func (v *visit) begin(ctx context.Context, request *http.Request) page {
	name := request.URL.Query().Get("issuer")
	if forPeople, _ := v.issuers(); name == "" && len(forPeople) == 1 {
		name = forPeople[0].Name
	}
	if i := v.signIns.Table().Issuer(name); i != nil && i.ClientID != "" && portOf(request) != i.RedirectPort {
		return problem(http.StatusBadRequest,
			fmt.Sprintf("The provider sends your browser back to port %d. Forward that port instead: %s", i.RedirectPort, v.browserCommand(i)))
	}
	flow, err := v.signIns.Begin(ctx, v.holder(), name)
	if err != nil {
		return problem(http.StatusBadGateway, sentence(err.Error()))
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	v.flows = append(v.flows[max(0, len(v.flows)-maxFlows+1):], flow)
	return page{status: http.StatusFound, location: flow.URL}
}

// takeFlow returns nil if the connection has no flow with that state and port. An answer at another port is from another provider.
func (v *visit) takeFlow(state string, port uint16) *signin.Flow {
	v.mu.Lock()
	defer v.mu.Unlock()
	i := slices.IndexFunc(v.flows, func(f *signin.Flow) bool { return subtle.ConstantTimeCompare([]byte(f.State), []byte(state)) == 1 })
	if i < 0 || v.flows[i].Port != port {
		return nil
	}
	flow := v.flows[i]
	v.flows = slices.Delete(v.flows, i, i+1)
	return flow
}

func (v *visit) finish(ctx context.Context, request *http.Request) page {
	query := request.URL.Query()
	signedIn, err := v.signIns.Finish(ctx, v.holder(), v.takeFlow(query.Get("state"), portOf(request)), query)
	if err != nil {
		return problem(http.StatusForbidden, "You were not signed in: "+err.Error()+".")
	}
	v.SignedIn()
	return page{status: http.StatusOK, title: "Signed in", body: preformatted(identityOf(signedIn).String()) +
		paragraph("The forwards of your ssh work now, and you can close this tab. Until the sign-in ends, log in with:") +
		preformatted("ssh "+v.Destination(signedIn.User))}
}

// portOf returns the port that the browser has asked at, or 0.
func portOf(request *http.Request) uint16 {
	port, _ := address.Port(cmp.Or((&url.URL{Host: request.Host}).Port(), "80"))
	return port
}

func problem(status int, text string) page {
	return page{status: status, title: http.StatusText(status), body: paragraph(text) + `<p><a href="/">Start again</a></p>`}
}

func sentence(text string) string     { return strings.ToUpper(text[:1]) + text[1:] + "." }
func paragraph(text string) string    { return "<p>" + html.EscapeString(printable.String(text)) + "</p>" }
func preformatted(text string) string { return "<pre>" + html.EscapeString(text) + "</pre>" }

const style = `:root{color-scheme:light dark}body{font:17px/1.5 system-ui,sans-serif;max-width:44em;margin:4em auto;padding:0 1em}` +
	`p{overflow-wrap:anywhere}pre{font-size:15px;padding:1em;background:#8882;border-radius:6px;overflow-x:auto}`

var styleHash = sha256.Sum256([]byte(style))

func (p page) write(to io.Writer) error {
	content := fmt.Sprintf(`<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">`+
		`<title>%[1]s</title><style>%[2]s</style><h1>%[1]s</h1>%[3]s</html>`, html.EscapeString(p.title), style, p.body)
	response := http.Response{
		StatusCode: p.status, ProtoMajor: 1, ProtoMinor: 1, Close: true,
		ContentLength: int64(len(content)), Body: io.NopCloser(strings.NewReader(content)),
		Header: http.Header{
			"Content-Type": {"text/html; charset=utf-8"},
			"Content-Security-Policy": {
				"default-src 'none'; frame-ancestors 'none'; style-src 'sha256-" + base64.StdEncoding.EncodeToString(styleHash[:]) + "'",
			},
			"Cache-Control": {"no-store"}, "Referrer-Policy": {"no-referrer"}, "X-Content-Type-Options": {"nosniff"},
		},
	}
	if p.location != "" {
		response.Header.Set("Location", p.location)
	}
	buffered := bufio.NewWriter(to)
	return cmp.Or(response.Write(buffered), buffered.Flush())
}
