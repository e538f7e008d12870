package connect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/postern-dev/postern/internal/dataplane/sshclient"
	"github.com/postern-dev/postern/internal/retry"
)

const tokenPollInterval = 2 * time.Second

// A token is a job's, from a file that may be replaced while the job runs.
type token struct {
	path string

	mu              sync.Mutex
	text, presented string
}

// readToken returns nil for an empty path.
func readToken(path string) (*token, error) {
	if path == "" {
		return nil, nil
	}
	content, err := readText(path)
	if err == nil && len(content) == 0 {
		err = fmt.Errorf("%s is empty", path)
	}
	if err != nil {
		return nil, fmt.Errorf("--token-file: %w", err)
	}
	return &token{path: path, text: string(content)}, nil
}

// latest returns the newest token, and whether the gateway has yet to accept it. A pipe is read only once.
func (t *token) latest() (text string, isNew bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if info, err := os.Stat(t.path); err == nil && info.Mode().IsRegular() {
		content, _ := readText(t.path)
		t.text = cmp.Or(string(content), t.text)
	}
	return t.text, t.text != t.presented
}

func (t *token) present(ctx context.Context, link *sshclient.Link) error {
	text, _ := t.latest()
	a, err := ask(ctx, link, "login", text)
	if err != nil {
		return err
	}
	if a.isTooOld() {
		return errors.New("the gateway runs an earlier release, which takes no token. Ask its admin to upgrade it, or to list a key for this job")
	} else if a.failure != "" {
		return refusedError{fmt.Errorf("the gateway refused the token in %s: %s", t.path, a.failure)}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.presented = text
	return nil
}

// renewSignIn presents each new token, which prolongs the sign-in without cutting a stream. One that is refused is presented again, less
// and less often, because the gateway may only have been unable to check it.
func (c *client) renewSignIn(ctx context.Context) {
	var refused string
	var pause time.Duration
	var retryAt time.Time
	for c.token != nil && retry.Sleep(ctx, tokenPollInterval) {
		link := c.path.State().Link
		text, isNew := c.token.latest()
		if text != refused {
			pause, retryAt = tokenPollInterval, time.Time{}
		}
		if !isNew || link == nil || time.Now().Before(retryAt) {
			continue
		}
		if err := c.token.present(ctx, link); err != nil && ctx.Err() == nil {
			c.out.say("cannot renew the sign-in: %v", err)
			refused, retryAt, pause = text, time.Now().Add(pause), min(2*pause, longestWaitAfterRefusal)
		}
	}
}
