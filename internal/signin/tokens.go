package signin

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"

	"github.com/postern-dev/postern/internal/policy/issuer"
)

// This file holds the requests to a provider's token and userinfo endpoints.

// maxClaimsSize bounds the claims that are stored for one sign-in.
const maxClaimsSize = 32 << 10

// A client is the gateway as the OAuth client of one issuer.
type client struct {
	*provider
	oauth     oauth2.Config
	discovery *discovery
}

func (s *Service) clientOf(ctx context.Context, i *issuer.Issuer) (*client, error) {
	p := s.providers.of(i)
	state, err := p.loaded(ctx)
	if err != nil {
		return nil, err
	}
	secret, err := clientSecret(s.conf.ClientSecrets, i)
	if err != nil {
		return nil, err
	}
	// The library would otherwise try both styles, and so send a refresh token twice.
	style, methods := oauth2.AuthStyleInParams, state.discovery.AuthMethods
	if secret != "" && (methods == nil || slices.Contains(methods, "client_secret_basic")) {
		style = oauth2.AuthStyleInHeader
	}
	return &client{provider: p, discovery: state.discovery, oauth: oauth2.Config{
		ClientID: i.ClientID, ClientSecret: secret, RedirectURL: i.RedirectURL(), Scopes: i.Scopes,
		Endpoint: oauth2.Endpoint{AuthURL: state.discovery.AuthURL, TokenURL: state.discovery.TokenURL, AuthStyle: style},
	}}, nil
}

// clientSecret returns the secret of an issuer, or "" if it has none. The files beside it must name the issuer's url and ca, so that an
// edit of the ConfigMap cannot send it elsewhere.
func clientSecret(folder string, i *issuer.Issuer) (string, error) {
	if folder == "" {
		return "", nil
	}
	var failure error
	read := func(suffix string) string {
		content, err := os.ReadFile(filepath.Join(folder, filepath.Base(i.Name)+suffix))
		if !errors.Is(err, fs.ErrNotExist) {
			failure = cmp.Or(failure, err)
		}
		return strings.TrimSpace(strings.TrimPrefix(string(content), "\ufeff"))
	}
	secret, namedURL, caText := read(".client_secret"), read(".url"), read(".ca")
	ca, err := issuer.CanonicalCA(caText)
	switch {
	case failure != nil:
		return "", fmt.Errorf("cannot read the client secret of %s: %w", i.Name, failure)
	case secret == "":
		return "", nil
	case namedURL != i.URL:
		return "", fmt.Errorf("the client secret of %[1]s is not used, because %[1]s.url beside it is not the issuer's url", i.Name)
	case err != nil || ca != i.CA:
		return "", fmt.Errorf("the client secret of %[1]s is not used, because %[1]s.ca beside it is not the issuer's ca", i.Name)
	}
	return secret, nil
}

func (c *client) context(ctx context.Context) context.Context {
	return oidc.ClientContext(ctx, c.client)
}

// errRefused marks an answer with which the provider ends a sign-in.
var errRefused = errors.New("the provider refused")

// explain turns an error of the token endpoint into one that contains no token.
func (c *client) explain(err error, sent string) error {
	secrets := []string{sent}
	if secret := c.oauth.ClientSecret; secret != "" {
		basicAuth := url.QueryEscape(c.oauth.ClientID) + ":" + url.QueryEscape(secret)
		secrets = append(secrets, base64.StdEncoding.EncodeToString([]byte(basicAuth)), secret)
	}
	answer, answered := errors.AsType[*oauth2.RetrieveError](err)
	if !answered {
		return fmt.Errorf("the request to the provider failed: %.300s", withoutSecrets(explainTimeout(err), secrets...))
	}
	status := answer.Response.StatusCode
	if answer.ErrorCode == "" {
		return fmt.Errorf("the provider answered with status %d", status)
	}
	detail := withoutSecrets(errors.New(strings.TrimSuffix(answer.ErrorCode+": "+answer.ErrorDescription, ": ")), secrets...)
	// invalid_client is a mistake in the gateway's configuration, and says nothing about the user.
	if status == http.StatusBadRequest && answer.ErrorCode != "invalid_client" {
		return fmt.Errorf("%w: %.300s", errRefused, detail)
	}
	return fmt.Errorf("the provider answered with status %d: %.300s", status, detail)
}

// idToken returns nil if an answer has none.
func (c *client) idToken(ctx context.Context, token *oauth2.Token) (*oidc.IDToken, error) {
	text, _ := token.Extra("id_token").(string)
	if text == "" {
		return nil, nil
	}
	return c.verify(ctx, text)
}

var errOtherSubject = errors.New("the provider answered for another subject")

// userinfo returns no claims if the provider has no such endpoint.
func (c *client) userinfo(ctx context.Context, token *oauth2.Token, subject string) (claims issuer.Claims, err error) {
	if c.discovery.UserInfoURL == "" {
		return nil, nil
	}
	info, err := c.discovery.NewProvider(c.context(ctx)).UserInfo(c.context(ctx), oauth2.StaticTokenSource(token))
	if err == nil {
		err = info.Claims(&claims)
	}
	if err != nil {
		return nil, fmt.Errorf("the provider's userinfo failed: %.300s", withoutSecrets(explainTimeout(err), token.AccessToken))
	}
	if info.Subject != subject {
		return nil, errOtherSubject
	}
	return claims, nil
}

// combineClaims gives those of an ID token precedence over those of userinfo. Some providers give the groups only in one of them.
func combineClaims(signed, info issuer.Claims) (json.RawMessage, error) {
	claims := issuer.Claims{}
	maps.Copy(claims, info)
	maps.Copy(claims, signed)
	// email_verified counts only for the address that it came with.
	delete(claims, "email_verified")
	for _, source := range []issuer.Claims{info, signed} {
		if verified := source["email_verified"]; verified != nil && bytes.Equal(source["email"], claims["email"]) {
			claims["email_verified"] = verified
		}
	}
	return encodeClaims(claims)
}

// encodeClaims leaves out those that only tie a token to its request.
func encodeClaims(claims issuer.Claims) (json.RawMessage, error) {
	for _, name := range []string{"nonce", "at_hash", "c_hash", "s_hash", "_claim_sources"} {
		delete(claims, name)
	}
	encoded, err := json.Marshal(claims)
	if len(encoded) > maxClaimsSize {
		return nil, fmt.Errorf("the claims are larger than %d bytes (have the provider send fewer groups)", maxClaimsSize)
	}
	return encoded, err
}
