package configmap

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"strings"
	"time"
)

// The annotations of a Claim.
const (
	AuthorAnnotation = "postern.dev/author"
	ReasonAnnotation = "postern.dev/reason"
	EditAnnotation   = "postern.dev/edit"
)

// FieldManager is the name under which the commands write.
const FieldManager = "postern"

// A Claim is what the writer of a ConfigMap says about one edit of it. Annotations outlast the edit, so Edit ties it to the content.
type Claim struct {
	Author, Reason string
	// Edit is BEFORE..AFTER, each a Document's Digest. A manifest that somebody else applies has only AFTER.
	Edit string
}

// ClaimIn returns the Claim in a ConfigMap's annotations.
func ClaimIn(annotations map[string]string) Claim {
	return Claim{Author: annotations[AuthorAnnotation], Reason: annotations[ReasonAnnotation], Edit: annotations[EditAnnotation]}
}

// Annotate replaces the Claim in annotations, and returns them. The zero Claim only removes the old one.
func (c Claim) Annotate(annotations map[string]string) map[string]string {
	for key, value := range map[string]string{AuthorAnnotation: c.Author, ReasonAnnotation: c.Reason, EditAnnotation: c.Edit} {
		switch {
		case value == "":
			delete(annotations, key)
		case annotations == nil:
			annotations = map[string]string{key: value}
		default:
			annotations[key] = value
		}
	}
	return annotations
}

const editSeparator = ".."

// EditBetween returns the Edit of a Claim for a write that replaces one document with another.
func EditBetween(before, after Document) string {
	return before.Digest() + editSeparator + after.Digest()
}

// noContent is the Digest of a ConfigMap that is empty or does not exist.
const noContent = "none"

// Digest identifies a document's data. Annotations store it, so it must not change between releases.
func (d Document) Digest() string {
	if d.Empty() {
		return noContent
	}
	h := sha256.New()
	for _, v := range d.Values {
		_, _ = fmt.Fprintf(h, "%d %s %t %d %s", len(v.Key), v.Key, v.Binary, len(v.Text), v.Text)
	}
	return hex.EncodeToString(h.Sum(nil)[:8])
}

// A Writer is an entry of an object's managedFields.
type Writer struct {
	Manager string
	Time    time.Time // of its last write, in whole seconds
	Fields  []byte    // in the format FieldsV1
}

// OwnedKeys are the keys that a Writer was the last to set.
type OwnedKeys struct{ Data, Labels, Annotations []string }

// Owned reads the Writer's Fields. It returns no keys if they cannot be read.
func (w Writer) Owned() OwnedKeys {
	type set map[string]struct{}
	var fields struct {
		Data       set `json:"f:data"`
		BinaryData set `json:"f:binaryData"`
		Metadata   struct {
			Labels      set `json:"f:labels"`
			Annotations set `json:"f:annotations"`
		} `json:"f:metadata"`
	}
	if json.Unmarshal(w.Fields, &fields) != nil {
		return OwnedKeys{}
	}
	keysIn := func(sets ...set) (keys []string) {
		for _, s := range sets {
			for field := range s {
				if key, isKey := strings.CutPrefix(field, "f:"); isKey {
					keys = append(keys, key)
				}
			}
		}
		return keys
	}
	return OwnedKeys{keysIn(fields.Data, fields.BinaryData), keysIn(fields.Metadata.Labels), keysIn(fields.Metadata.Annotations)}
}
