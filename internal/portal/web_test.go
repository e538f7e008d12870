package portal

import (
	"strings"
	"testing"

	"github.com/postern-dev/postern/internal/dataplane/sshserver"
	"github.com/postern-dev/postern/internal/signin"
)

func TestThePortalAnswersOnlyItsOwnBrowser(t *testing.T) {
	const local = "Host: localhost:8400\r\n"
	for _, c := range []struct{ line, headers, want string }{
		{"GET /", local, "Sign in with corp"},
		{"GET /", "Host: [::1]:1\r\n", "200 OK"},
		{"GET /", "Host: localhost.example.com\r\n", "403 Forbidden"},
		{"GET http://example.com/", local, "403 Forbidden"},
		{"POST /", local, "405 Method"},
		{"GET /approve", local, "405 Method"},
		{"POST /approve", local + "Origin: http://localhost:8400\r\n", "You are not signed in"},
		{"POST /approve", local + "Origin: http://localhost:3000\r\n", "by another one"},
		{"POST /approve", local + "Origin: null\r\nSec-Fetch-Mode: navigate\r\n", "by another one"},
		{"POST /approve", local + "Sec-Fetch-Mode: navigate\r\nSec-Fetch-Site: same-site\r\n", "by another one"},
		{"GET /", local + "Origin: http://example.com\r\n", "by another one"},
		{"GET /changes", local, "You are not signed in"},
		{"GET /", local + "Sec-Fetch-Mode: no-cors\r\nSec-Fetch-Site: same-site\r\n", "403 Forbidden"},
		{"GET /sign-in", local + "Sec-Fetch-Mode: navigate\r\nSec-Fetch-Site: cross-site\r\n", "Location: /\r\n"},
		{"GET /sign-in", "Host: localhost:9000\r\n", "back to port 8400"},
		{"GET /sign-in", local, "The issuer corp is not available"},
		{"GET /sign-in?issuer=ci", local, "no valid issuer for people"},
		{"GET /callback?state=&code=a", local, "belongs to no sign-in"},
		{"GET /", local + "Cookie: " + strings.Repeat("a", maxRequestSize) + "\r\n", "400 Bad Request"},
	} {
		visit, _ := newVisit()
		if answer := serve(t, visit, c.line+" HTTP/1.1\r\n"+c.headers+"\r\n"); !strings.Contains(answer, c.want) {
			t.Errorf("%s with %.80q: got %q, want %q", c.line, c.headers, answer, c.want)
		}
	}
}

func TestAFlowIsFinishedOnceAndOnlyAtItsOwnPort(t *testing.T) {
	v := &visit{flows: []*signin.Flow{{State: "state", Port: 8400}}}
	if v.takeFlow("state", 8401) != nil || v.takeFlow("state", 8400) == nil || v.takeFlow("state", 8400) != nil {
		t.Error("the flow must be taken by the second call alone")
	}
}

func TestACommandThatFailsSaysWhy(t *testing.T) {
	visit, _ := newVisit()
	for line, want := range map[string]string{
		"whoami -o json": `{"key":"SHA256:key","signedIn":false,"error":"you are not signed in; to sign in, run ssh -L 8400:postern:80`,
		"logout":         "The key that ssh offered first is SHA256:key",
		"login eyJhbGci": "a token goes on standard input",
		"login":          "no token was given",
	} {
		result, _ := visit.Run(t.Context(), sshserver.Command{Line: line, Input: func() string { return "\r\n" }})
		if output := result.Stdout + result.Stderr; result.Status != failed || !strings.Contains(output, want) {
			t.Errorf("%s: got status %d and %q", line, result.Status, output)
		}
	}
}
