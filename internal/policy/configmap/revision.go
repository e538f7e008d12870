package configmap

import (
	"hash/maphash"
	"slices"
	"strings"
	"time"
)

// A Revision is what is needed of one version of a ConfigMap to tell who wrote the next. The zero Revision stands for a ConfigMap that
// did not exist, or was not labelled.
type Revision struct {
	digest string
	claim  Claim
	fields []field
}

// A field is a data key, the label, or the Claim.
type field struct {
	hash    uint64 // of its name and its value
	isClaim bool
	manager string
	written time.Time
}

var fieldSeed = maphash.MakeSeed()

// RevisionOf returns the Revision of a document that is read as a kind.
func RevisionOf(doc Document, kind Kind) Revision {
	dataOwners := map[string]Writer{}
	var labelOwner, claimOwner Writer
	// Those who apply the same value share a field.
	keepLater := func(owner, w Writer) Writer {
		if w.Time.Before(owner.Time) {
			return owner
		}
		return w
	}
	for _, w := range doc.Writers {
		owned := w.Owned()
		for _, key := range owned.Data {
			dataOwners[key] = keepLater(dataOwners[key], w)
		}
		if slices.ContainsFunc(owned.Labels, func(key string) bool { return doc.Labels[key] == string(kind) }) {
			labelOwner = keepLater(labelOwner, w)
		}
		if slices.Contains(owned.Annotations, EditAnnotation) {
			claimOwner = keepLater(claimOwner, w)
		}
	}

	r := Revision{digest: doc.Digest(), claim: doc.Claim}
	r.fields = append(r.fields, field{maphash.Comparable(fieldSeed, kind), false, labelOwner.Manager, labelOwner.Time})
	for _, v := range doc.Values {
		r.fields = append(r.fields, field{maphash.Comparable(fieldSeed, v), false, dataOwners[v.Key].Manager, dataOwners[v.Key].Time})
	}
	if doc.Claim.Edit != "" {
		r.fields = append(r.fields, field{maphash.Comparable(fieldSeed, doc.Claim), true, claimOwner.Manager, claimOwner.Time})
	}
	return r
}

// Authorship is who made an edit. Any of it may be unknown, and so empty.
type Authorship struct {
	// Author and Reason are those of a Claim that was made for the edit.
	Author, Reason string
	// Managers are the programs that wrote it, separated by commas. Kubernetes records none for an edit that only removes keys.
	Managers string
}

// EditedFrom returns who turned the Revision before into r.
func (r Revision) EditedFrom(before Revision) Authorship {
	if before.fields == nil {
		return r.authorship(r.lastWritten(), noContent)
	}
	unchanged := make(map[uint64]bool, len(before.fields))
	for _, f := range before.fields {
		unchanged[f.hash] = true
	}
	return r.authorship(slices.DeleteFunc(slices.Clone(r.fields), func(f field) bool { return unchanged[f.hash] }), before.digest)
}

// LastEdited is EditedFrom for a ConfigMap whose earlier versions were not seen.
func (r Revision) LastEdited() Authorship { return r.authorship(r.lastWritten(), "") }

func (r Revision) lastWritten() []field {
	var latest time.Time
	for _, f := range r.fields {
		if f.written.After(latest) {
			latest = f.written
		}
	}
	return slices.DeleteFunc(slices.Clone(r.fields), func(f field) bool { return f.written.Before(latest) })
}

// authorship credits the Claim only if it was written together with all of the edited fields, and describes exactly that edit.
// digestBefore is "" if it is not known.
func (r Revision) authorship(edited []field, digestBefore string) Authorship {
	var managers []string
	for _, f := range edited {
		if f.manager != "" && !slices.Contains(managers, f.manager) {
			managers = append(managers, f.manager)
		}
	}
	slices.Sort(managers)
	a := Authorship{Managers: strings.Join(managers, ", ")}

	holds := len(managers) <= 1 && slices.ContainsFunc(edited, func(f field) bool { return f.isClaim })
	if before, after, direct := strings.Cut(r.claim.Edit, editSeparator); direct {
		// Under another manager it is a copy of what a command once wrote, such as a backup.
		byCommand := a.Managers == FieldManager || a.Managers == ""
		holds = holds && byCommand && after == r.digest && (before == digestBefore || digestBefore == "")
	} else {
		holds = holds && r.claim.Edit == r.digest
	}
	if holds {
		a.Author, a.Reason = r.claim.Author, r.claim.Reason
	}
	return a
}
