package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/postern-dev/postern/internal/access"
	"github.com/postern-dev/postern/internal/amend"
	"github.com/postern-dev/postern/internal/config"
	"github.com/postern-dev/postern/internal/identity"
	"github.com/postern-dev/postern/internal/remote"
)

type publicKey struct {
	Type        string `json:"type"`
	Fingerprint string `json:"fingerprint"`
	Key         string `json:"key"`
}

// describeKeys skips what is no key: the lines come from a Lease.
func describeKeys(lines []string) (keys []publicKey) {
	for _, line := range lines {
		if key, _, _, _, err := ssh.ParseAuthorizedKey([]byte(line)); err == nil {
			keys = append(keys, publicKey{key.Type(), ssh.FingerprintSHA256(key), identity.PublicLine(key)})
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
	ConfigMap  configMapManifest `json:"configMap"`
}

func (id *publicIdentity) add(hostLines, clientLines []string) {
	for i, key := range describeKeys(hostLines) {
		if !slices.Contains(id.HostKeys, key) {
			if id.HostKeys = append(id.HostKeys, key); i == 0 {
				id.Pins = append(id.Pins, key.Fingerprint)
			}
		}
	}
	for _, key := range describeKeys(clientLines) {
		if !slices.Contains(id.ClientKeys, key) {
			id.ClientKeys = append(id.ClientKeys, key)
		}
	}
}

func (id *publicIdentity) clientLines() (lines []string) {
	for _, key := range id.ClientKeys {
		lines = append(lines, key.Key)
	}
	return lines
}

func identityOf(gateway *remote.Gateway, replicas []remote.Replica) (id publicIdentity, err error) {
	// The Lease of a dead replica may hold keys that were since replaced, perhaps for a leak.
	anyAlive := slices.ContainsFunc(replicas, func(r remote.Replica) bool { return r.Trouble == "" })
	for _, r := range replicas {
		if r.Trouble == "" || !anyAlive {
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

type identityFlags struct {
	clusterFlags
	files                     []string
	address, user             string
	pin, knownHosts, manifest bool
	output                    outputFormat
}

func newIdentityCommand() *cobra.Command {
	var f identityFlags
	cmd := &cobra.Command{
		Use:   "identity",
		Short: "Print the gateway's public keys",
		Long: `Print the gateway's public keys: as a pin for a peer's rules, as lines for known_hosts, and as a ConfigMap
that lets this gateway log in at a peer. They come from the replicas' reports, so it reads no Secret.`,
		Example: `  postern identity --known-hosts >> ~/.ssh/known_hosts
  postern identity --context west --configmap --user west | kubectl --context east apply -f -
  postern identity --identity ./host_key --pin`,
		Args: takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			id, err := f.gather(cmd)
			if err != nil {
				return err
			}
			return f.print(cmd, id)
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&f.pin, "pin", false, "print only the pin")
	flags.BoolVar(&f.knownHosts, "known-hosts", false, "print only the lines for known_hosts")
	flags.BoolVar(&f.manifest, "configmap", false, "print only the ConfigMap")
	flags.StringVar(&f.address, "address", "", "the `host:port` for known_hosts (default: the gateway's public address)")
	flags.StringVar(&f.user, "user", "peer", "the `name` under which this gateway logs in at the peer")
	flags.StringArrayVar(&f.files, "identity", nil, "read this private key `file` instead of asking a cluster; repeatable")
	f.register(cmd)
	f.output.register(cmd)
	cmd.MarkFlagsMutuallyExclusive("pin", "known-hosts", "configmap")
	return cmd
}

func (f *identityFlags) gather(cmd *cobra.Command) (id publicIdentity, err error) {
	if err := access.CheckName(f.user); err != nil {
		return id, fmt.Errorf("--user: %w", err)
	}
	if f.files != nil {
		err = f.fromFiles(&id)
	} else {
		id, err = f.fromCluster(cmd)
	}
	if err != nil {
		return id, err
	}
	if f.address == "" && f.knownHosts {
		return id, errors.New("the gateway's public address is not known (give --address HOST:PORT)")
	}
	for _, key := range id.HostKeys {
		id.KnownHosts = append(id.KnownHosts, knownhosts.Normalize(cmp.Or(f.address, "GATEWAY:2222"))+" "+key.Key)
	}
	id.ConfigMap = manifestOf(&corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: amend.KeysName(f.user), Labels: map[string]string{string(f.labelKey): string(config.Authorized)}},
		Data:       map[string]string{access.UserKey: f.user, access.AuthorizedKeysKey: strings.Join(id.clientLines(), "\n") + "\n"},
	})
	return id, nil
}

func (f *identityFlags) fromFiles(id *publicIdentity) error {
	for _, path := range f.files {
		if _, err := os.Stat(path); err != nil { // only run creates one
			return err
		}
	}
	keys, err := identity.FromFiles(f.files)
	id.add(identity.PublicLines(keys.HostKeys), identity.PublicLines(keys.ClientKeys))
	return err
}

func (f *identityFlags) fromCluster(cmd *cobra.Command) (publicIdentity, error) {
	gateway, err := f.connect()
	if err != nil {
		return publicIdentity{}, err
	}
	replicas, err := gateway.Replicas(cmd.Context())
	if err != nil {
		return publicIdentity{}, err
	}
	if f.address == "" {
		f.address = gateway.Address(cmd.Context(), replicas)
	}
	return identityOf(gateway, replicas)
}

func (f *identityFlags) print(cmd *cobra.Command, id publicIdentity) error {
	out, all := cmd.OutOrStdout(), !f.pin && !f.knownHosts && !f.manifest
	if all && f.output != "" {
		return printData(out, f.output, id)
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
	section(f.pin, "The pin, for host_key= in a peer's rules", id.Pins)
	section(f.knownHosts, "For known_hosts", id.KnownHosts)
	if all {
		say(out, "# For a peer that this gateway logs in to")
	} else if !f.manifest {
		return nil
	}
	return printData(out, f.output, id.ConfigMap)
}
