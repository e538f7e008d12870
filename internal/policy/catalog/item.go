package catalog

import (
	"cmp"
	"fmt"
	"time"

	"github.com/postern-dev/postern/discovery"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/condition"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/imports"
	"github.com/postern-dev/postern/internal/policy/issuer"
	"github.com/postern-dev/postern/internal/policy/peer"
	"github.com/postern-dev/postern/internal/policy/rule"
)

// An Item is one ConfigMap, parsed. Only the fields of its kind are set.
type Item struct {
	Name     string
	Kind     configmap.Kind
	Problems []configmap.Problem
	// Gone marks a ConfigMap that was removed, or that must not be read as this kind.
	Gone bool
	// Document is set only by a gateway's feed, for the audit log. Of a ConfigMap that is Gone, it is nil or empty.
	Document *configmap.Document

	Authorized *access.Authorized
	Entries    []*access.Entry
	Fact       *condition.Fact
	Issuer     *issuer.Issuer
	Fragments  []rule.Fragment
	Rules      []rule.Rule // those of the Fragments
	Import     *discovery.Import
	FromPeer   *imports.FromPeer // in place of Import
	Peer       *peer.Peer
}

// PutInto replaces what the table holds of the item's ConfigMap.
func (item *Item) PutInto(table *access.Table, touched access.Touched) {
	switch item.Kind {
	case configmap.Authorized:
		table.SetAuthorized(item.Name, item.Authorized, touched)
	case configmap.Peer:
		table.SetAuthorized(access.PeerPrefix+item.Name, item.Peer.Authorized(), touched)
	case configmap.Allows:
		table.SetAllows(item.Name, item.Entries, touched)
	case configmap.Facts:
		table.SetFacts(item.Name, item.Fact, touched)
	case configmap.Issuer:
		table.SetIssuer(item.Name, item.Issuer, touched)
	}
}

// A Parser reads ConfigMaps of every kind, for the gateway and the commands alike.
type Parser struct {
	configmap.Settings
	// RawRules passes on the items of a rules ConfigMap without reading them as rules.
	RawRules bool
}

// Parse reads a ConfigMap as one of a kind.
func (p Parser) Parse(kind configmap.Kind, doc configmap.Document) Item {
	doc.Limits = p.Limits
	return parseSafely(kind, doc, p.parse)
}

// parseSafely turns a panic into an invalid ConfigMap. Otherwise one text would
// crash every replica, at every start.
func parseSafely(kind configmap.Kind, doc configmap.Document, parse func(*Item, configmap.Document)) (item Item) {
	defer func() {
		cause := recover()
		if cause == nil {
			return
		}
		item = Item{Name: doc.Name, Kind: kind, Problems: []configmap.Problem{{
			ConfigMap: doc.Name,
			Cause:     fmt.Sprintf("the parser failed, which is a bug in postern; it grants nothing, and locks whom it may restrict: %.200v", cause),
		}}}
		switch kind {
		case configmap.Allows:
			item.Entries = access.LockedByText(doc)
		case configmap.Authorized:
			item.Authorized = access.RestrictedByText(doc)
		}
	}()
	item = Item{Name: doc.Name, Kind: kind}
	parse(&item, doc)
	return item
}

func (p Parser) parse(item *Item, doc configmap.Document) {
	if doc.IsFacts() && item.Kind != configmap.Facts {
		item.Gone, item.Problems = true, []configmap.Problem{configmap.ReservedName(doc.Name)}
		return
	}
	switch item.Kind {
	case configmap.Authorized:
		item.Authorized, item.Problems = access.ParseAuthorized(doc)
	case configmap.Allows:
		item.Entries, item.Problems = access.ParseAllows(doc, access.AllowsOptions{
			SocketDir: p.SocketDir, Scope: p.Services, ParseSelector: parseSelector,
		})
	case configmap.Facts:
		item.Fact, item.Problems = access.ParseFacts(doc, cmp.Or(p.FactsLifetime, access.DefaultFactsLifetime), time.Now())
	case configmap.Issuer:
		item.Issuer, item.Problems = issuer.Parse(doc)
	case configmap.Rules:
		item.Fragments, item.Problems = rule.Parse(doc, p.ruleOptions())
		for _, fragment := range item.Fragments {
			item.Rules = append(item.Rules, fragment.Rule)
		}
	case configmap.Service:
		options := imports.Options{Namespace: p.Namespace, Namespaces: p.ImportNamespaces}
		if imports.NamesPeer(doc) {
			item.FromPeer, item.Problems = imports.ParseFromPeer(doc, options)
		} else {
			item.Import, item.Problems = imports.Parse(doc, options)
		}
	case configmap.Peer:
		item.Peer, item.Problems = peer.Parse(doc, p.ruleOptions())
	default:
		item.Problems = []configmap.Problem{configmap.UnknownKind(doc.Name, p.LabelKey, doc.Labels[p.LabelKey])}
	}
}

func (p Parser) ruleOptions() *rule.Options {
	if p.RawRules {
		return nil
	}
	return &rule.Options{SocketDir: p.SocketDir, IdentityFiles: p.IdentityFiles, HubPins: p.HubPins, AcceptAnyHostKey: p.AcceptAnyHostKey}
}
