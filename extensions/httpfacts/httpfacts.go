// Package httpfacts is an extension that polls HTTP endpoints for JSON, and publishes
// what it picks from them as facts. Of postern it imports only package extension.
package httpfacts

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"

	"github.com/postern-dev/postern/controllers/extension"
)

// Selector matches the extension's policies.
const Selector = "postern.dev/extension=" + name

const name = "http-facts"

// DefaultMaxBytes bounds a response.
const DefaultMaxBytes = 1 << 20

// Options are the settings that a policy must not be able to choose.
type Options struct {
	// TokenFile holds a bearer token, and is read at each poll. The token goes only to
	// TokenOrigin, such as https://api.example.com.
	TokenFile, TokenOrigin string
	MaxBytes               int64
}

// New returns the extension.
func New(conf extension.Config, options Options) (*extension.Controller, error) {
	if (options.TokenFile == "") != (options.TokenOrigin == "") {
		return nil, errors.New("a token file and the origin that the token is for must be given together")
	}
	p := poller{Options: options, client: &http.Client{
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
	if options.TokenOrigin != "" {
		origin, err := parseURL(options.TokenOrigin)
		if err != nil {
			return nil, fmt.Errorf("the token's origin %w", err)
		}
		p.TokenOrigin = originOf(origin)
	}
	if p.MaxBytes <= 0 {
		p.MaxBytes = DefaultMaxBytes
	}
	return extension.NewBuilder(name, conf).For(Selector).WithReconciler(p.reconcile).Build()
}

type poller struct {
	Options
	client *http.Client
}

func (p poller) reconcile(ctx context.Context, r *extension.Request) (extension.Result, error) {
	policy, err := parsePolicy(r.Policy.Data)
	if err != nil {
		return extension.Result{}, extension.Invalid(err)
	}
	result := extension.Result{RequeueAfter: policy.interval, ValidFor: policy.validFor}
	body, err := p.fetch(ctx, policy)
	if err != nil {
		return result, fmt.Errorf("poll %s: %w", originOf(policy.url), err) // the rest of the URL may hold a secret
	}
	facts, err := policy.picker.Pick(body)
	if errors.As(err, new(*json.UnmarshalTypeError)) || err == nil && len(facts) == 0 {
		return result, errors.New(`facts: must give a map with something in it, such as {"users": body.names}`)
	} else if err != nil {
		return result, fmt.Errorf("facts: %w", err)
	}
	for binding, value := range facts {
		err = errors.Join(err, extension.AddDataTo(r, binding, value))
	}
	return result, err
}

func (p poller) fetch(ctx context.Context, policy policy) (json.RawMessage, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, policy.timeout, fmt.Errorf("no answer within %s", policy.timeout))
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, policy.url.String(), nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Accept", "application/json")
	if originOf(policy.url) == p.TokenOrigin {
		token, err := os.ReadFile(p.TokenFile)
		if err != nil {
			return nil, err
		}
		request.Header.Set("Authorization", "Bearer "+strings.TrimSpace(string(token)))
	}
	response, err := p.client.Do(request)
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		return nil, withURL.Err
	} else if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("the server answered %d %s", response.StatusCode, http.StatusText(response.StatusCode))
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, p.MaxBytes+1))
	switch text := bytes.TrimPrefix(body, []byte("\ufeff")); {
	case err != nil:
		return nil, err
	case int64(len(body)) > p.MaxBytes:
		return nil, fmt.Errorf("the answer is longer than %d bytes", p.MaxBytes)
	case !json.Valid(text):
		return nil, errors.New("the answer is not JSON")
	default:
		return text, nil
	}
}

func originOf(u *url.URL) string {
	defaultPort := map[string]string{"http": ":80", "https": ":443"}[u.Scheme]
	return u.Scheme + "://" + strings.TrimSuffix(strings.ToLower(u.Host), defaultPort)
}
