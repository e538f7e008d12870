package issuer

import (
	"cmp"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/internal/policy/condition"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/yamltree"
)

// The data keys of an issuer ConfigMap.
const (
	URLKey          = "url"
	ClientIDKey     = "client_id"
	AudienceKey     = "audience"
	RequireKey      = "require"
	UserKey         = "user"
	GroupsKey       = "groups"
	SessionKey      = "session"
	ScopesKey       = "scopes"
	AuthParamsKey   = "auth_params"
	RedirectPortKey = "redirect_port"
	TrustEmailKey   = "trust_email"
	RefreshKey      = "refresh"
	CAKey           = "ca"
)

// The defaults.
const (
	DefaultUser         = "claims.email.lowerAscii()"
	defaultScopes       = "openid email profile offline_access"
	DefaultRedirectPort = 8400
	personSession       = 12 * time.Hour
	jobSession          = time.Hour
)

var (
	keysForPeople = []string{ScopesKey, AuthParamsKey, RedirectPortKey, RefreshKey}
	dataKeys      = append([]string{URLKey, ClientIDKey, AudienceKey, RequireKey, UserKey, GroupsKey, SessionKey, TrustEmailKey, CAKey},
		keysForPeople...)
	// The gateway sets these itself, and the safety of the flow depends on them.
	reservedParams = []string{
		"client_id", "redirect_uri", "response_type", "response_mode", "scope", "state", "nonce", "code_challenge", "code_challenge_method",
		"request", "request_uri", "client_secret",
	}
)

// Parse reads an issuer ConfigMap. An error in it makes the issuer Invalid, and its sign-ins then admit nobody.
func Parse(doc configmap.Document) (*Issuer, []configmap.Problem) {
	p := parser{Report: configmap.Report{ConfigMap: doc.Name}, doc: doc}
	for _, stray := range doc.Check(&p.Report, dataKeys...) {
		if strings.Contains(strings.ToLower(stray.Key), "secret") {
			p.Warnf(configmap.Place{Key: stray.Key}, "a client secret belongs in a Secret (see --client-secrets)")
		}
	}
	i := &Issuer{Name: doc.Name, URL: p.url(), CA: p.ca(), ClientID: p.word(ClientIDKey), Audience: p.word(AudienceKey)}
	i.TrustEmail = p.boolean(TrustEmailKey, false)
	i.UserText = cmp.Or(p.text(UserKey), DefaultUser)
	i.user = p.expression(UserKey, i.UserText, condition.Text)
	i.RequireText = p.text(RequireKey)
	i.require = p.expression(RequireKey, i.RequireText, condition.Boolean)
	i.groups = p.expression(GroupsKey, p.text(GroupsKey), condition.List)
	if p.text(RequireKey) == "" {
		p.fail(RequireKey, `is missing (say who may sign in, like claims.email.endsWith("@corp.example"), or write true for anyone)`)
	}
	switch {
	case (i.ClientID == "") == (i.Audience == ""):
		p.fail("", "needs either client_id, for people, or audience, for jobs (write two ConfigMaps for both)")
	case i.ForJobs():
		p.parseForJobs(i)
	default:
		i.Session, i.Scopes, i.AuthParams = p.session(personSession), p.scopes(), p.authParams()
		i.RedirectPort, i.Refresh = p.redirectPort(), p.boolean(RefreshKey, true)
	}
	if p.Errors() > 0 {
		return &Issuer{Name: doc.Name, Invalid: true}, p.Problems
	}
	return i, p.Problems
}

type parser struct {
	configmap.Report
	doc configmap.Document
}

func (p *parser) fail(key, format string, args ...any) {
	p.Errorf(configmap.Place{Key: key}, format, args...)
}
func (p *parser) text(key string) string { return strings.TrimSpace(p.doc.Text(key)) }

func (p *parser) word(key string) string {
	word := configmap.Word(p.doc.Text(key))
	if strings.ContainsFunc(word, func(r rune) bool { return unicode.IsSpace(r) || !unicode.IsPrint(r) }) {
		p.fail(key, "%.80q must be one word", word)
	}
	return word
}

func (p *parser) parseForJobs(i *Issuer) {
	i.Session = p.session(jobSession)
	if p.text(UserKey) == "" {
		p.fail(UserKey, `is missing (an issuer for jobs must name them, like "ci-" + claims.repository_owner)`)
	}
	for _, key := range keysForPeople {
		if p.text(key) != "" {
			p.fail(key, "is only for an issuer with a client_id")
		}
	}
}

// url does not normalise the text, because a token's iss must equal it exactly.
func (p *parser) url() string {
	text := p.word(URLKey)
	switch parsed, err := url.Parse(text); {
	case text == "":
		p.fail(URLKey, "is missing (write the provider's issuer, like https://login.corp.example)")
	case err != nil || !strings.HasPrefix(text, "https://") || parsed.Host == "":
		p.fail(URLKey, "%.200q is not a URL that starts with https://", text)
	case parsed.User != nil || strings.ContainsAny(text, "?#"):
		p.fail(URLKey, "must have no user, query or fragment")
	case strings.Contains(text, "/.well-known/"):
		p.fail(URLKey, "must be the issuer, not its discovery document (remove /.well-known/ and what follows)")
	}
	return text
}

func (p *parser) ca() string {
	text, err := CanonicalCA(p.text(CAKey))
	if err != nil {
		p.fail(CAKey, "%v", err)
	}
	return text
}

// CanonicalCA returns certificates in PEM in one form, so that a change of line ends or comments is not a change of the CA.
func CanonicalCA(text string) (string, error) {
	var canonical, trimmed []byte
	for line := range strings.Lines(strings.TrimPrefix(text, "\ufeff")) {
		trimmed = append(append(trimmed, strings.TrimSpace(line)...), '\n')
	}
	count := 0
	for block, rest := pem.Decode(trimmed); block != nil; block, rest = pem.Decode(rest) {
		count++
		if _, err := x509.ParseCertificate(block.Bytes); err != nil || block.Type != "CERTIFICATE" {
			return "", fmt.Errorf("block %d is not a certificate", count)
		}
		canonical = append(canonical, pem.EncodeToMemory(&pem.Block{Type: block.Type, Bytes: block.Bytes})...)
	}
	if count != strings.Count(text, "-----BEGIN") || count == 0 && strings.TrimSpace(text) != "" {
		return "", errors.New("is not a list of certificates in PEM (put it under |, which keeps its lines)")
	}
	return string(canonical), nil
}

func (p *parser) expression(key, text string, want condition.ResultType) *condition.ClaimsExpression {
	if text == "" {
		return nil
	}
	expression, err := condition.CompileClaims(text, want)
	if err != nil {
		p.fail(key, "%v", err)
	}
	return expression
}

func (p *parser) boolean(key string, byDefault bool) bool {
	node := yamltree.Node{Kind: yamltree.Scalar, Text: p.word(key)}
	if node.Text == "" {
		return byDefault
	}
	value, ok := node.Bool()
	if !ok {
		p.fail(key, "expected true or false")
	}
	return value
}

func (p *parser) session(byDefault time.Duration) time.Duration {
	text := strings.ToLower(strings.ReplaceAll(configmap.Word(p.doc.Text(SessionKey)), " ", ""))
	if text == "" {
		return byDefault
	}
	session, err := time.ParseDuration(text)
	if err != nil || session <= 0 {
		p.fail(SessionKey, "%.80q is not a duration such as 12h or 30m (write days in hours)", text)
	}
	return session
}

func (p *parser) redirectPort() uint16 {
	port, err := address.Port(cmp.Or(p.word(RedirectPortKey), strconv.Itoa(DefaultRedirectPort)))
	if err != nil {
		p.fail(RedirectPortKey, "%v", err)
	}
	return port
}

func (p *parser) scopes() []string {
	scopes := configmap.Words(cmp.Or(p.text(ScopesKey), defaultScopes))
	if !slices.Contains(scopes, "openid") {
		p.fail(ScopesKey, "must include openid")
	}
	return scopes
}

// authParams reads NAME=VALUE pairs, separated by & or line ends. Values are escaped as in a URL, but may contain spaces.
func (p *parser) authParams() url.Values {
	params := url.Values{}
	for pair := range strings.FieldsFuncSeq(p.text(AuthParamsKey), func(r rune) bool { return r == '&' || r == '\n' || r == '\r' }) {
		pair = strings.TrimSpace(pair)
		name, escaped, found := strings.Cut(pair, "=")
		value, err := url.QueryUnescape(strings.TrimSpace(escaped))
		switch name = strings.TrimSpace(name); {
		case pair == "":
		case !found || name == "" || err != nil || strings.ContainsAny(name, " :") || strings.Contains(escaped, "="):
			p.fail(AuthParamsKey, "%.80q is not NAME=VALUE (separate several with & or line ends)", pair)
		case slices.Contains(reservedParams, strings.ToLower(name)):
			p.fail(AuthParamsKey, "%s is set by the gateway", name)
		default:
			params.Set(name, value)
		}
	}
	return params
}
