package signin

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/issuer"
	"github.com/postern-dev/postern/internal/policy/record"
)

// MaxTokenSize bounds a job's token.
const MaxTokenSize = 16 << 10

const (
	// A mark outlasts its token by this much, because the replicas' clocks differ.
	markMargin = time.Minute
	// A sign-in is not written again within this time, however often its token is presented.
	minRenewal = 10 * time.Second
)

var errOtherKey = errors.New("the token was already used by another key")

// LogIn signs a key in with a job's token.
func (s *Service) LogIn(ctx context.Context, who Holder, token string) (access.SignedIn, error) {
	candidates, err := issuersOf(s.Table(), token)
	if err != nil {
		return access.SignedIn{}, s.refuse(who, access.SignIn{}, err)
	}
	// Several issuers may share a provider, each with its own require. The first that accepts the token signs it in.
	var attempt access.SignIn
	var firstErr error
	for _, i := range candidates {
		id, signedIn, err := s.prepareJob(ctx, who, i, token)
		if err == nil {
			if err := s.storeJob(ctx, who, id, signedIn); err != nil {
				return access.SignedIn{}, s.refuse(who, *signedIn.SignIn, err)
			}
			return signedIn, nil
		}
		if firstErr == nil {
			attempt, firstErr = *signedIn.SignIn, err
		}
	}
	return access.SignedIn{}, s.refuse(who, attempt, firstErr)
}

// issuersOf returns the issuers that a token claims to be for. It verifies nothing.
func issuersOf(table *access.Table, token string) (found []*issuer.Issuer, err error) {
	if token == "" {
		return nil, errors.New("standard input has no token")
	}
	if len(token) > MaxTokenSize {
		return nil, fmt.Errorf("the token is larger than %d bytes", MaxTokenSize)
	}
	var claims jwt.Claims
	parsed, err := jwt.ParseSigned(token, signatureAlgorithms)
	if err != nil || parsed.UnsafeClaimsWithoutVerification(&claims) != nil { // the library's errors may quote the token
		return nil, errors.New("the token is not a JWT that is signed with RSA, ECDSA or EdDSA")
	}
	known, hint := false, ""
	for _, i := range table.Issuers() {
		switch {
		case i.Invalid:
			hint = fmt.Sprintf(" (the issuer %s is invalid; postern status says why)", i.Name)
		case i.URL != claims.Issuer && strings.TrimSuffix(i.URL, "/") == strings.TrimSuffix(claims.Issuer, "/"):
			hint = fmt.Sprintf(" (the url of %s differs by a trailing slash, and must equal it exactly)", i.Name)
		case i.URL != claims.Issuer:
		case !i.ForJobs() && claims.Audience.Contains(i.ClientID):
			return nil, fmt.Errorf("the token is for the client_id of %s, and so is a person's, not a job's", i.Name)
		case i.ForJobs() && claims.Audience.Contains(i.Audience):
			found = append(found, i)
		default:
			known = known || i.ForJobs()
		}
	}
	switch {
	case found != nil:
		return found, nil
	case known:
		return nil, fmt.Errorf("the token is for the audience %.200q, which no issuer has", strings.Join(claims.Audience, " "))
	}
	return nil, fmt.Errorf("the token is from %.200q, which is not the url of a valid issuer for jobs%s", claims.Issuer, hint)
}

// prepareJob always returns a SignIn, with what is known of it.
func (s *Service) prepareJob(ctx context.Context, who Holder, i *issuer.Issuer, token string) (*oidc.IDToken, access.SignedIn, error) {
	unknown := access.SignedIn{SignIn: &access.SignIn{Issuer: i.Name}}
	p := s.providers.of(i)
	if _, err := p.loaded(ctx); err != nil {
		return nil, unknown, err
	}
	id, err := p.verify(ctx, token)
	if err != nil {
		return nil, unknown, err
	}
	var claims issuer.Claims
	if err := id.Claims(&claims); err != nil {
		return nil, unknown, err
	}
	encoded, err := encodeClaims(claims)
	if err != nil {
		return nil, unknown, err
	}
	signedIn, err := s.prepare(who, proof{issuer: i, subject: id.Subject, claims: encoded})
	return id, signedIn, err
}

func (s *Service) storeJob(ctx context.Context, who Holder, id *oidc.IDToken, signedIn access.SignedIn) error {
	if err := s.mark(ctx, id, record.Mark{Key: who.Fingerprint, User: signedIn.User, Issuer: signedIn.Issuer}); err != nil {
		return err
	}
	current, err := s.Table().SignInOf(who.Fingerprint, time.Now())
	if err == nil && current.Issuer == signedIn.Issuer && bytes.Equal(current.Claims, signedIn.Claims) &&
		time.Since(current.Since) < minRenewal {
		return nil
	}
	return s.store(ctx, who, signedIn, proof{})
}

// mark gives a token to the first key that presents it. A mark that this replica has seen costs no request.
func (s *Service) mark(ctx context.Context, id *oidc.IDToken, mark record.Mark) error {
	var payload json.RawMessage
	if err := id.Claims(&payload); err != nil {
		return err
	}
	name := record.MarkName(s.records.Gateway(), payload)
	check := func(current *record.Record) error {
		if current != nil && (current.Mark == nil || current.Mark.Key != mark.Key) {
			return errOtherKey
		}
		return nil
	}
	if held := s.records.Get(name); held != nil && held.Record != nil {
		return check(held.Record)
	}
	return s.write(ctx, name, record.Record{Deadline: id.Expiry.Add(markMargin), Mark: &mark}, check)
}
