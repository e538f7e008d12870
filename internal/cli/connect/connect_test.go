package connect

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/postern-dev/postern/internal/dataplane/identity"
	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/internal/portal/listing"
)

func TestAGatewayIsReadAsItIsTyped(t *testing.T) {
	for text, want := range map[string]string{
		"Gate.example":                    " gate.example:22 ",
		" ann@corp.example@gate:2222 ":    "ann@corp.example gate:2222 ",
		"SSH://alice@[::1]:2222":          "alice [::1]:2222 ",
		"::1":                             " [::1]:22 ",
		"[::1]":                           " [::1]:22 ",
		"wss://gate":                      " gate:443 wss://gate/ssh",
		"ws://ann@corp.example@gate/x":    "ann@corp.example gate:80 ws://gate/x",
		"alice@wss://web:secret@gate:444": "alice gate:444 wss://web:secret@gate:444/ssh",
	} {
		g, err := parseGateway(text)
		if got := fmt.Sprint(g.user, " ", g.address, " ", g.url); err != nil || got != want || strings.Contains(g.name, "secret") {
			t.Errorf("%q: got %q, named %q, and %v; want %q", text, got, g.name, err, want)
		}
	}
	for _, text := range []string{"", "alice@", "gate:0", "gate:ssh", "gate/path", "https://gate", "wss://", "a:b:c"} {
		if g, err := parseGateway(text); err == nil {
			t.Errorf("%q was read as %+v", text, g)
		}
	}
}

func TestAForwardMayStartWithItsLocalPort(t *testing.T) {
	for text, want := range map[string]string{
		"db:5432": "0 db:5432", "1:DB:5432": "1 db:5432", "10.0.0.1:80": "0 10.0.0.1:80", "[::1]:80": "0 [::1]:80",
		"8080:[::1]:80": "8080 [::1]:80", "unix:///run/db": "0 unix:///run/db", "99:unix:///run/db": "99 unix:///run/db",
	} {
		if port, target, err := parseForward(text); err != nil || fmt.Sprint(port, " ", target) != want {
			t.Errorf("%q: got %d %s and %v, want %s", text, port, target, err, want)
		}
	}
	for _, text := range []string{"", "db", "5432", "5432:db", "0:db:1", "70000:db:1", ":80", "1::80", "*.db:80"} {
		if _, target, err := parseForward(text); err == nil {
			t.Errorf("%q was read as %s", text, target)
		}
	}
}

func TestASOCKSRequestIsReadToItsEndAndNoFurther(t *testing.T) {
	const greeting, accepted = "\x05\x02\x02\x00", "\x05\x00"
	for _, c := range []struct{ sent, target, replyStart string }{
		{greeting + "\x05\x01\x00\x03\x02DB\x15\x38data", "db:5432", accepted},
		{greeting + "\x05\x01\x00\x01\x0a\x00\x00\x01\x00\x50data", "10.0.0.1:80", accepted},
		{greeting + "\x05\x01\x00\x04" + strings.Repeat("\x00", 15) + "\x01\x00\x50data", "[::1]:80", accepted},
		{greeting + "\x05\x03\x00\x03\x02db\x15\x38", "", accepted + "\x05\x07"},
		{greeting + "\x05\x01\x00\x03\x00\x15\x38", "", accepted + "\x05\x08"},
		{greeting + "\x05\x01\x00\x09\x15\x38", "", accepted + "\x05\x08"},
		{greeting + "\x05\x01\x00\x03\x09db", "", accepted},
		{"\x05\x01\x02", "", "\x05\xff"},
		{"GET / HTTP/1.1", "", ""},
	} {
		var reply bytes.Buffer
		sent := strings.NewReader(c.sent)
		target, err := readSOCKSRequest(readWriter{sent, &reply})
		wrongTarget := err == nil && (target.String() != c.target || sent.Len() != len("data"))
		if wrongTarget || (err != nil) != (c.target == "") || !strings.HasPrefix(reply.String(), c.replyStart) {
			t.Errorf("%q: got %s and %v, and replied %q", c.sent, target, err, &reply)
		}
	}
}

type readWriter struct {
	io.Reader
	io.Writer
}

func TestASleepOrANewAddressPutsTheLinkInDoubt(t *testing.T) {
	last := machineState{time.Unix(0, 0), "[10.0.0.1/24]"}
	for now, want := range map[machineState]string{
		{time.Unix(1, 0), last.addresses}:  "<nil>",
		{time.Unix(60, 0), last.addresses}: "sleep",
		{time.Unix(1, 0), "[10.0.1.1/24]"}: "change of network",
	} {
		if got := fmt.Sprint(now.doubtSince(last)); !strings.Contains(got, want) {
			t.Errorf("%v: got %q, want %q", now, got, want)
		}
	}
}

func TestTheGatewaysTextCannotControlTheTerminal(t *testing.T) {
	var shown strings.Builder
	out := &output{messages: &shown}
	notices := &lineWriter{use: func(line []byte) { out.say("%s", line) }}
	for _, part := range []string{"a\x1b[2", "J\nb\nb\n", "unfinished"} {
		_, _ = io.WriteString(notices, part)
	}
	if want := "postern: a\\x1b[2J\npostern: b\n"; shown.String() != want {
		t.Errorf("got %q, want %q", &shown, want)
	}
}

func TestAGatewayCannotChooseAPortOfAnotherServerOrFillTheMemory(t *testing.T) {
	l := listing.Listing{Targets: []listing.Target{{Target: "db:7000", LocalPort: 5432}, {Target: "web:80", LocalPort: 20000}}}
	if ports := listedPorts(l); len(ports) != 1 || ports[0].number != 20000 {
		t.Errorf("got %v", ports)
	}
	if got := defaultPort(address.Address{Host: "db", Port: 7000}, l); got != 7000 {
		t.Errorf("a named target gets the port %d", got)
	}
	var lengths []int
	lines := &lineWriter{use: func(line []byte) { lengths = append(lengths, len(line)) }}
	for _, text := range []string{strings.Repeat("x", maxOutput), "more", "\nnext\n"} {
		fmt.Fprint(lines, text)
	}
	if fmt.Sprint(lengths) != fmt.Sprint([]int{maxOutput, 4}) {
		t.Errorf("the lines have the lengths %v", lengths)
	}
}

// A replica that is draining lets every key sign, and then refuses it.
func TestAKeyThatOnlySignedDoesNotBecomeTheFirst(t *testing.T) {
	t.Setenv("SSH_AUTH_SOCK", "")
	paths := []string{filepath.Join(t.TempDir(), "signed-in"), filepath.Join(t.TempDir(), "other")}
	if _, err := identity.FromFiles(paths[:1]); err != nil {
		t.Fatal(err)
	}
	if _, err := identity.FromFiles(paths[1:]); err != nil {
		t.Fatal(err)
	}
	ring, err := loadKeys(t.Context(), paths, &output{messages: io.Discard})
	if err != nil {
		t.Fatal(err)
	}
	for range 2 {
		signers, done := ring.signers(t.Context())
		defer done()
		if _, err := signers[1].Sign(rand.Reader, nil); err != nil || !sameKey(signers[0].PublicKey(), ring.files[0].public) {
			t.Errorf("the other key comes first, or cannot sign: %v", err)
		}
	}
}
