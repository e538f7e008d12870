package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/postern-dev/postern/internal/cli/cluster"
	"github.com/postern-dev/postern/internal/cli/edit"
	"github.com/postern-dev/postern/internal/dataplane/identity"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/configmap"
)

type publicKey struct {
	Type        string `json:"type"`
	Fingerprint string `json:"fingerprint"`
	Key         string `json:"key"`
}

// appendKeys adds the keys that are new. It skips lines that are not keys, because they come from a Lease and may hold anything.
func appendKeys(keys []publicKey, lines []string) []publicKey {
	for _, line := range lines {
		if parsed, _, _, _, err := ssh.ParseAuthorizedKey([]byte(line)); err == nil {
			if key := (publicKey{parsed.Type(), ssh.FingerprintSHA256(parsed), identity.PublicLine(parsed)}); !slices.Contains(keys, key) {
				keys = append(keys, key)
			}
		}
	}
	return keys
}

// publicIdentity has the keys of all replicas, which differ during a rotation.
type publicIdentity struct {
	Pins       []string          `json:"pins"`
	KnownHosts []string          `json:"knownHosts"`
	HostKeys   []publicKey       `json:"hostKeys"`
	ClientKeys []publicKey       `json:"clientKeys"`
	ConfigMap  *corev1.ConfigMap `json:"configMap"`
}

// add takes the keys of one replica. Its first host key is the one to pin.
func (id *publicIdentity) add(hostLines, clientLines []string) {
	if own := appendKeys(nil, hostLines); own != nil && !slices.Contains(id.HostKeys, own[0]) {
		id.Pins = append(id.Pins, own[0].Fingerprint)
	}
	id.HostKeys, id.ClientKeys = appendKeys(id.HostKeys, hostLines), appendKeys(id.ClientKeys, clientLines)
}

func (id *publicIdentity) clientLines() (lines []string) {
	for _, key := range id.ClientKeys {
		lines = append(lines, key.Key)
	}
	return lines
}

func identityOf(gateway *cluster.Installation, replicas []cluster.Replica) (id publicIdentity, err error) {
	// The Lease of a dead replica may hold keys that have since been replaced, perhaps because they leaked.
	anyWorking := slices.ContainsFunc(replicas, cluster.Replica.Working)
	for _, r := range replicas {
		if r.Working() || !anyWorking {
			id.add(r.HostKeys, r.ClientKeys)
		}
	}
	if len(replicas) == 0 {
		err = gateway.NoReplica()
	} else if id.Pins == nil {
		err = errors.New("no replica has its keys yet: see its log")
	}
	return id, err
}

// Identity prints a gateway's public keys.
type Identity struct {
	Cluster Cluster
	// Files are private keys to read instead of asking the Cluster.
	Files []string
	// Address is for known_hosts, and User for the ConfigMap.
	Address, User string
	// Pin, KnownHosts and Manifest each print only that part.
	Pin, KnownHosts, Manifest bool
	Output                    Format
}

// Run prints the keys. It looks Address up if it is empty.
func (o *Identity) Run(ctx context.Context, con Console) (err error) {
	if err := access.CheckName(o.User); err != nil {
		return fmt.Errorf("--user: %w", err)
	}
	var id publicIdentity
	if o.Files != nil {
		err = o.fromFiles(&id)
	} else {
		id, err = o.fromCluster(ctx)
	}
	if err != nil {
		return err
	}
	if o.Address == "" && o.KnownHosts {
		return errors.New("the gateway's public address is not known (give --address HOST:PORT)")
	}
	for _, key := range id.HostKeys {
		id.KnownHosts = append(id.KnownHosts, knownhosts.Normalize(cmp.Or(o.Address, "GATEWAY:2222"))+" "+key.Key)
	}
	id.ConfigMap = manifestOf(&corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: edit.KeysName(o.User), Labels: map[string]string{o.Cluster.LabelKey: string(configmap.Authorized)}},
		Data:       map[string]string{access.UserKey: o.User, access.AuthorizedKeysKey: strings.Join(id.clientLines(), "\n") + "\n"},
	})
	return o.print(con, id)
}

func (o *Identity) fromFiles(id *publicIdentity) error {
	for _, path := range o.Files {
		if _, err := os.Stat(path); err != nil { // only postern run may create a missing key
			return err
		}
	}
	keys, err := identity.FromFiles(o.Files)
	id.add(identity.PublicLines(keys.HostKeys), identity.PublicLines(keys.ClientKeys))
	return err
}

func (o *Identity) fromCluster(ctx context.Context) (publicIdentity, error) {
	gateway, err := o.Cluster.Connect()
	if err != nil {
		return publicIdentity{}, err
	}
	replicas, err := gateway.Replicas(ctx)
	if err != nil {
		return publicIdentity{}, err
	}
	if o.Address == "" {
		o.Address = gateway.Address(ctx, replicas)
	}
	return identityOf(gateway, replicas)
}

func (o *Identity) print(con Console, id publicIdentity) error {
	out, all := con.Out, !o.Pin && !o.KnownHosts && !o.Manifest
	if all && o.Output != "" {
		return printData(out, o.Output, id)
	}
	section := func(wanted bool, heading string, lines []string) {
		if all {
			say(out, "# %s", heading)
			lines = append(lines, "")
		}
		for _, line := range lines {
			if all || wanted {
				say(out, "%s", line)
			}
		}
	}
	section(o.Pin, "The pin, for host_key= in a peer's rules", id.Pins)
	section(o.KnownHosts, "For known_hosts", id.KnownHosts)
	if all {
		say(out, "# For a peer that this gateway logs in to")
	} else if !o.Manifest {
		return nil
	}
	return printData(out, o.Output, id.ConfigMap)
}
