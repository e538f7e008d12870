package testbed

import (
	"context"
	"errors"
	"html"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"
)

// The portal is reached at PortalTarget, and a browser knows it as PortalURL.
const (
	PortalTarget = "postern:80"
	PortalURL    = "http://localhost:8400"
)

// Page is an answer of the portal.
type Page struct {
	Status   int
	Location string
	// Text is the body, with its character references replaced.
	Text string
}

// TryBrowse sends a request to the portal, whatever its URL's host. It follows no redirect.
func (c *Client) TryBrowse(request *http.Request) (Page, error) {
	ctx, cancel := context.WithTimeout(request.Context(), Patience)
	defer cancel()
	transport := &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return c.DialContext(ctx, "tcp", PortalTarget)
	}}
	response, err := transport.RoundTrip(request.WithContext(ctx))
	if err != nil {
		return Page{}, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return Page{Status: response.StatusCode, Location: response.Header.Get("Location"), Text: html.UnescapeString(string(body))}, err
}

// Browse gets a URL from the portal.
func (c *Client) Browse(url string) Page {
	c.t.Helper()
	request, err := http.NewRequestWithContext(c.t.Context(), http.MethodGet, url, nil)
	must(c.t, err)
	page, err := c.TryBrowse(request)
	must(c.t, err)
	return page
}

// BeginSignIn starts a sign-in, and returns the URL of the provider's page.
func (c *Client) BeginSignIn(issuer string) string {
	c.t.Helper()
	page := c.Browse(PortalURL + "/sign-in?issuer=" + issuer)
	if page.Status != http.StatusFound {
		c.t.Fatalf("starting a sign-in with %s: got %+v", issuer, page)
	}
	return page.Location
}

// TrySignIn signs the client's key in to an account, and returns the last page.
func (c *Client) TrySignIn(p *Provider, issuer string, account Claims) Page {
	c.t.Helper()
	return c.Browse(p.Authorize(c.BeginSignIn(issuer), account))
}

// SignIn is TrySignIn for a sign-in that must work.
func (c *Client) SignIn(p *Provider, issuer string, account Claims) {
	c.t.Helper()
	if page := c.TrySignIn(p, issuer, account); page.Status != http.StatusOK {
		c.t.Fatalf("signing in with %s: got %+v", issuer, page)
	}
}

// Result is how a built-in command ended.
type Result struct {
	Status         int
	Stdout, Stderr string
}

// TryRun runs a built-in command. An exit status is not an error.
func (c *Client) TryRun(command, input string) (Result, error) {
	session, err := c.NewSession()
	if err != nil {
		return Result{}, err
	}
	defer session.Close()
	watchdog := time.AfterFunc(Patience, func() { session.Close() })
	defer watchdog.Stop()
	var stdout, stderr strings.Builder
	session.Stdout, session.Stderr = &stdout, &stderr
	stdin, err := session.StdinPipe()
	if err == nil {
		err = session.Start(command)
	}
	if err != nil {
		return Result{}, err
	}
	_, _ = io.WriteString(stdin, input) // a command need not read its input
	stdin.Close()
	err = session.Wait()
	result := Result{Stdout: stdout.String(), Stderr: stderr.String()}
	if exit, exited := errors.AsType[*ssh.ExitError](err); exited {
		result.Status, err = exit.ExitStatus(), nil
	}
	return result, err
}

// Run runs a built-in command, and fails the test unless it gives an exit status.
func (c *Client) Run(command, input string) Result {
	c.t.Helper()
	result, err := c.TryRun(command, input)
	if err != nil {
		c.t.Fatalf("running %s: %v, after %+v", command, err, result)
	}
	return result
}

// MustRun is Run for a command that must succeed. It returns the standard output.
func (c *Client) MustRun(command, input string) string {
	c.t.Helper()
	result := c.Run(command, input)
	if result.Status != 0 {
		c.t.Fatalf("running %s: got %+v", command, result)
	}
	return result.Stdout
}
