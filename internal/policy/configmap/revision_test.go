package configmap

import (
	"testing"
	"time"
)

const (
	ownsData  = `"f:data":{".":{},"f:allows":{}}`
	ownsLabel = `"f:labels":{".":{},"f:postern.dev/config":{}}`
	ownsClaim = `"f:annotations":{".":{},"f:postern.dev/edit":{}}`

	ownsMetadata = `"f:metadata":{` + ownsLabel + "," + ownsClaim + "}"
	ownsAll      = ownsData + "," + ownsMetadata
)

func wrote(manager string, second int64, fields string) Writer {
	return Writer{Manager: manager, Time: time.Unix(second, 0), Fields: []byte("{" + fields + "}")}
}

func version(text string, claim Claim, writers ...Writer) Document {
	return Document{
		Labels: map[string]string{DefaultLabelKey: string(Allows)}, Values: []Value{{Key: "allows", Text: text}}, Claim: claim, Writers: writers,
	}
}

func TestTheDigestNeverChanges(t *testing.T) {
	// printf '6 allows false 1 a' | sha256sum
	if got := EditBetween(Document{}, version("a", Claim{})); got != "none..669f02fadc361e51" {
		t.Errorf("got %s", got)
	}
}

func TestAClaimIsCreditedOnlyForItsOwnEdit(t *testing.T) {
	a, b, c := version("a", Claim{}), version("b", Claim{}), version("c", Claim{})
	creates, edits := Claim{"ann", "why", EditBetween(Document{}, a)}, Claim{"ann", "why", EditBetween(a, b)}
	inGit := Claim{"ann", "why", b.Digest()}
	postern, thenKubectl := wrote("postern", 1, ownsAll), []Writer{wrote("postern", 1, ownsMetadata), wrote("kubectl", 2, ownsData)}
	credited := func(managers string) Authorship { return Authorship{"ann", "why", managers} }
	withGroups := version("a", creates, postern)
	withGroups.Values = append(withGroups.Values, Value{Key: "groups", Text: "dev"})
	withGroups.Claim.Edit = EditBetween(Document{}, withGroups)

	for name, c := range map[string]struct {
		before     *Document
		now        Document
		want       Authorship
		wantAtBoot Authorship
	}{
		"created":    {nil, version("a", creates, postern), credited("postern"), credited("postern")},
		"edited":     {&a, version("b", edits, postern), credited("postern"), credited("postern")},
		"from Git":   {&a, version("b", inGit, wrote("flux", 1, ownsAll)), credited("flux"), credited("flux")},
		"in a file":  {&a, version("b", inGit), credited(""), credited("")},
		"file again": {new(version("b", inGit)), version("c", inGit), Authorship{}, Authorship{}},
		"edited with kubectl": {
			new(version("b", edits, postern)), version("c", edits, thenKubectl...), Authorship{Managers: "kubectl"}, Authorship{Managers: "kubectl"},
		},
		"edited back with kubectl": {
			new(version("a", edits)), version("b", edits, thenKubectl...), Authorship{Managers: "kubectl"}, Authorship{Managers: "kubectl"},
		},
		"after an edit that was missed": {&c, version("b", edits, postern), Authorship{Managers: "postern"}, credited("postern")},
		"restored from a backup": {
			nil, version("a", creates, wrote("velero", 1, ownsAll)), Authorship{Managers: "velero"}, Authorship{Managers: "velero"},
		},
		"labelled again": {
			nil, version("a", creates, wrote("postern", 1, ownsData+`,"f:metadata":{`+ownsClaim+"}"),
				wrote("kubectl", 2, `"f:metadata":{`+ownsLabel+"}")),
			Authorship{Managers: "kubectl"}, Authorship{Managers: "kubectl"},
		},
		"a key was removed": {&withGroups, version("a", withGroups.Claim, postern), Authorship{}, Authorship{Managers: "postern"}},
	} {
		var before Revision
		if c.before != nil {
			before = RevisionOf(*c.before, Allows)
		}
		now := RevisionOf(c.now, Allows)
		if got, atBoot := now.EditedFrom(before), now.LastEdited(); got != c.want || atBoot != c.wantAtBoot {
			t.Errorf("%s: got %+v, and at a start %+v", name, got, atBoot)
		}
	}
}
