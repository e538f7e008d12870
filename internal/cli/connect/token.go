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

// latest returns the newest token, and whether the gateway has yet to see it. A pipe is read only once.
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
	t.mu.Lock()
	t.presented = text
	t.mu.Unlock()
	if a.isTooOld() {
		return errors.New("the gateway runs an earlier release, which takes no token. Ask its admin to upgrade it, or to list a key for this job")
	} else if a.failure != "" {
		return refusedError{fmt.Errorf("the gateway refused the token in %s: %s", t.path, a.failure)}
	}
	return nil
}

// renewSignIn presents each new token, which prolongs the sign-in without cutting a stream.
func (c *client) renewSignIn(ctx context.Context) {
	for c.token != nil && retry.Sleep(ctx, tokenPollInterval) {
		link := c.path.State().Link
		if _, isNew := c.token.latest(); !isNew || link == nil {
			continue
		}
		if err := c.token.present(ctx, link); err != nil && ctx.Err() == nil {
			c.out.say("cannot renew the sign-in: %v", err)
		}
	}
}
