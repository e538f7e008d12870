package signin

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/go-jose/go-jose/v4"
	"golang.org/x/sync/singleflight"
	"golang.org/x/time/rate"

	"github.com/postern-dev/postern/internal/policy/issuer"
)

const (
	requestTimeout = 10 * time.Second
	maxAnswerSize  = 1 << 20
	// A provider's documents are loaded this often, which also shows whether it can be reached.
	reloadPeriod = time.Minute
	retryPeriod  = 5 * time.Second
	// A token with an unknown signature makes the keys load again, but no sooner than this. Any guest can send one.
	minKeyAge = 5 * time.Second
	// Keys that cannot be loaded again are trusted for this long, because the provider may have withdrawn them.
	maxKeyAge = time.Hour
)

// signatureAlgorithms excludes none, and those with a shared secret.
var signatureAlgorithms = []jose.SignatureAlgorithm{
	jose.RS256, jose.RS384, jose.RS512, jose.PS256, jose.PS384, jose.PS512, jose.ES256, jose.ES384, jose.ES512, jose.EdDSA,
}

// A provider talks to the server behind one url, under one ca. It is replaced when the issuer's Binding changes.
type provider struct {
	issuer *issuer.Issuer // only the fields of its Binding are current
	client *http.Client
	// ownCluster, if set, gets a path from the gateway's own API server.
	ownCluster func(ctx context.Context, path string) ([]byte, error)
	// exchanges limits the requests that guests can cause.
	exchanges *rate.Limiter

	loads singleflight.Group
	state atomic.Pointer[providerState]
}

// A providerState is the result of the last load. After a failure it keeps the earlier documents, for maxKeyAge.
type providerState struct {
	at, loadedAt time.Time
	err          error
	discovery    *discovery // nil if there is none to trust
	keys         *oidc.StaticKeySet
}

type discovery struct {
	oidc.ProviderConfig
	AuthMethods []string `json:"token_endpoint_auth_methods_supported"`
}

func newProvider(i *issuer.Issuer, ownCluster func(context.Context, string) ([]byte, error)) *provider {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.MaxResponseHeaderBytes, transport.MaxIdleConnsPerHost = 64<<10, 8
	if i.CA != "" {
		transport.TLSClientConfig = &tls.Config{RootCAs: x509.NewCertPool(), MinVersion: tls.VersionTLS12}
		transport.TLSClientConfig.RootCAs.AppendCertsFromPEM([]byte(i.CA)) // the parser has checked it
	}
	p := &provider{issuer: i, exchanges: rate.NewLimiter(20, 40), client: &http.Client{
		Transport: boundedTransport{transport}, Timeout: requestTimeout,
		// A redirect could take a secret or a token to a server that the issuer does not name.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
	if i.ForJobs() {
		p.ownCluster = ownCluster
	}
	p.state.Store(&providerState{err: errors.New("its discovery document has not been loaded yet")})
	return p
}

// A boundedTransport refuses an answer that is too large, and any request that is not over TLS.
type boundedTransport struct{ *http.Transport }

func (t boundedTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.URL.Scheme != "https" {
		return nil, errors.New("the URL does not start with https://")
	}
	response, err := t.Transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxAnswerSize+1))
	if len(body) > maxAnswerSize {
		err = fmt.Errorf("the answer is larger than %d bytes", maxAnswerSize)
	}
	if err != nil {
		return nil, err
	}
	response.Body = io.NopCloser(bytes.NewReader(body))
	return response, nil
}

// due reports whether the documents should be loaded again.
func (p *provider) due() bool {
	state := p.state.Load()
	return time.Since(state.at) > reloadPeriod || state.err != nil && time.Since(state.at) > retryPeriod
}

// reload loads the documents unless that was tried within minKeyAge. Concurrent callers share one load, which ctx does not cancel.
func (p *provider) reload(ctx context.Context) *providerState {
	_, _, _ = p.loads.Do("", func() (any, error) {
		next := *p.state.Load()
		if time.Since(next.at) < minKeyAge {
			return nil, nil
		}
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		found, keys, err := p.load(ctx)
		next.at, next.err = time.Now(), err
		if err == nil {
			next.discovery, next.keys, next.loadedAt = found, keys, next.at
		} else if errors.Is(err, errNoKeys) || time.Since(next.loadedAt) > maxKeyAge {
			next.discovery, next.keys = nil, &oidc.StaticKeySet{}
		}
		p.state.Store(&next)
		return nil, nil
	})
	return p.state.Load()
}

// loaded returns a state that has documents.
func (p *provider) loaded(ctx context.Context) (*providerState, error) {
	state := p.state.Load()
	if state.discovery == nil {
		state = p.reload(context.WithoutCancel(ctx))
	}
	if state.discovery == nil {
		return nil, fmt.Errorf("the issuer %s is not available: %w", p.issuer.Name, state.err)
	}
	return state, nil
}

const discoveryPath = "/.well-known/openid-configuration"

func (p *provider) load(ctx context.Context) (*discovery, *oidc.StaticKeySet, error) {
	var found discovery
	var set struct{ Keys []json.RawMessage }
	if p.isOwnCluster(ctx, &found) {
		if err := decodeFrom(ctx, p.ownCluster, "/openid/v1/jwks", &set); err != nil {
			return nil, nil, fmt.Errorf("cannot load its keys from the API server: %w", err)
		}
	} else {
		found = discovery{}
		if err := decodeFrom(ctx, p.get, strings.TrimSuffix(p.issuer.URL, "/")+discoveryPath, &found); err != nil {
			return nil, nil, fmt.Errorf("cannot load its discovery document: %w", err)
		}
		if found.IssuerURL != p.issuer.URL {
			return nil, nil, fmt.Errorf("its discovery document is for the issuer %.200q, and url must equal that exactly", found.IssuerURL)
		}
		if !p.issuer.ForJobs() && (!strings.HasPrefix(found.AuthURL, "https://") || !strings.HasPrefix(found.TokenURL, "https://")) {
			return nil, nil, errors.New("its discovery document lacks an authorization or a token endpoint that starts with https://")
		}
		if err := decodeFrom(ctx, p.get, found.JWKSURL, &set); err != nil {
			return nil, nil, fmt.Errorf("cannot load its keys: %w", err)
		}
	}
	keys, err := signingKeys(set.Keys)
	return &found, keys, err
}

// isOwnCluster reports whether the gateway's API server is the issuer. Its documents are then read from there, because they need the
// gateway's token, which must not go to a URL that a ConfigMap names.
func (p *provider) isOwnCluster(ctx context.Context, found *discovery) bool {
	if p.ownCluster == nil {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout/3) // leaves time for another issuer while the API server is unreachable
	defer cancel()
	return decodeFrom(ctx, p.ownCluster, discoveryPath, found) == nil && found.IssuerURL == p.issuer.URL
}

var errNoKeys = errors.New("it publishes no signing key")

// signingKeys skips the keys that it cannot use, so that one of a new type does not stop the others from working.
func signingKeys(encoded []json.RawMessage) (*oidc.StaticKeySet, error) {
	const maxKeys = 100 // a token is checked against each
	keys := &oidc.StaticKeySet{}
	for _, text := range encoded {
		var key jose.JSONWebKey
		if key.UnmarshalJSON(text) == nil && key.IsPublic() && key.Use != "enc" {
			keys.PublicKeys = append(keys.PublicKeys, key.Key)
		}
	}
	if len(keys.PublicKeys) == 0 {
		return nil, errNoKeys
	}
	if len(keys.PublicKeys) > maxKeys {
		return nil, fmt.Errorf("it publishes more than %d signing keys", maxKeys)
	}
	return keys, nil
}

func decodeFrom[T any](ctx context.Context, get func(context.Context, string) ([]byte, error), location string, into *T) error {
	content, err := get(ctx, location)
	if err != nil {
		return err
	}
	return json.Unmarshal(content, into)
}

func (p *provider) get(ctx context.Context, location string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, location, nil)
	if err != nil {
		return nil, err
	}
	response, err := p.client.Do(request)
	if err != nil {
		return nil, explainTimeout(err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%.200s answered with status %d", location, response.StatusCode)
	}
	return io.ReadAll(response.Body)
}

// VerifySignature implements oidc.KeySet. The library's own would ask the provider for its keys after every bad signature.
func (p *provider) VerifySignature(ctx context.Context, token string) ([]byte, error) {
	state, err := p.loaded(ctx)
	if err != nil {
		return nil, err
	}
	payload, err := state.keys.VerifySignature(ctx, token)
	if err != nil {
		return p.reload(context.WithoutCancel(ctx)).keys.VerifySignature(ctx, token)
	}
	return payload, nil
}

// verify checks a token's signature, issuer, audience and times.
func (p *provider) verify(ctx context.Context, token string) (*oidc.IDToken, error) {
	conf := &oidc.Config{ClientID: p.issuer.ClientID + p.issuer.Audience}
	for _, algorithm := range signatureAlgorithms {
		conf.SupportedSigningAlgs = append(conf.SupportedSigningAlgs, string(algorithm))
	}
	verified, err := oidc.NewVerifier(p.issuer.URL, p, conf).Verify(ctx, token)
	if expired, ok := errors.AsType[*oidc.TokenExpiredError](err); ok {
		return nil, fmt.Errorf("the token expired at %s", expired.Expiry.UTC().Format(time.RFC3339))
	}
	if err != nil {
		return nil, fmt.Errorf("the token is not valid: %.300s", withoutSecrets(err, token))
	}
	if verified.Subject == "" {
		return nil, errors.New("the token has no subject")
	}
	return verified, nil
}

// explainTimeout replaces the libraries' several ways of saying that a request took too long.
func explainTimeout(err error) error {
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("the provider did not answer within %s", requestTimeout)
	}
	return err
}

// withoutSecrets returns the text of an error that may quote what a provider was sent.
func withoutSecrets(err error, secrets ...string) string {
	text := err.Error()
	for _, secret := range secrets {
		if secret != "" {
			text = strings.NewReplacer(url.QueryEscape(secret), "[redacted]", secret, "[redacted]").Replace(text)
		}
	}
	return text
}
