package rule

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/spelling"
	"github.com/postern-dev/postern/internal/policy/yamltree"
)

// TunnelKey is the data key of a rules ConfigMap.
const TunnelKey = "tunnel"

// maxPaths limits the number of addresses times the number of routes at one end of a rule.
const maxPaths = 64

// Options are the gateway's settings that affect which rules are valid.
type Options struct {
	SocketDir string

	IdentityFiles    []string            // the files that a hop's identity_file may name
	HubPins          map[string][]string // for hops with no host_key, by target_hub
	AcceptAnyHostKey bool                // for hops with no pin at all
}

// A Fragment is one item of a rules ConfigMap.
type Fragment struct {
	JSON json.RawMessage
	Rule Rule
	Link string // the ID of the link that the ConfigMap belongs to, or ""
}

// Parse returns the valid items of a ConfigMap. If options is nil, items are not parsed as rules, and only need to be mappings.
func Parse(doc configmap.Document, options *Options) ([]Fragment, []configmap.Problem) {
	p := parser{Report: &configmap.Report{ConfigMap: doc.Name}, key: TunnelKey, options: options, maxHops: doc.Limits.OrDefaults().Hops}
	doc.Check(p.Report, TunnelKey)
	root, err := yamltree.ParseOne(doc.Text(TunnelKey), doc.Limits)
	switch {
	case err != nil:
		p.Errorf(configmap.Place{Key: TunnelKey, Line: err.Line}, "%s", err.Cause)
	case root.Error != "":
		p.fail(root, "", errors.New(root.Error))
	case doc.Fault == "":
		for i, item := range root.Elements() {
			p.parseItem(fmt.Sprintf("[%d]", i), item)
		}
	}
	for i := range p.fragments {
		p.fragments[i].Link = doc.Link()
	}
	return p.fragments, p.Problems
}

// ParseHops reads the value of a data key as the hops of a rule, and returns the alternative routes. It returns nil after an error.
func ParseHops(r *configmap.Report, doc configmap.Document, key string, options *Options) []Route {
	p, errorsBefore := parser{Report: r, key: key, options: options, maxHops: doc.Limits.OrDefaults().Hops}, r.Errors()
	root, err := yamltree.ParseOne(doc.Text(key), doc.Limits)
	if err != nil {
		r.Errorf(configmap.Place{Key: key, Line: err.Line}, "%s", err.Cause)
		return nil
	}
	var routes []Route
	switch line, cause := root.FirstError(); {
	case cause != "":
		r.Errorf(configmap.Place{Key: key, Line: line}, "%s", cause)
	case len(root.Elements()) == 0:
		r.Errorf(configmap.Place{Key: key}, `is missing (write it like ["ssh://USER@HOST:2222?host_key=SHA256:..."])`)
	case len(root.Elements()) > p.maxHops:
		p.fail(root, "", fmt.Errorf("has more than %d hops (see --max-hops)", p.maxHops))
	default:
		routes = p.parseRoutes("", root, 0, 1)
	}
	if r.Errors() > errorsBefore {
		return nil
	}
	return routes
}

type parser struct {
	*configmap.Report
	key       string // the data key that is being read
	options   *Options
	maxHops   int
	fragments []Fragment
}

func (p *parser) fail(node *yamltree.Node, path string, err error) {
	p.Errorf(configmap.Place{Key: p.key, Line: node.Line, Path: path}, "%v", err)
}

func (p *parser) parseItem(path string, item *yamltree.Node) {
	errorsBefore := p.Errors()
	var rule Rule
	if line, cause := item.FirstError(); cause != "" {
		p.Errorf(configmap.Place{Key: TunnelKey, Line: line, Path: path}, "%s", cause)
	} else if item.Kind != yamltree.Map {
		p.fail(item, path, fmt.Errorf("expected a mapping with bind and proxy, found %s", item.Kind))
	} else if p.options != nil {
		rule = p.parseRule(path, item)
	}
	if p.Errors() == errorsBefore {
		p.fragments = append(p.fragments, Fragment{JSON: item.JSON(), Rule: rule})
	}
}

func (p *parser) parseRule(path string, item *yamltree.Node) Rule {
	known := []string{"bind", "proxy"}
	for _, field := range item.Fields {
		if !slices.Contains(known, field.Key) {
			at := configmap.Place{Key: TunnelKey, Line: field.Line, Path: path + "." + field.Key}
			p.Errorf(at, "unknown field (%s)", spelling.Suggest(field.Key, known))
			return Rule{}
		}
	}
	var rule Rule
	bind, proxy := item.Get("bind"), item.Get("proxy")
	if elements := proxy.Elements(); len(elements) == 1 && elements[0].Text == "-" {
		rule = Rule{Bind: p.parseEnd(path+".bind", bind, parseSSHListener), ServeSSH: true}
	} else {
		rule = Rule{Bind: p.parseEnd(path+".bind", bind, address.ParseListen), Proxy: p.parseEnd(path+".proxy", proxy, parseTarget)}
	}
	if !endInSSH(rule.Bind.Routes) {
		p.fail(bind, path+".bind[1]", errors.New("only an ssh hop can listen"))
	}
	if !endInSSH(rule.Proxy.Routes) && slices.ContainsFunc(rule.Proxy.Addresses, func(a address.Address) bool { return a.Path != "" }) {
		p.fail(proxy, path+".proxy[1]", errors.New("only an ssh hop can reach a unix socket"))
	}
	return rule
}

// endInSSH reports whether no route ends in a proxy.
func endInSSH(routes []Route) bool {
	return !slices.ContainsFunc(routes, func(r Route) bool { return len(r) > 0 && r[len(r)-1].Scheme != SSH })
}

func (p *parser) parseEnd(path string, node *yamltree.Node, parseAddress func(string) (address.Address, error)) End {
	elements := node.Elements()
	if len(elements) == 0 {
		p.fail(node, path, errors.New(`is missing (write it like ["postgres:5432"])`))
		return End{}
	}
	if len(elements)-1 > p.maxHops {
		p.fail(node, path, fmt.Errorf("has more than %d hops (see --max-hops)", p.maxHops))
		return End{}
	}
	var end End
	p.eachAlternative(path+"[0]", elements[0], func(text string) error {
		if strings.Contains(text, "@") && !strings.HasPrefix(text, address.SocketScheme) { // never quoted: it may hold a password
			return errors.New("is a hop, but the address comes first and its hops after it")
		}
		a, err := parseAddress(text)
		if err == nil && len(elements) == 1 { // the peer checks a socket that is behind a hop
			err = a.CheckUnder(p.options.SocketDir)
		}
		if !slices.Contains(end.Addresses, a) {
			end.Addresses = append(end.Addresses, a)
		}
		return err
	})
	end.Routes = p.parseRoutes(path, node, 1, len(end.Addresses))
	if slices.ContainsFunc(end.Routes, hasBareWebSocket) {
		return End{}
	}
	return end
}

// parseRoutes reads the elements of a list from firstHop on. Each route leads to so many addresses.
func (p *parser) parseRoutes(path string, node *yamltree.Node, firstHop, addresses int) []Route {
	elements, routes := node.Elements(), []Route{nil}
	for i := len(elements) - 1; i >= firstHop && len(routes)*addresses <= maxPaths; i-- {
		var longer []Route
		p.eachAlternative(fmt.Sprintf("%s[%d]", path, i), elements[i], func(text string) error {
			hop, err := parseHop(text, p.options)
			if err != nil || len(longer) > maxPaths {
				return err
			}
			for _, route := range routes {
				route = append(slices.Clone(route), hop)
				if !slices.ContainsFunc(longer, func(other Route) bool { return other.PinnedID() == route.PinnedID() }) {
					longer = append(longer, route)
				}
			}
			return nil
		})
		routes = longer
	}
	if len(routes)*addresses > maxPaths {
		p.fail(node, path, fmt.Errorf("its alternatives make more than %d paths", maxPaths))
	} else if slices.ContainsFunc(routes, hasBareWebSocket) {
		p.fail(node, path, errors.New(`a ws or wss hop carries only SSH, so an ssh hop must come right before it `+
			`(write "ssh://USER@HOST?host_key=SHA256:...", "wss://HOST")`))
	}
	return routes
}

// hasBareWebSocket reports whether a route has a WebSocket that does not carry an SSH hop.
func hasBareWebSocket(route Route) bool {
	for i, hop := range route {
		if hop.IsWebSocket() && (i+1 == len(route) || route[i+1].Scheme != SSH) {
			return true
		}
	}
	return false
}

// eachAlternative reads an element, which may be "a|b" or a list.
func (p *parser) eachAlternative(path string, element *yamltree.Node, read func(string) error) {
	if len(element.Elements()) == 0 {
		p.fail(element, path, errors.New("is empty"))
	}
	for _, node := range element.Elements() {
		text, err := node.Word("an address, with no space after the colon")
		for alternative := range strings.SplitSeq(text, "|") {
			if err == nil {
				err = read(strings.TrimSpace(alternative))
			}
		}
		if err != nil {
			p.fail(node, path, err)
		}
	}
}

func parseTarget(text string) (address.Address, error) {
	if scheme, _, found := strings.Cut(strings.ToLower(text), "://"); found && defaultPorts[Scheme(scheme)] != "" {
		return address.Address{}, errors.New("is a hop, but the target comes first and its hops after it")
	}
	a, err := address.Parse(text)
	if err == nil && a.Host == "" && a.Path == "" {
		err = fmt.Errorf("%q has no host to dial", text)
	}
	return a, err
}
