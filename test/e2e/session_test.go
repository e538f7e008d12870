package e2e

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/postern-dev/postern/test/testbed"
)

func TestPlainSSHListsOnlyTheUsersGrantsAndStaysOpen(t *testing.T) {
	t.Parallel()
	s, local := startSite(t, "--public-address", "gateway.example.com:2200"), testbed.FreeAddr(t)
	s.apply(testbed.Allows("more", `{alice: {dial: ["*.staging.svc:*"], listen: [":9000"]}, bob: {dial: [payroll:5432]}}`))

	client := s.ssh("-L", local+":"+s.backend.Addr) // its input is at its end from the start
	assertMentions(t, client.Stdout.WaitFor("ssh ", "-L", s.backend.Addr), "alice@gateway.example.com", "2200")
	client.Stdout.WaitFor("*.staging.svc:*")
	client.Stdout.WaitFor(":9000")
	echoing(t, local).Close()
	echoing(t, local)
	if client.Stdout.Contains("payroll") {
		t.Error("alice sees bob's grant")
	}
	if !client.Running() {
		t.Error("the session has ended")
	}
}

func TestCommandInTheListingWorksWhenCopied(t *testing.T) {
	t.Parallel()
	s, local := startSite(t), testbed.FreeAddr(t)
	line := s.ssh().Stdout.WaitFor("ssh ", "-L", s.backend.Addr)
	_, args, _ := strings.Cut(line, "ssh ")
	// The proposed local port may be taken here, where client and backend share a machine.
	args = regexp.MustCompile(`-L \d+:`).ReplaceAllString(args, "-L "+local+":")

	testbed.Start(t, testbed.Command("sh", "-c", `exec ssh -F "$0" `+args, testbed.SSHConfig(t, s.key)))
	echoing(t, local)
}

func TestControlCEndsASessionOnATerminal(t *testing.T) {
	t.Parallel()
	s := startSite(t)
	cmd := s.SSH("alice", s.key, "-tt")
	keyboard, err := cmd.StdinPipe()
	must(t, err)
	client := testbed.Start(t, cmd)
	client.Stdout.WaitFor(s.backend.Addr)

	_, err = io.WriteString(keyboard, "\x03")
	must(t, err)
	client.Wait()
	if text := client.Stdout.String(); strings.Count(text, "\n") != strings.Count(text, "\r\n") {
		t.Errorf("a terminal needs a carriage return on each line: %q", text)
	}
}

func TestACtrlCThatOvertakesTheRequestForATerminalStillEndsTheSession(t *testing.T) {
	t.Parallel()
	client := startSite(t).login()
	watchdog := time.AfterFunc(testbed.Patience, func() { client.Close() })
	defer watchdog.Stop()
	session, requests, err := client.OpenChannel("session", nil)
	must(t, err)
	// It is more than the window, so the write returns only once the start has been read.
	_, err = io.WriteString(session, "\x03"+strings.Repeat(" ", 3<<20))
	must(t, err)
	for _, request := range []string{"pty-req", "shell"} {
		_, err := session.SendRequest(request, true, nil)
		must(t, err)
	}
	if request := <-requests; request == nil || request.Type != "exit-status" {
		t.Errorf("got %v, want an exit status", request)
	}
}

func TestNothingIsEverExecuted(t *testing.T) {
	t.Parallel()
	s, trace := startSite(t), filepath.Join(t.TempDir(), "trace")
	touch := "touch " + trace
	s.apply(testbed.Authorized("alice-key", "alice", `command="`+touch+`" `+s.key.Line))

	if s.ssh(touch).Wait() == 0 {
		t.Error("a remote command reported success")
	}
	if s.ssh("-s", "sftp").Wait() == 0 {
		t.Error("sftp reported success")
	}
	shell := s.SSH("alice", s.key, "-tt")
	shell.Stdin = strings.NewReader(touch + "\n\x03")
	testbed.Run(t, shell)

	if _, err := os.Stat(trace); !os.IsNotExist(err) {
		t.Fatalf("the command ran (%v)", err)
	}
}

func TestEveryRequestIsAnswered(t *testing.T) {
	t.Parallel()
	s := startSite(t)
	client := s.login()
	watchdog := time.AfterFunc(testbed.Patience, func() { client.Close() })
	defer watchdog.Stop()
	session, sessionRequests, err := client.OpenChannel("session", nil)
	must(t, err)
	go ssh.DiscardRequests(sessionRequests)
	port, err := strconv.ParseUint(testbed.Port(s.backend.Addr), 10, 16)
	must(t, err)
	stream, streamRequests, err := client.OpenChannel("direct-tcpip", ssh.Marshal(struct {
		Host       string
		Port       uint32
		OriginHost string
		OriginPort uint32
	}{"127.0.0.1", uint32(port), "127.0.0.1", 1}))
	must(t, err)
	go ssh.DiscardRequests(streamRequests)

	// More than the 16 that fit the queues of x/crypto/ssh. Only a missing answer is an error.
	for range 40 {
		for _, channel := range []ssh.Channel{session, stream} {
			_, err := channel.SendRequest("winadj@putty.projects.tartarus.org", true, nil)
			must(t, err)
		}
		for _, name := range []string{"unheard-of@example.com", "tcpip-forward", "cancel-tcpip-forward"} {
			granted, _, err := client.SendRequest(name, true, []byte("garbled"))
			must(t, err)
			if granted {
				t.Fatalf("a garbled %s request was granted", name)
			}
		}
		for _, kind := range []string{"x11", "direct-tcpip", "direct-streamlocal@openssh.com"} {
			_, _, err := client.OpenChannel(kind, []byte("garbled"))
			if _, refused := errors.AsType[*ssh.OpenChannelError](err); !refused {
				t.Fatalf("opening a garbled %s channel: got %v, want a refusal", kind, err)
			}
		}
	}
	client.Open(s.backend.Addr).AssertAlive()
}
