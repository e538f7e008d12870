package cli

import (
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"strings"
	"time"

	"github.com/postern-dev/postern/internal/kube/manifest"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/condition"
	"github.com/postern-dev/postern/internal/policy/configmap"
)

// Assumptions are the time, the client and the facts for which access is evaluated.
type Assumptions struct {
	At      time.Time
	AtGiven bool       // false if At is the present
	From    netip.Addr // zero if it is unknown
	Facts   []string   // each is [NAME=]FILE
}

// applyFacts replaces the catalog's facts with those in the files.
func (a Assumptions) applyFacts(con Console, c *catalog.Catalog) error {
	for _, argument := range a.Facts {
		name, path, named := strings.Cut(argument, "=")
		if !named {
			path = argument
			name = strings.TrimPrefix(strings.TrimSuffix(filepath.Base(path), filepath.Ext(path)), configmap.FactsPrefix)
		}
		text, err := manifest.ReadText(path, con.In)
		if err == nil {
			err = applyFactsText(c, name, text)
		}
		if err != nil {
			return fmt.Errorf("--facts %s: %w", argument, err)
		}
	}
	return nil
}

func applyFactsText(c *catalog.Catalog, name, text string) error {
	file := manifest.Reader{LabelKey: c.Settings.LabelKey}.Parse(name, []byte(text))
	if file.Err == nil && file.ConfigMaps != nil {
		for _, doc := range file.ConfigMaps {
			item := catalog.Parser{Settings: c.Settings}.Parse(configmap.Facts, doc)
			if item.Fact == nil {
				return errors.New(item.Problems[0].String())
			}
			c.Suppose(doc.Name, item.Fact)
		}
		return nil
	}
	r := configmap.Report{ConfigMap: configmap.FactsPrefix + strings.ReplaceAll(name, "_", "-")}
	if access.FactName(r.ConfigMap) == "" {
		return fmt.Errorf("%q cannot name facts (write NAME=FILE, with the name in lower case)", name)
	}
	node := access.ParseFactsText(&r, text, c.Settings.Limits)
	if r.Errors() > 0 {
		return errors.New(r.Problems[0].Detail())
	}
	fact := condition.NewFact(node)
	fact.ValidUntil = time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)
	c.Suppose(r.ConfigMap, fact)
	return nil
}
