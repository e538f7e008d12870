package testbed

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/json"
	"encoding/pem"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	corev1 "k8s.io/api/core/v1"
)

// The paths of a Provider.
const (
	DiscoveryPath = "/.well-known/openid-configuration"
	KeysPath      = "/keys"
	TokenPath     = "/token"
	UserinfoPath  = "/userinfo"
)

// What the ConfigMaps of a Provider name.
const (
	ClientID    = "postern"
	JobAudience = "postern-jobs"
)

// Claims are those of a token. When claims are combined, a nil value removes one.
type Claims map[string]any

// With returns a copy of c, with the claims of other in place of its own.
func (c Claims) With(other Claims) Claims {
	combined := Claims{}
	maps.Copy(combined, c)
	maps.Copy(combined, other)
	maps.DeleteFunc(combined, func(_ string, value any) bool { return value == nil })
	return combined
}

// Person returns the claims of someone whose verified address is NAME@corp.example.
func Person(name string, groups ...string) Claims {
	claims := Claims{"sub": "id-" + name, "email": name + "@corp.example", "email_verified": true}
	if groups != nil {
		claims["groups"] = groups
	}
	return claims
}

// Provider is an OpenID provider on loopback that a test can make misbehave. It asks for no password, and replaces each refresh token
// when it is used.
type Provider struct {
	URL string
	CA  string // in PEM

	t testing.TB

	mu         sync.Mutex
	key        *ecdsa.PrivateKey
	accounts   map[string]Claims // by subject
	grants     map[string]grant  // by code, access token or refresh token
	issued     []string
	requests   map[string]int
	intercepts map[string]Intercept
}

type grant struct{ subject, nonce string }

// An Intercept answers a request in place of the Provider. It may call normal.
type Intercept func(w http.ResponseWriter, request *http.Request, normal http.Handler)

// StartProvider starts a Provider that has no accounts.
func StartProvider(t testing.TB) *Provider {
	t.Helper()
	p := &Provider{
		t: t, accounts: map[string]Claims{}, grants: map[string]grant{}, requests: map[string]int{}, intercepts: map[string]Intercept{},
	}
	p.RotateKey()
	server := httptest.NewUnstartedServer(http.HandlerFunc(p.serve))
	server.Config.ErrorLog = log.New(io.Discard, "", 0) // tests make handshakes fail
	p.URL = "https://" + server.Listener.Addr().String()
	server.StartTLS()
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	p.CA = string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	return p
}

// ForPeople returns an issuer that admits each Person.
func (p *Provider) ForPeople(name string) *corev1.ConfigMap { return PeopleIssuer(name, p.URL, p.CA) }

// PeopleIssuer returns an issuer that admits the addresses at corp.example, with their groups.
func PeopleIssuer(name, url, ca string) *corev1.ConfigMap {
	return ConfigMap(name, "issuer", map[string]string{
		"url": url, "ca": ca, "client_id": ClientID, "require": `claims.email.endsWith("@corp.example")`, "groups": "claims.groups",
	})
}

// ForJobs returns an issuer that admits each JobToken, under the name of its subject.
func (p *Provider) ForJobs(name string) *corev1.ConfigMap {
	return ConfigMap(name, "issuer", map[string]string{
		"url": p.URL, "ca": p.CA, "audience": JobAudience, "require": "true", "user": "claims.sub", "groups": "claims.groups",
	})
}

// JobToken returns a new token that ForJobs admits.
func (p *Provider) JobToken(subject string) string {
	return p.Mint(Claims{"sub": subject, "aud": JobAudience})
}

// Mint signs a token. Unless the claims say otherwise, it is from this provider, is unlike any other, and lasts an hour.
func (p *Provider) Mint(claims Claims) string {
	now := time.Now()
	payload, err := json.Marshal(Claims{"iss": p.URL, "jti": rand.Text(), "iat": now.Unix(), "exp": now.Add(time.Hour).Unix()}.With(claims))
	p.check(err)
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: p.signingKey()}, nil)
	p.check(err)
	signed, err := signer.Sign(payload)
	p.check(err)
	token, err := signed.CompactSerialize()
	p.check(err)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.issued = append(p.issued, token)
	return token
}

// check does not stop the test, because it also runs in the server's goroutines.
func (p *Provider) check(err error) {
	if err != nil {
		p.t.Errorf("the provider failed: %v", err)
	}
}

// RotateKey replaces the signing key.
func (p *Provider) RotateKey() {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(p.t, err)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.key = key
}

func (p *Provider) signingKey() *ecdsa.PrivateKey {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.key
}

// SetAccount creates or replaces the account whose subject is the claim sub. Its claims go into ID tokens and userinfo, also in place of
// those that the provider sets, such as nonce.
func (p *Provider) SetAccount(claims Claims) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.accounts[claims["sub"].(string)] = claims
}

// RefreshToken sets an account, and returns a refresh token for it.
func (p *Provider) RefreshToken(account Claims) string {
	p.SetAccount(account)
	return p.issue("refresh", grant{subject: account["sub"].(string)})
}

// Disable makes the provider refuse the refreshes of an account.
func (p *Provider) Disable(account Claims) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.accounts, account["sub"].(string))
}

// Authorize does what a browser does at the provider's page: it signs in to an account, which it sets. It returns the URL that the
// browser is sent back to.
func (p *Provider) Authorize(page string, account Claims) string {
	p.t.Helper()
	parsed, err := url.Parse(page)
	if err != nil || !strings.HasPrefix(page, p.URL+"/authorize?") {
		p.t.Fatalf("%q is not the provider's page", page)
	}
	p.SetAccount(account)
	asked := parsed.Query()
	code := p.issue("code", grant{subject: account["sub"].(string), nonce: asked.Get("nonce")})
	return asked.Get("redirect_uri") + "?" + url.Values{"code": {code}, "state": {asked.Get("state")}}.Encode()
}

// Intercept sets who answers the requests for a path. nil restores the normal answers.
func (p *Provider) Intercept(path string, intercept Intercept) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.intercepts[path] = intercept
}

// Requests counts the requests so far for the given paths, or for all if none is given.
func (p *Provider) Requests(paths ...string) (count int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for path, n := range p.requests {
		if paths == nil || slices.Contains(paths, path) {
			count += n
		}
	}
	return count
}

// Issued returns every code and token so far.
func (p *Provider) Issued() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.issued)
}

func (p *Provider) issue(kind string, g grant) string {
	secret := kind + "-" + rand.Text()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.grants[secret], p.issued = g, append(p.issued, secret)
	return secret
}

// redeem uses up a code or a token. account is nil if that is unknown, or its account is disabled.
func (p *Provider) redeem(secret string) (g grant, account Claims) {
	p.mu.Lock()
	defer p.mu.Unlock()
	g = p.grants[secret]
	delete(p.grants, secret)
	return g, p.accounts[g.subject]
}

func (p *Provider) serve(w http.ResponseWriter, request *http.Request) {
	// The request's context notices a closed connection only once the body has been read.
	_ = request.ParseForm() // a bad form has no valid grant
	p.mu.Lock()
	p.requests[request.URL.Path]++
	intercept := p.intercepts[request.URL.Path]
	p.mu.Unlock()
	if intercept != nil {
		intercept(w, request, http.HandlerFunc(p.answer))
	} else {
		p.answer(w, request)
	}
}

func (p *Provider) answer(w http.ResponseWriter, request *http.Request) {
	switch request.URL.Path {
	case DiscoveryPath:
		WriteJSON(w, http.StatusOK, Claims{
			"issuer": p.URL, "authorization_endpoint": p.URL + "/authorize", "token_endpoint": p.URL + TokenPath,
			"jwks_uri": p.URL + KeysPath, "userinfo_endpoint": p.URL + UserinfoPath,
		})
	case KeysPath:
		WriteJSON(w, http.StatusOK, jose.JSONWebKeySet{Keys: []jose.JSONWebKey{{Key: p.signingKey().Public(), Use: "sig"}}})
	case TokenPath:
		g, account := p.redeem(request.FormValue("code") + request.FormValue("refresh_token"))
		if account == nil {
			WriteJSON(w, http.StatusBadRequest, Claims{"error": "invalid_grant"})
			return
		}
		WriteJSON(w, http.StatusOK, Claims{
			"token_type": "Bearer", "access_token": p.issue("access", g), "refresh_token": p.issue("refresh", g),
			"id_token": p.Mint(Claims{"aud": ClientID, "nonce": g.nonce}.With(account)),
		})
	case UserinfoPath:
		if _, account := p.redeem(strings.TrimPrefix(request.Header.Get("Authorization"), "Bearer ")); account != nil {
			WriteJSON(w, http.StatusOK, account)
		} else {
			w.WriteHeader(http.StatusUnauthorized)
		}
	default:
		http.NotFound(w, request)
	}
}

// WriteJSON answers a request.
func WriteJSON[T any](w http.ResponseWriter, status int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // the client may have gone
}
