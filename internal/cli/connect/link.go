package connect

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os/user"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/postern-dev/postern/internal/dataplane/sshclient"
	"github.com/postern-dev/postern/internal/retry"
)

const (
	// me is the login name that stands for whoever the key is signed in as.
	me = "me"
	// A gateway gives no code for these, so its words are matched. The released one uses the same.
	shuttingDown = "is shutting down"
	logInAsMe    = "log in as " + me

	longestWaitAfterRefusal = time.Minute
)

// A finalError ends the run even after the first link, because trying again cannot help.
type finalError struct{ error }

// connect makes one attempt at a link that is ready for streams. sshclient calls it whenever there is none.
func (c *client) connect(ctx context.Context, handshake sshclient.Handshake) (*sshclient.Link, error) {
	link, err := c.logIn(ctx, handshake)
	if err == nil {
		if err = c.prepare(ctx, link); err != nil {
			link.Close(err)
		}
	}
	if err != nil {
		c.failed(ctx, err)
		return nil, err
	}
	c.failing, c.refusedSince = retry.LogLimiter{}, time.Time{}
	return link, nil
}

// failed reports a failed attempt. Before the first link that ends the run, as it would end ssh.
func (c *client) failed(ctx context.Context, err error) {
	draining := strings.Contains(err.Error(), shuttingDown) || errors.Is(err, sshclient.ErrPeerLeaving)
	switch {
	case ctx.Err() != nil:
		return
	case errors.As(err, new(finalError)), !c.hasStarted() && !draining:
		c.fail(err)
		<-ctx.Done()
		return
	case c.failing.Allow(err):
		c.out.say("cannot connect, and will keep trying: %v", err)
	}
	// Each refusal is audited, and may have asked the user for a touch, so they are repeated less and less often.
	if errors.As(err, new(refusedError)) && !draining {
		if c.refusedSince.IsZero() {
			c.refusedSince = time.Now()
		}
		retry.Sleep(ctx, min(time.Since(c.refusedSince)/2, longestWaitAfterRefusal))
	}
}

// A refusedError means that the gateway was reached, and that no key logged in.
type refusedError struct{ error }

func (e refusedError) Unwrap() error { return e.error }

// logIn repeats the handshake after each question to the user, because the gateway would not wait for the answer.
func (c *client) logIn(ctx context.Context, handshake sshclient.Handshake) (*sshclient.Link, error) {
	tried := []string{c.user}
	c.keys.failed = nil
	for {
		link, err := c.tryLogIn(ctx, handshake)
		unknown, isUnknown := errors.AsType[unknownHostError](err)
		locked, isLocked := errors.AsType[lockedError](err)
		refused, isRefused := errors.AsType[sshclient.LoginRefusedError](err)
		unsigned, isUnsigned := errors.AsType[signError](err)
		switch {
		case err == nil:
			c.keys.last = c.keys.signed
			return link, nil
		case isUnsigned && !sameKey(unsigned.key, c.keys.last): // after a login, another key could be another user
			c.out.say("trying the other keys: %v", unsigned)
			c.keys.failed, err = append(c.keys.failed, unsigned.key), nil
		case isUnknown:
			err = c.hostKeys.confirm(ctx, unknown.key, c.out)
		case isLocked:
			err = c.keys.unlock(ctx, locked.file, !c.hasStarted())
		case isRefused && len(tried) == 1 && c.otherUser(refused) != "":
			c.user, err = c.otherUser(refused), nil
			if strings.HasSuffix(refused.Reason, logInAsMe) { // the gateway says that of the key whose sign-in has ended
				c.keys.last = c.keys.signed
			}
			tried = append(tried, c.user)
		case isRefused:
			c.user = tried[0]
			return nil, c.explainRefusal(refused, tried)
		}
		if err != nil {
			return nil, err
		}
	}
}

func (c *client) tryLogIn(ctx context.Context, handshake sshclient.Handshake) (*sshclient.Link, error) {
	conf := ssh.ClientConfig{User: c.user}
	if err := c.hostKeys.configure(&conf); err != nil {
		return nil, err
	}
	conn, err := c.gateway.dial(ctx)
	if errors.As(err, new(*net.OpError)) && c.gateway.url == "" && !c.hasStarted() {
		return nil, fmt.Errorf("%w (%s)", err, c.addressAdvice())
	} else if err != nil {
		return nil, err
	}
	signers, closeAgent := c.keys.signers(ctx)
	defer closeAgent()
	conf.Auth = []ssh.AuthMethod{ssh.PublicKeys(signers...)}
	link, err := handshake(ctx, conn, conf)
	if errors.Is(err, sshclient.ErrNotPostern) {
		return nil, fmt.Errorf("%s: %w (%s)", c.gateway.name, err, c.addressAdvice())
	}
	if final, ok := errors.AsType[finalError](err); ok {
		return nil, final // without the library's prefix
	}
	return link, err
}

func (c *client) addressAdvice() string {
	return fmt.Sprintf("check the address: a gateway is often at %s, or at wss://%s",
		net.JoinHostPort(c.gateway.address.Host, "2222"), c.gateway.address.Host)
}

// otherUser returns the name to try after a refusal, or "".
func (c *client) otherUser(refused sshclient.LoginRefusedError) string {
	if strings.HasSuffix(refused.Reason, logInAsMe) {
		return me
	}
	local, err := user.Current()
	if err != nil || c.gateway.user != "" || c.hasStarted() || refused.Reason != "" {
		return ""
	}
	return local.Username[strings.LastIndex(local.Username, `\`)+1:] // Windows puts the domain first
}

func (c *client) explainRefusal(refused sshclient.LoginRefusedError, tried []string) error {
	if refused.Reason != "" {
		return refusedError{fmt.Errorf("%s refused the login: %s", c.gateway.name, refused.Reason)}
	}
	advice := "If you have another name there, write it as USER@ before the gateway."
	if c.gateway.user != "" {
		advice = "If people sign in there, leave out " + c.gateway.user + "@."
	}
	advice += "\nOtherwise give its admin one of those keys, or name yours with -i"
	return refusedError{fmt.Errorf("%s accepts none of your keys for %s:\n%s%s",
		c.gateway.name, strings.Join(tried, " or "), c.keys.describe(), advice)}
}
