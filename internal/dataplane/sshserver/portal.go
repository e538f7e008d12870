package sshserver

import (
	"context"

	"golang.org/x/crypto/ssh"

	"github.com/postern-dev/postern/internal/dataplane/broker"
	"github.com/postern-dev/postern/internal/dataplane/stream"
	"github.com/postern-dev/postern/internal/policy/access"
)

// A Portal serves what users do for themselves: signing in, and the built-in commands.
type Portal interface {
	// Visit is called once for each connection that uses the portal.
	Visit(Visitor) Visit
	// WhyEnded says why a key's sign-in under a login's name has ended, or returns "" if it knows of none.
	WhyEnded(access.Login) string
}

// A Visitor is an SSH connection, as the portal sees it.
type Visitor interface {
	// Principal returns who the connection is now.
	Principal() (who broker.Principal, isGuest bool)
	// SignedIn makes a guest's connection that of the user whom its key is now signed in as.
	SignedIn()
	// Destination returns the arguments with which ssh reaches the gateway as a user.
	Destination(user string) string
	// Gateway returns the host:port at which clients reach the gateway, and its host keys.
	Gateway() (addr string, hostKeys []ssh.PublicKey)
	// Admitted returns the user's login, or nil for a guest.
	Admitted() *broker.Login
	// Draining is closed when the gateway shuts down. Whatever waits for a change must then return.
	Draining() <-chan struct{}
}

// A Visit is the portal, as one SSH connection sees it.
type Visit interface {
	// Run runs a built-in command. Its context ends if the client stops waiting. known is false if there is none of that name.
	Run(context.Context, Command) (result Result, known bool)
	// Serve serves a stream to access.PortalTarget, and closes it.
	Serve(context.Context, stream.Conn)
	// Welcome tells a guest how to sign in. Refusal says the same in one line.
	Welcome() string
	Refusal() string
}

// A Command is what a client has asked to run.
type Command struct {
	Line     string
	Terminal bool
	// Input waits for the end of standard input, and returns it. Of a long one it returns the first maxInput bytes.
	Input func() string
	// Print shows output before the Result, for a command that goes on to wait.
	Print func(stdout, stderr string)
}

// A Result is the output and the exit status of a Command.
type Result struct {
	Stdout, Stderr string
	Status         uint32
}
