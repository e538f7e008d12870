package routing

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/postern-dev/postern/internal/gatewayapi/haproxy"
)

func (t *translator) readHTTPRoute(object *gatewayv1.HTTPRoute) *route {
	r := &route{Object: object, kind: httpRoute, parents: object.Spec.ParentRefs, hostnames: object.Spec.Hostnames}
	if t.concerns(r) {
		t.readRules(r, object.Spec.Rules)
		t.readParents(r)
	}
	return r
}

func (t *translator) readRules(r *route, rules []gatewayv1.HTTPRouteRule) {
	good := 0
	for i, rule := range rules {
		read, err := t.readRule(r, rule)
		r.matches = append(r.matches, read...)
		if err == nil {
			good++
		} else {
			r.partly = cmp.Or(r.partly, problemf(gatewayv1.RouteReasonUnsupportedValue, "rules[%d]: %v", i, err))
		}
	}
	if good == 0 {
		r.unsupported = r.partly
	}
	if slices.ContainsFunc(r.hostnames, func(name gatewayv1.Hostname) bool { return !validHostname(string(name)) }) {
		r.unsupported = problemf(gatewayv1.RouteReasonUnsupportedValue, "a hostname is not a DNS name")
	}
}

// readRule returns the matches even with an error. Their requests then fail, because the unsupported part may be what protects them.
func (t *translator) readRule(r *route, rule gatewayv1.HTTPRouteRule) (matches []*haproxy.Match, err error) {
	action := &haproxy.Action{}
	err = t.readAction(r, rule, action)
	specs := rule.Matches
	if len(specs) == 0 {
		specs = []gatewayv1.HTTPRouteMatch{{}}
	}
	for _, spec := range specs {
		if match, bad := readMatch(spec); bad != nil {
			err = cmp.Or(err, bad)
		} else {
			match.Action, matches = action, append(matches, match)
		}
	}
	if err != nil {
		*action = haproxy.Action{}
	}
	return matches, err
}

// validPath allows what RFC 3986 does.
func validPath(path string) bool {
	return !strings.ContainsFunc(path, func(c rune) bool { return c <= ' ' || c > '~' || strings.ContainsRune("\"#<>?[\\]^`{|}", c) })
}

var errRegex = errors.New("regular expressions are not supported")

func readMatch(spec gatewayv1.HTTPRouteMatch) (*haproxy.Match, error) {
	path := valueOr(spec.Path, gatewayv1.HTTPPathMatch{})
	m := &haproxy.Match{Path: valueOr(path.Value, "/"), Method: string(valueOr(spec.Method, ""))}
	switch kind := valueOr(path.Type, gatewayv1.PathMatchPathPrefix); {
	case kind != gatewayv1.PathMatchExact && kind != gatewayv1.PathMatchPathPrefix:
		return nil, errRegex
	case !strings.HasPrefix(m.Path, "/") || !validPath(m.Path):
		return nil, fmt.Errorf("%.80q is not a path", m.Path)
	case kind == gatewayv1.PathMatchExact:
		m.Exact = true
	default:
		m.Path = strings.TrimSuffix(m.Path, "/")
	}
	for _, header := range spec.Headers {
		if valueOr(header.Type, gatewayv1.HeaderMatchExact) != gatewayv1.HeaderMatchExact {
			return nil, errRegex
		}
		m.Headers = addFirst(m.Headers, strings.ToLower(string(header.Name)), header.Value)
	}
	for _, parameter := range spec.QueryParams {
		if valueOr(parameter.Type, gatewayv1.QueryParamMatchExact) != gatewayv1.QueryParamMatchExact {
			return nil, errRegex
		}
		m.Query = addFirst(m.Query, string(parameter.Name), parameter.Value)
	}
	return m, nil
}

// addFirst ignores a repeated name, as the API requires.
func addFirst(pairs []haproxy.Pair, name, value string) []haproxy.Pair {
	if slices.ContainsFunc(pairs, func(pair haproxy.Pair) bool { return pair.Name == name }) {
		return pairs
	}
	return append(pairs, haproxy.Pair{Name: name, Value: value})
}

func (t *translator) readAction(r *route, rule gatewayv1.HTTPRouteRule, a *haproxy.Action) (err error) {
	if rule.Retry != nil || rule.SessionPersistence != nil {
		err = errors.New("retry and sessionPersistence are not supported")
	}
	for _, filter := range rule.Filters {
		err = cmp.Or(err, readFilter(filter, a))
	}
	timeouts := valueOr(rule.Timeouts, gatewayv1.HTTPRouteTimeouts{})
	for _, text := range []*gatewayv1.Duration{timeouts.Request, timeouts.BackendRequest} {
		if text != nil {
			timeout, bad := readTimeout(string(*text))
			a.Timeout, err = min(cmp.Or(a.Timeout, timeout), timeout), cmp.Or(err, bad)
		}
	}
	err = cmp.Or(err, checkEditSize(a, haproxy.Edits{}))
	for _, ref := range rule.BackendRefs {
		target := t.target(r, ref.BackendRef, a.Timeout)
		for _, filter := range ref.Filters {
			err = cmp.Or(err, readEdits(filter, &target.Edits))
		}
		err = cmp.Or(err, checkEditSize(a, target.Edits))
		a.Targets = append(a.Targets, target)
	}
	return err
}

// checkEditSize rejects edits that may not fit in HAProxy's buffer. The rule's filters and one backend's apply to the same message.
func checkEditSize(a *haproxy.Action, ofBackend haproxy.Edits) error {
	request := haproxy.EditBytes(a.Request) + haproxy.EditBytes(ofBackend.Request) + len(a.Hostname)
	if a.NewPath != nil {
		request += len(a.NewPath.Path)
	}
	response := haproxy.EditBytes(a.Response) + haproxy.EditBytes(ofBackend.Response)
	if size := max(request, response); size > haproxy.MaxEditBytes {
		return fmt.Errorf("the filters add %d bytes to one message, and the limit is %d", size, haproxy.MaxEditBytes)
	}
	return nil
}

func readFilter(filter gatewayv1.HTTPRouteFilter, a *haproxy.Action) error {
	var hostname *gatewayv1.PreciseHostname
	var path *gatewayv1.HTTPPathModifier
	switch redirect, rewrite := filter.RequestRedirect, filter.URLRewrite; {
	case redirect != nil:
		hostname, path = redirect.Hostname, redirect.Path
		a.Redirect = &haproxy.Redirect{
			Status: valueOr(redirect.StatusCode, 302), Scheme: valueOr(redirect.Scheme, ""), Port: uint16(valueOr(redirect.Port, 0)),
		}
		if !slices.Contains([]string{"", "http", "https"}, a.Redirect.Scheme) ||
			!slices.Contains([]int{301, 302, 303, 307, 308}, a.Redirect.Status) {
			return errors.New("the redirect's scheme or statusCode is not supported")
		}
	case rewrite != nil:
		hostname, path = rewrite.Hostname, rewrite.Path
	default:
		return readEdits(filter, &a.Edits)
	}
	if a.Hostname = string(valueOr(hostname, "")); !validHostname(a.Hostname) {
		return fmt.Errorf("%.80q is not a DNS name", a.Hostname)
	}
	if path != nil {
		a.NewPath = &haproxy.NewPath{Path: valueOr(cmp.Or(path.ReplaceFullPath, path.ReplacePrefixMatch), ""), Whole: path.ReplaceFullPath != nil}
		if to := a.NewPath.Path; !validPath(to) || to != "" && to[0] != '/' {
			return fmt.Errorf("%.80q is not a path", to)
		}
	}
	return nil
}

func readEdits(filter gatewayv1.HTTPRouteFilter, into *haproxy.Edits) error {
	spec, edits := filter.RequestHeaderModifier, &into.Request
	if filter.ResponseHeaderModifier != nil {
		spec, edits = filter.ResponseHeaderModifier, &into.Response
	} else if spec == nil {
		return fmt.Errorf("the filter %s is not supported here", filter.Type)
	}
	add := func(verb haproxy.Verb, name, value string) {
		*edits = append(*edits, haproxy.Edit{Verb: verb, Pair: haproxy.Pair{Name: strings.ToLower(name), Value: value}})
	}
	for _, header := range spec.Set {
		add(haproxy.Set, string(header.Name), header.Value)
	}
	for _, header := range spec.Add {
		add(haproxy.Add, string(header.Name), header.Value)
	}
	for _, name := range spec.Remove {
		add(haproxy.Remove, name, "")
	}
	for _, edit := range *edits {
		// Changing the headers that frame a message would allow request smuggling.
		isFraming := edit.Name == "content-length" || edit.Name == "transfer-encoding"
		if isFraming || !httpguts.ValidHeaderFieldName(edit.Name) || !httpguts.ValidHeaderFieldValue(edit.Value) {
			return fmt.Errorf("the header %.80q cannot be changed like that", edit.Name)
		}
		if edit.Verb != haproxy.Remove && len(edit.Name) > haproxy.MaxHeaderName {
			return fmt.Errorf("the name of the header %.80q is longer than %d bytes", edit.Name, haproxy.MaxHeaderName)
		}
	}
	return nil
}
