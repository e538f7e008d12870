package controllers_test

import (
	"crypto/ed25519"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/postern-dev/postern/controllers"
	"github.com/postern-dev/postern/internal/enforce"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/reload"
)

// The model is today's ConfigMaps in plain form, judged by looking at all of them.
type model struct {
	keys   map[string]modelKeys
	allows map[string][]modelEntry
}

type modelKeys struct {
	user, group  string
	key, revoked int // revoked is -1 for none
}

type modelEntry struct {
	subject         string
	dial, deny      int // ports; 0 for none
	locked, invalid bool
}

func (m model) allow(user string, key, port int) bool {
	granting, restricting, known := []string{user}, []string{user}, false
	for _, k := range m.keys {
		if k.revoked == key {
			return false
		}
		if k.user == user {
			restricting = append(restricting, "group:"+k.group)
		}
		if k.user == user && k.key == key {
			granting, known = append(granting, "group:"+k.group), true
		}
	}
	granted := false
	for _, entries := range m.allows {
		for _, e := range entries {
			if slices.Contains(restricting, e.subject) && (e.locked || e.deny == port) {
				return false
			}
			granted = granted || slices.Contains(granting, e.subject) && e.dial == port && !e.invalid
		}
	}
	return known && granted
}

func (e modelEntry) String() string {
	fields := []string{fmt.Sprintf("locked: %t, dial: [10.0.0.1:%d]", e.locked, e.dial)}
	if e.deny > 0 {
		fields = append(fields, fmt.Sprintf("deny: [10.0.0.0/8:%d]", e.deny))
	}
	if e.invalid {
		fields = append(fields, "listen: [nonsense]")
	}
	return fmt.Sprintf("%q: {%s}\n", e.subject, strings.Join(fields, ", "))
}

func seededKey(seed int) ssh.PublicKey {
	key, _ := ssh.NewPublicKey(ed25519.NewKeyFromSeed(slices.Repeat([]byte{byte(seed)}, ed25519.SeedSize)).Public())
	return key
}

func TestDecisionsAndLiveStreamsEqualAModelAfterAnyEdits(t *testing.T) {
	for seed := range uint64(10) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { editAtRandom(t, rand.New(rand.NewPCG(seed, 0))) })
	}
}

func editAtRandom(t *testing.T, random *rand.Rand) {
	users, groups := []string{"alice", "bob", "no"}, []string{"dba", "ops", ""}
	subjects := append([]string{"group:dba", "group:ops"}, users...)
	keys := []ssh.PublicKey{seededKey(0), seededKey(1), seededKey(2)}

	store, clientset := reload.NewStore(reload.StoreConfig{}), fake.NewClientset()
	allow := controllers.NewAllowController(&controllers.AllowControllerConfig{Namespace: "ns", Clientset: clientset, Store: store})
	authorized := controllers.NewAuthorizedController(&controllers.AuthorizedControllerConfig{
		Namespace: "ns", Clientset: clientset, Store: store,
	})
	start(t, allow.Run, authorized.Run)
	state := (*enforce.Handle)(store).State()
	if err := state.WaitSynced(t.Context()); err != nil {
		t.Fatal(err)
	}

	m := model{map[string]modelKeys{}, map[string][]modelEntry{}}
	open, cuts := map[string]bool{}, 0
	for step := range 300 {
		cm := &corev1.ConfigMap{}
		cm.Name = fmt.Sprint("cm-", random.IntN(5))
		switch random.IntN(8) {
		case 0:
			delete(m.keys, cm.Name)
			authorized.Del(cm)
		case 1:
			delete(m.allows, cm.Name)
			allow.Add(cm) // emptied
		case 2, 3, 4:
			k := modelKeys{users[random.IntN(3)], groups[random.IntN(3)], random.IntN(3), -1}
			cm.Data = map[string]string{"user": k.user, "groups": k.group, "authorized_keys": string(ssh.MarshalAuthorizedKey(keys[k.key]))}
			if random.IntN(12) == 0 {
				k.revoked = random.IntN(3)
				cm.Data["revoked_keys"] = ssh.FingerprintSHA256(keys[k.revoked])
			}
			m.keys[cm.Name] = k
			authorized.Add(cm)
		default:
			m.allows[cm.Name], cm.Data = nil, map[string]string{}
			for _, i := range random.Perm(len(subjects))[:2] {
				e := modelEntry{subjects[i], 1 + random.IntN(2), max(0, random.IntN(10)-7), random.IntN(20) == 0, random.IntN(8) == 0}
				m.allows[cm.Name] = append(m.allows[cm.Name], e)
				cm.Data["allows"] += e.String()
			}
			allow.Add(cm)
		}

		for i := range len(users) * len(keys) * 2 {
			user, key, port := users[i%3], i/3%3, 1+i/9
			id, want := fmt.Sprint(user, " key ", key, " port ", port), m.allow(user, key, port)
			got, err := store.Decide(t.Context(), reload.Request{User: user, Key: keys[key], Dial: fmt.Sprint("10.0.0.1:", port)})
			if err != nil || got.Allowed != want {
				t.Fatalf("step %d: %s: got %+v, %v; the model says %t\n%+v", step, id, got, err, want, m)
			}
			if stillOpen, tracked := open[id]; tracked && stillOpen != want {
				t.Fatalf("step %d: %s: the stream's being open is %t; the model says %t", step, id, stillOpen, want)
			} else if !want {
				delete(open, id)
			} else if !tracked {
				login := access.Login{User: user, Fingerprint: ssh.FingerprintSHA256(keys[key])}
				state.Admit(access.Request{Login: login, Action: access.Dial, Target: address.Address{Host: "10.0.0.1", Port: uint16(port)}},
					func(enforce.Cut) { open[id] = false; cuts++ })
				open[id] = true
			}
		}
	}
	if cuts < 20 {
		t.Errorf("only %d cuts: the edits exercise too little", cuts)
	}
}
