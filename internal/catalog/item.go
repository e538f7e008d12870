package catalog

import (
	"cmp"
	"fmt"
	"time"

	"github.com/postern-dev/postern/discovery"
	"github.com/postern-dev/postern/internal/access"
	"github.com/postern-dev/postern/internal/condition"
	"github.com/postern-dev/postern/internal/config"
	"github.com/postern-dev/postern/internal/imports"
	"github.com/postern-dev/postern/internal/rule"
)

// An Item is one ConfigMap, parsed. Only the fields of its kind are set.
type Item struct {
	Name     string
	Kind     config.Kind
	Problems []config.Problem
	// Gone marks a ConfigMap that was removed, or that must not be read as this kind.
	Gone bool

	Authorized *access.Authorized
	Entries    []*access.Entry
	Fact       *condition.Fact
	Fragments  []rule.Fragment
	Rules      []rule.Rule // those of the Fragments
	Import     *discovery.Import
}

// PutInto replaces what the table holds of the item's ConfigMap.
func (item *Item) PutInto(table *access.Table, touched access.Touched) {
	switch item.Kind {
	case config.Authorized:
		table.SetAuthorized(item.Name, item.Authorized, touched)
	case config.Allows:
		table.SetAllows(item.Name, item.Entries, touched)
	case config.Facts:
		table.SetFacts(item.Name, item.Fact, touched)
	}
}

// A Parser reads ConfigMaps of every kind, for the gateway and the commands alike.
type Parser struct {
	config.Settings
	// RawRules passes on the items of a rules ConfigMap without reading them as rules.
	RawRules bool
}

// Parse reads a ConfigMap as one of a kind.
func (p Parser) Parse(kind config.Kind, doc config.Document) Item {
	doc.Limits = p.Limits
	return parseSafely(kind, doc, p.parse)
}

// parseSafely turns a panic into an invalid ConfigMap. Otherwise one text would
// crash every replica, at every start.
func parseSafely(kind config.Kind, doc config.Document, parse func(*Item, config.Document)) (item Item) {
	defer func() {
		cause := recover()
		if cause == nil {
			return
		}
		item = Item{Name: doc.Name, Kind: kind, Problems: []config.Problem{{
			ConfigMap: doc.Name,
			Cause:     fmt.Sprintf("the parser failed, which is a bug in postern; it grants nothing, and locks whom it may restrict: %.200v", cause),
		}}}
		switch kind {
		case config.Allows:
			item.Entries = access.LockedByText(doc)
		case config.Authorized:
			item.Authorized = access.RestrictedByText(doc)
		}
	}()
	item = Item{Name: doc.Name, Kind: kind}
	parse(&item, doc)
	return item
}

func (p Parser) parse(item *Item, doc config.Document) {
	if doc.IsFacts() && item.Kind != config.Facts {
		item.Gone, item.Problems = true, []config.Problem{config.ReservedName(doc.Name)}
		return
	}
	switch item.Kind {
	case config.Authorized:
		item.Authorized, item.Problems = access.ParseAuthorized(doc)
	case config.Allows:
		item.Entries, item.Problems = access.ParseAllows(doc, p.SocketDir)
	case config.Facts:
		item.Fact, item.Problems = access.ParseFacts(doc, cmp.Or(p.FactsLifetime, access.DefaultFactsLifetime), time.Now())
	case config.Rules:
		item.Fragments, item.Problems = rule.Parse(doc, p.ruleOptions())
		for _, fragment := range item.Fragments {
			item.Rules = append(item.Rules, fragment.Rule)
		}
	case config.Service:
		item.Import, item.Problems = imports.Parse(doc, imports.Options{Namespace: p.Namespace, Namespaces: p.ImportNamespaces})
	default:
		item.Problems = []config.Problem{config.UnknownKind(doc.Name, p.LabelKey, doc.Labels[p.LabelKey])}
	}
}

func (p Parser) ruleOptions() *rule.Options {
	if p.RawRules {
		return nil
	}
	return &rule.Options{SocketDir: p.SocketDir, IdentityFiles: p.IdentityFiles, HubPins: p.HubPins, AcceptAnyHostKey: p.AcceptAnyHostKey}
}
