// Package rule parses the rules kind: the tunnels that the gateway runs. It does
// no I/O.
package rule

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/postern-dev/postern/internal/address"
	"github.com/postern-dev/postern/internal/config"
	"github.com/postern-dev/postern/internal/yamltree"
)

// TunnelKey is the data key of a rules ConfigMap.
const TunnelKey = "tunnel"

// A Rule listens in one place, and joins each connection to another.
type Rule struct {
	Bind  End // listens at every one of its addresses, over every route
	Proxy End // dials one of its addresses, over one route; empty with ServeSSH

	// ServeSSH makes the rule a further SSH listener of the gateway.
	ServeSSH bool
}

// An End is alternative addresses, and the alternative routes to them.
type End struct {
	Addresses []address.Address
}

func (e End) String() string {
	texts := make([]string, len(e.Addresses))
	for i, a := range e.Addresses {
		texts[i] = a.String()
	}
	return strings.Join(texts, "|")
}

func (r Rule) String() string {
	if r.ServeSSH {
		return r.Bind.String() + " -> SSH"
	}
	return r.Bind.String() + " -> " + r.Proxy.String()
}

// Options are the gateway's settings that bear on what a rule may say.
type Options struct {
	SocketDir string
}

// A Fragment is one item of a rules ConfigMap.
type Fragment struct {
	JSON json.RawMessage
	Rule Rule
}

// Parse returns the valid items of a ConfigMap. With no options, an item need
// only be a mapping, and is not read as a rule.
func Parse(doc config.Document, options *Options) ([]Fragment, []config.Problem) {
	p := parser{Report: config.Report{ConfigMap: doc.Name}, options: options}
	doc.Check(&p.Report, TunnelKey)
	documents, err := yamltree.Parse(doc.Text(TunnelKey))
	switch {
	case err != nil:
		p.Errorf(config.Place{Key: TunnelKey, Line: err.Line}, "%s", err.Cause)
	case len(documents) > 1:
		p.fail(documents[1], "", errors.New("a second YAML document (remove the --- above it)"))
	case len(documents) == 1 && documents[0].Fault != "":
		p.fail(documents[0], "", errors.New(documents[0].Fault))
	case len(documents) == 1 && doc.Fault == "":
		for i, item := range documents[0].Elements() {
			p.parseItem(fmt.Sprintf("[%d]", i), item)
		}
	}
	return p.fragments, p.Problems
}

type parser struct {
	config.Report
	options   *Options
	fragments []Fragment
}

func (p *parser) fail(node *yamltree.Node, path string, err error) {
	p.Errorf(config.Place{Key: TunnelKey, Line: node.Line, Path: path}, "%v", err)
}

func (p *parser) parseItem(path string, item *yamltree.Node) {
	errorsBefore := p.Errors()
	var rule Rule
	if line, fault := item.FirstFault(); fault != "" {
		p.Errorf(config.Place{Key: TunnelKey, Line: line, Path: path}, "%s", fault)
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
			p.Errorf(config.Place{Key: TunnelKey, Line: field.Line, Path: path + "." + field.Key}, "unknown field (%s)", config.Suggest(field.Key, known))
			return Rule{}
		}
	}
	bind, proxy := item.Get("bind"), item.Get("proxy")
	if elements := proxy.Elements(); len(elements) == 1 && elements[0].Text == "-" {
		return Rule{Bind: p.parseEnd(path+".bind", bind, parseSSHListener), ServeSSH: true}
	}
	return Rule{Bind: p.parseEnd(path+".bind", bind, address.ParseListen), Proxy: p.parseEnd(path+".proxy", proxy, parseTarget)}
}

func (p *parser) parseEnd(path string, node *yamltree.Node, parseAddress func(string) (address.Address, error)) End {
	var end End
	elements := node.Elements()
	if len(elements) == 0 {
		p.fail(node, path, errors.New(`is missing (write it like ["postgres:5432"])`))
		return end
	}
	if len(elements) > 1 {
		p.fail(elements[1], path+"[1]", errors.New("hops are not supported"))
	}
	p.eachAlternative(path+"[0]", elements[0], func(text string) error {
		a, err := parseAddress(text)
		if err == nil {
			err = a.CheckUnder(p.options.SocketDir)
		}
		end.Addresses = append(end.Addresses, a)
		return err
	})
	return end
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
	a, err := address.Parse(text)
	if err == nil && a.Host == "" && a.Path == "" {
		err = fmt.Errorf("%q has no host to dial", text)
	}
	return a, err
}

func parseSSHListener(text string) (address.Address, error) {
	rest, ok := address.CutScheme(text, "ssh://")
	if !ok {
		return address.Address{}, fmt.Errorf(`%q is not ssh://ADDRESS, which is all that goes with proxy: ["-"]`, text)
	}
	return address.ParseListen(rest)
}
