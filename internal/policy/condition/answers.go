package condition

import (
	"net/netip"
	"strings"
	"sync"
)

// A variableSet has a bit for each variable that differs between requests.
type variableSet uint16

const (
	readsUser variableSet = 1 << iota
	readsGroups
	readsKey
	readsSource
	readsHost
	readsPort
	readsService
	readsNamespace
	readsAction
	readsFacts
)

var variablesByName = map[string]variableSet{
	"user": readsUser, "groups": readsGroups, "key.fingerprint": readsKey, "source.ip": readsSource,
	"target.host": readsHost, "target.port": readsPort, "target.service": readsService, "target.namespace": readsNamespace,
	"action": readsAction, "facts": readsFacts,
}

// A question is the part of an Input that a condition reads. Equal questions have one answer.
type question struct {
	user, groups, fingerprint, host, action string
	service, namespace                      string
	source                                  netip.Addr
	port                                    uint16
	facts                                   uint64 // their version
	second                                  int64
}

func (in *Input) question(read variableSet) question {
	q := question{
		user: ifRead(read&readsUser, in.User), fingerprint: ifRead(read&readsKey, in.Fingerprint), source: ifRead(read&readsSource, in.Source),
		host: ifRead(read&readsHost, in.Host), port: ifRead(read&readsPort, in.Port), action: ifRead(read&readsAction, in.Action),
		service: ifRead(read&readsService, in.Service), namespace: ifRead(read&readsNamespace, in.Namespace),
		groups: strings.Join(ifRead(read&readsGroups, in.Groups), ","), second: in.Now.Unix(),
	}
	if read&readsFacts != 0 {
		q.facts = in.Facts.version
	}
	return q
}

func ifRead[T any](read variableSet, value T) (zero T) {
	if read == 0 {
		return zero
	}
	return value
}

// answers caches the results of the current second. With it, many streams of one user cost one
// evaluation, and so does a client that keeps retrying.
type answers struct {
	mu         sync.Mutex
	second     int64
	byQuestion map[question]*answer
}

type answer struct {
	once sync.Once
	err  error
}

func (a *answers) get(q question, evaluate func() error) error {
	const maxCached = 1024
	a.mu.Lock()
	found := a.byQuestion[q]
	if found == nil {
		if a.byQuestion == nil || q.second != a.second || len(a.byQuestion) == maxCached {
			a.second, a.byQuestion = q.second, map[question]*answer{}
		}
		found = &answer{}
		a.byQuestion[q] = found
	}
	a.mu.Unlock()
	found.once.Do(func() { found.err = evaluate() })
	return found.err
}
