package signin

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"

	"github.com/postern-dev/postern/internal/kube/records"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/issuer"
)

// flowLifetime is how long a person has to sign in at the provider.
const flowLifetime = 10 * time.Minute

// A Flow is one authorization code flow. It belongs to one SSH connection, and may be finished once.
type Flow struct {
	State string
	// URL is the provider's page to send the browser to.
	URL string
	// Port is the one that the provider must send the browser back to.
	Port uint16

	issuer, binding, nonce, verifier string
	began                            time.Time
}

// Begin starts a flow with the issuer of that name.
func (s *Service) Begin(ctx context.Context, who Holder, issuerName string) (*Flow, error) {
	i := s.Table().Issuer(issuerName)
	if i == nil || i.Invalid || i.ForJobs() {
		return nil, fmt.Errorf("there is no valid issuer for people that is called %.80q", issuerName)
	}
	c, err := s.clientOf(ctx, i)
	if err != nil {
		return nil, s.refuse(who, access.SignIn{Issuer: i.Name}, err)
	}
	f := &Flow{State: rand.Text(), Port: i.RedirectPort, issuer: i.Name, binding: i.Binding(), nonce: rand.Text(),
		verifier: oauth2.GenerateVerifier(),
		began:    time.Now()}
	options := []oauth2.AuthCodeOption{oidc.Nonce(f.nonce), oauth2.S256ChallengeOption(f.verifier)}
	for name := range i.AuthParams {
		options = append(options, oauth2.SetAuthURLParam(name, i.AuthParams.Get(name)))
	}
	f.URL = c.oauth.AuthCodeURL(f.State, options...)
	return f, nil
}

// Finish completes a flow, given the query with which the provider sent the browser back. The flow is nil if the connection has none with
// the query's state.
func (s *Service) Finish(ctx context.Context, who Holder, f *Flow, query url.Values) (access.SignedIn, error) {
	if f == nil {
		return access.SignedIn{}, s.refuse(who, access.SignIn{},
			errors.New("the state belongs to no sign-in that was started on this SSH connection, or it has been used"))
	}
	p, err := s.redeem(ctx, who, f, query)
	if err != nil {
		return access.SignedIn{}, s.refuse(who, access.SignIn{Issuer: f.issuer, Subject: p.subject}, err)
	}
	signedIn, err := s.prepare(who, p)
	if err == nil {
		err = s.store(ctx, who, signedIn, p)
	}
	if err != nil {
		return access.SignedIn{}, s.refuse(who, *signedIn.SignIn, err)
	}
	if p.issuer.Refresh && p.refreshToken == "" {
		s.adviceLog.Do(func() {
			s.conf.Log.Info("the provider gave no refresh token, so the sign-in is not checked again, and ends after --sign-in-grace "+
				"(many providers need prompt=consent in auth_params)", "issuer", f.issuer)
		})
	}
	return signedIn, nil
}

// redeem exchanges the code of a callback for claims.
func (s *Service) redeem(ctx context.Context, who Holder, f *Flow, query url.Values) (proof, error) {
	p := proof{issuer: s.Table().Issuer(f.issuer)}
	switch {
	case p.issuer == nil || p.issuer.Invalid || p.issuer.Binding() != f.binding:
		return p, fmt.Errorf("the issuer %s was changed during the sign-in", f.issuer)
	case time.Since(f.began) > flowLifetime:
		return p, fmt.Errorf("the sign-in took more than %s", flowLifetime)
	case query.Has("iss") && query.Get("iss") != p.issuer.URL: // RFC 9207: the code must not go to another provider
		return p, fmt.Errorf("the answer is from the issuer %.200q, not from %s", query.Get("iss"), f.issuer)
	case query.Has("error"):
		return p, fmt.Errorf("%w: %.80s %.300s", errRefused, query.Get("error"), query.Get("error_description"))
	case query.Get("code") == "":
		return p, errors.New("the answer has no code")
	}
	c, err := s.clientOf(ctx, p.issuer)
	if err != nil {
		return p, err
	}
	token, err := s.exchange(ctx, who, c, query.Get("code"), f.verifier)
	if err != nil {
		return p, err
	}
	id, err := c.idToken(ctx, token)
	switch {
	case err != nil:
		return p, err
	case id == nil:
		return p, errors.New("the provider gave no ID token")
	case subtle.ConstantTimeCompare([]byte(id.Nonce), []byte(f.nonce)) != 1:
		return p, errors.New("the token's nonce is not that of this sign-in")
	}
	p.subject = id.Subject
	// A failure of userinfo refuses the sign-in, because a group's deny must not vanish.
	var signed issuer.Claims
	info, err := c.userinfo(ctx, token, id.Subject)
	if err := cmp.Or(err, id.Claims(&signed)); err != nil {
		return p, err
	}
	p.refreshToken, p.fromUserinfo = token.RefreshToken, slices.Sorted(maps.Keys(info))
	p.claims, err = combineClaims(signed, info)
	return p, err
}

// exchange sends a code to the provider. Any guest can make up a code, so each source may fail only a few times a minute. A source that
// keeps failing then cannot use up the rate that all share.
func (s *Service) exchange(ctx context.Context, who Holder, c *client, code, verifier string) (*oauth2.Token, error) {
	source, _ := who.Source.Prefix(min(who.Source.BitLen(), 64))
	failures := s.failures.Of(source)
	defer failures.Running.Add(-1)
	if running := failures.Running.Add(1); failures.Tokens() < float64(running) { // each that is running may yet fail
		return nil, errors.New("too many sign-ins from this address have failed (try again in a minute)")
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if c.exchanges.Wait(ctx) != nil {
		return nil, records.ErrBusy
	}
	token, err := c.oauth.Exchange(c.context(ctx), code, oauth2.VerifierOption(verifier))
	if err != nil {
		failures.Allow()
		return nil, c.explain(err, code)
	}
	return token, nil
}
