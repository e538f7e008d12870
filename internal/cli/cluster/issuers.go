package cluster

import (
	"slices"
	"time"

	"github.com/postern-dev/postern/internal/kube/report"
	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/issuer"
)

// An IssuerState says whether a replica has loaded an issuer's discovery document and keys.
type IssuerState string

// The states of an issuer.
const (
	IssuerLoaded  IssuerState = "Loaded"
	IssuerLoading IssuerState = "Loading"
	IssuerFailing IssuerState = "Failing"
	IssuerInvalid IssuerState = "Invalid"
	IssuerUnknown IssuerState = "Unknown"
)

// An IssuerStatus is the status of one issuer.
type IssuerStatus struct {
	Name string `json:"name"`
	// SignIns counts those that admit. It is nil if they could not be read.
	SignIns  *int              `json:"signIns,omitempty"`
	Replicas []IssuerAtReplica `json:"replicas"`
}

// An IssuerAtReplica is what one replica reports of an issuer.
type IssuerAtReplica struct {
	Pod   string      `json:"pod"`
	State IssuerState `json:"state"`
	Cause string      `json:"cause,omitempty"`
}

// Issuers returns the status of each issuer in the snapshot's catalog.
func (s *Snapshot) Issuers(c *catalog.Catalog, now time.Time) (all []IssuerStatus) {
	counts := map[string]int{}
	for _, signIn := range c.SignIns("", now) {
		if signIn.Admits {
			counts[signIn.Issuer]++
		}
	}
	for _, by := range c.Table.Issuers() {
		status := IssuerStatus{Name: by.Name, Replicas: []IssuerAtReplica{}}
		if c.SignInsErr() == nil {
			status.SignIns = new(counts[by.Name])
		}
		for _, r := range s.Replicas {
			state, cause := r.stateOf(by)
			status.Replicas = append(status.Replicas, IssuerAtReplica{r.Pod, state, cause})
		}
		all = append(all, status)
	}
	return all
}

func (r Replica) stateOf(by *issuer.Issuer) (state IssuerState, cause string) {
	switch i := slices.IndexFunc(r.Issuers, func(reported report.Issuer) bool { return reported.Name == by.Name }); {
	case by.Invalid:
		return IssuerInvalid, "its ConfigMap is not accepted"
	case !r.Working():
		return IssuerUnknown, "the replica does not report"
	case i < 0:
		return IssuerUnknown, "the replica's report does not list it"
	case r.Issuers[i].Loading:
		return IssuerLoading, ""
	case r.Issuers[i].Error != "":
		return IssuerFailing, r.Issuers[i].Error
	}
	return IssuerLoaded, ""
}
