package portal

import (
	"bytes"
	"io"
	"net/http/httptest"
	"strings"
	"testing"
	"unicode"

	"github.com/go-logr/logr"
	"golang.org/x/crypto/ssh"

	"github.com/postern-dev/postern/internal/approval"
	"github.com/postern-dev/postern/internal/dataplane/broker"
	"github.com/postern-dev/postern/internal/dataplane/sshserver"
	"github.com/postern-dev/postern/internal/enforce"
	"github.com/postern-dev/postern/internal/kube/records"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/issuer"
	"github.com/postern-dev/postern/internal/signin"
)

// A guest stands in for an SSH connection whose key is not signed in.
type guest struct{ signedIn bool }

func (g *guest) Principal() (broker.Principal, bool) {
	return broker.Principal{Login: access.Login{User: access.Me, Fingerprint: "SHA256:key"}}, true
}
func (g *guest) SignedIn()                          { g.signedIn = true }
func (g *guest) Destination(user string) string     { return user + "@gateway" }
func (g *guest) Gateway() (string, []ssh.PublicKey) { return "gateway:22", nil }
func (g *guest) Admitted() *broker.Login            { return nil }
func (g *guest) Draining() <-chan struct{}          { return nil }

// newVisit returns a guest's visit to a gateway with two issuers. Their provider is on a loopback port that refuses connections.
func newVisit() (sshserver.Visit, *guest) {
	closed := httptest.NewServer(nil)
	closed.Close()
	state := enforce.New("")
	update := state.Feed(configmap.Issuer).Begin(enforce.Progress{Listed: true})
	update.Edit = func(table *access.Table, touchedBy func(string) access.Touched) {
		for name, role := range map[string]string{"corp": issuer.ClientIDKey, "ci": issuer.AudienceKey} {
			parsed, _ := issuer.Parse(configmap.Document{Name: name, Values: []configmap.Value{
				{Key: "url", Text: "https://" + closed.Listener.Addr().String()}, {Key: role, Text: name},
				{Key: "require", Text: "true"}, {Key: "user", Text: "claims.sub"},
			}})
			table.SetIssuer(name, parsed, touchedBy(name))
		}
	}
	state.Commit(update)()
	who := &guest{}
	store := records.New(records.Config{State: state, Log: logr.Discard()})
	signIns := signin.New(signin.Config{Records: store, State: state, Log: logr.Discard()})
	return New(Config{SignIns: signIns, Approvals: approval.New(approval.Config{Records: store, State: state}), State: state}).Visit(who), who
}

// An exchange is a stream that has one request.
type exchange struct {
	io.Reader
	bytes.Buffer
}

func (e *exchange) Read(p []byte) (int, error) { return e.Reader.Read(p) }
func (*exchange) Close() error                 { return nil }
func (*exchange) CloseWrite() error            { return nil }
func (*exchange) Reset()                       {}
func (*exchange) Gone() <-chan struct{}        { return nil }

func serve(t *testing.T, visit sshserver.Visit, request string) string {
	conn := &exchange{Reader: strings.NewReader(request)}
	visit.Serve(t.Context(), conn)
	return conn.String()
}

func FuzzRequest(f *testing.F) {
	for _, target := range []string{"/", "/sign-in?issuer=<script>", "/sign-in?issuer=corp", "/callback?state=a&code=b&error=<script>"} {
		f.Add("GET " + target + " HTTP/1.1\r\nHost: localhost:8400\r\n\r\n")
	}
	visit, who := newVisit()
	f.Fuzz(func(t *testing.T, request string) {
		answer := serve(t, visit, request)
		if who.signedIn || strings.Contains(answer, "<script") || answer != "" && !strings.Contains(answer, "frame-ancestors 'none'") {
			t.Errorf("signed in: %t, with the answer %q", who.signedIn, answer)
		}
	})
}

func FuzzCommand(f *testing.F) {
	f.Add("login -o json", "eyJhbGciOiJFUzI1NiJ9.eyJpc3MiOiJcdTAwMWJbMkoiLCJhdWQiOiJjaSJ9.c2ln")
	f.Add("LOGIN", "eyJhbGciOiJub25lIn0.e30.")
	f.Add("whoami \x1b[2J", "")
	f.Add(`request db:5432 --for=2h --reason "a --wait b" -o json`, "")
	visit, who := newVisit()
	f.Fuzz(func(t *testing.T, line, input string) {
		result, known := visit.Run(t.Context(), sshserver.Command{Line: line, Input: func() string { return input }})
		output := result.Stdout + result.Stderr
		if who.signedIn || strings.ContainsFunc(output, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }) {
			t.Errorf("signed in: %t, with the output %q", who.signedIn, output)
		}
		if known && result.Status == succeeded && !strings.Contains(output, "The commands of this gateway") {
			t.Errorf("a guest's command succeeds with %q", output)
		}
	})
}
