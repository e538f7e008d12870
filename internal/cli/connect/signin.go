package connect

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/postern-dev/postern/internal/dataplane/sshclient"
	"github.com/postern-dev/postern/internal/retry"
)

const (
	// The key may also be signed in over another connection. A guest may make only 200 requests in its ten minutes.
	signInPollInterval = 5 * time.Second
	// A sign-in ends on the user's page, which keeps asking for changes. Its port is closed after this long without a request.
	pageIdleTime = 5 * time.Second
)

// listSignedIn returns the answer to ls, once the link is no guest's.
func (c *client) listSignedIn(ctx context.Context, link *sshclient.Link) (answer, error) {
	// A job's key may still be signed in as an earlier job. At a reconnect its own sign-in may outlast the token.
	if c.token == nil || c.hasStarted() {
		a, err := ask(ctx, link, "ls", "")
		if err != nil || !a.isGuest {
			return a, err
		}
		if c.token == nil {
			return c.signInInBrowser(ctx, link, a)
		}
	}
	if err := c.token.present(ctx, link); err != nil {
		return answer{}, err
	}
	return ask(ctx, link, "ls", "")
}

// signInInBrowser forwards the issuers' redirect ports to the portal until the guest has become a user.
func (c *client) signInInBrowser(ctx context.Context, link *sshclient.Link, a answer) (_ answer, err error) {
	if len(a.signInPorts) == 0 {
		return a, refusedError{errors.New("you are not signed in, and people cannot sign in at this gateway. " +
			"A job needs --token-file, and a user whose key the admin has listed writes USER@ before the gateway")}
	}
	why, _, _ := strings.Cut(a.failure, "; to sign in")
	c.out.say("%s", why)
	c.guest.Store(link)
	defer c.guest.Store(nil)
	var pages []*port
	defer func() {
		if err != nil {
			c.ports.closeSignIn(pages)
			return
		}
		c.watches.Go(func() {
			c.ports.pages.awaitIdle(ctx)
			c.ports.closeSignIn(pages)
		})
	}()
	for waiting, first := a.signInPorts, true; a.isGuest; first = false {
		waiting = slices.DeleteFunc(waiting, func(number uint16) bool {
			page, err := c.ports.openSignIn(number)
			if err == nil {
				pages = append(pages, page)
				c.invite(number)
			} else if first {
				c.out.say("waiting for port %d, to which the provider sends your browser back: close the program that has it (%v)", number, err)
			}
			return err == nil
		})
		select {
		case <-c.ports.pages.served:
		case <-time.After(signInPollInterval):
		case <-link.Leaves():
			return a, fmt.Errorf("the sign-in was not completed: %w", link.Err())
		case <-ctx.Done():
		}
		if a, err = ask(ctx, link, "ls", ""); err != nil {
			return a, err
		}
	}
	c.browserOpened = false
	return a, nil
}

// pageUse follows the connections to the portal.
type pageUse struct {
	served       chan struct{} // signalled after each
	begun, ended atomic.Int64
}

func (u *pageUse) begin() (end func()) {
	u.begun.Add(1)
	return func() {
		u.ended.Add(1)
		select {
		case u.served <- struct{}{}:
		default:
		}
	}
}

// awaitIdle returns once no connection has been open for pageIdleTime, or ctx ends.
func (u *pageUse) awaitIdle(ctx context.Context) {
	for {
		ended := u.ended.Load()
		if !retry.Sleep(ctx, pageIdleTime) || u.begun.Load() == ended {
			return
		}
	}
}

// invite opens the browser once for each sign-in, however long the user is away.
func (c *client) invite(port uint16) {
	url := fmt.Sprintf("http://localhost:%d", port)
	c.out.say("to sign in, open %s", url)
	if c.browserOpened {
		return
	}
	c.browserOpened = true
	words := []string{"xdg-open", url}
	switch browser := os.Getenv("BROWSER"); {
	case browser != "":
		words[0] = browser
	case runtime.GOOS == "darwin":
		words[0] = "open"
	case runtime.GOOS == "windows":
		words = []string{"rundll32", "url.dll,FileProtocolHandler", url}
	}
	opener := exec.Command(words[0], words[1:]...) //nolint:gosec,noctx // the user names the browser, which may outlive this process
	if opener.Start() == nil {
		go func() { _ = opener.Wait() }()
	}
}
