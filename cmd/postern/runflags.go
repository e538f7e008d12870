package main

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/postern-dev/postern/internal/dataplane/fastlink"
	"github.com/postern-dev/postern/internal/dataplane/quota"
	"github.com/postern-dev/postern/internal/policy/imports"
)

const defaultSSHListen, defaultAdminListen = ":2222", ":8080"

type runFlags struct {
	clusterFlags
	formatFlags
	policyFlags
	serviceFlags
	recordFlags
	networkPolicies  bool
	policyNamespaces []string

	dir           string
	sshListen     string
	webListen     string
	adminListen   string
	publicAddress string
	nodeAddress   string
	limits        quota.Limits
	fastLinks     bool
	linkBuffer    byteSize
	balancers     []netip.Prefix
	webProxies    []netip.Prefix

	podName, podUID  string
	podIPs           []netip.Addr
	importNamespaces []string
	importPorts      portRange

	shutdownDelay, drainTimeout, maxStaleness time.Duration

	logFormat string
	verbose   bool
}

func newRunCommand() *cobra.Command {
	var f runFlags
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Run the gateway",
		Long: `Run the gateway on the ConfigMaps of one namespace, or of a folder.

Each flag can also be set in the environment: POSTERN_SSH_LISTEN for --ssh-listen,
and so on. Diagnostics go to standard error, the audit log to standard output.`,
		Example: `  postern run -n postern
  postern run --dir ./config --identity ./host_key`,
		Args: takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := f.complete(cmd.Flags()); err != nil {
				return err
			}
			return run(cmd.Context(), &f)
		},
	}
	flags := cmd.Flags()
	f.clusterFlags.register(cmd)
	f.formatFlags.register(flags)
	flags.StringVar(&f.dir, "dir", "", "read ConfigMaps from this `folder` instead of a cluster")
	flags.StringVar(&f.sshListen, "ssh-listen", defaultSSHListen, "`address` for SSH")
	flags.StringVar(&f.webListen, "web-listen", "", "`address` for the same SSH inside a WebSocket at /ssh, over plain HTTP (default: none)")
	flags.StringVar(&f.adminListen, "admin-listen", defaultAdminListen, "`address` for /healthz, /readyz and /metrics")
	flags.StringVar(&f.publicAddress, "public-address", "", "the `host:port` that people use, for the command that a plain ssh shows them")
	flags.StringVar(&f.nodeAddress, "node-address", "", "the `host` of this replica's node, which a plain ssh shows with a node port")
	flags.Var(&listFlag[netip.Prefix]{&f.balancers, parseRange}, "proxy-protocol-from",
		"`ranges` of load balancers, whose connections to the SSH port must start with a PROXY header")
	flags.Var(&listFlag[netip.Prefix]{&f.webProxies, parseRange}, "forwarded-for-from",
		"`ranges` of proxies in front of --web-listen, whose X-Forwarded-For is believed")
	flags.BoolVar(&f.fastLinks, "fast-links", true, "use the fast link with peers that are posterns too; false uses plain SSH")
	f.linkBuffer = fastlink.DefaultBudget
	flags.Var(&f.linkBuffer, "link-buffer",
		"bytes that a fast link, and each user, may buffer for slow readers; past it, the stream that has stalled the longest is reset")
	f.limits = quota.DefaultLimits
	flags.DurationVar(&f.limits.HandshakeTimeout, "handshake-timeout", f.limits.HandshakeTimeout, "how long a client has to log in")
	flags.Var((*count)(&f.limits.Unauthenticated), "max-unauthenticated",
		"connections that may be logging in at once; past it, the oldest of the busiest source is closed")
	flags.Var((*count)(&f.limits.Logins), "max-logins-per-user", "logins that a user may have open")
	flags.Var((*count)(&f.limits.Streams), "max-streams-per-user", "streams that a user may have open")
	flags.Var((*count)(&f.limits.Listeners), "max-listeners-per-user", "reverse listeners that a user may have open")
	flags.Var((*count)(&f.limits.Lookups), "max-lookups-per-user", "DNS lookups that a user may have running; further dials wait")
	flags.Var((*count)(&f.limits.RuleStreams), "max-streams-per-rule", "streams that a rule may have open")
	flags.DurationVar(&f.limits.ClientTimeout, "client-timeout", f.limits.ClientTimeout,
		"how long a client may leave keepalives unanswered, unless it is a link or holds a reverse listener")
	flags.Var((*byteSize)(&f.limits.Memory), "max-memory",
		"memory use past which the user who is using the most is disconnected (default: 3/4 of GOMEMLIMIT)")
	flags.StringVar(&f.podName, "pod-name", "", "this replica's `name` (default: the host name)")
	flags.StringVar(&f.podUID, "pod-uid", "", "this replica's pod's `UID`, so that its Lease goes with the pod")
	flags.Var(&listFlag[netip.Addr]{&f.podIPs, netip.ParseAddr}, "pod-ip",
		"this replica's `addresses`, so that an import is ready only where it is served")
	flags.Var(&listFlag[string]{&f.importNamespaces, parseNamespace}, "import-namespaces", "further `namespaces` that imports may be in, or *")
	f.importPorts = portRange(imports.DefaultPorts)
	flags.Var(&f.importPorts, "import-ports", "the `range` of its own ports that the gateway chooses from for imports from peers")
	flags.BoolVar(&f.networkPolicies, "network-policies", false, "keep NetworkPolicies that guard annotated Services and all imports")
	flags.Var(&listFlag[string]{&f.policyNamespaces, parseNamespace}, "network-policy-namespaces",
		"further `namespaces` to keep NetworkPolicies in, or *")
	f.policyFlags.register(flags)
	f.serviceFlags.register(flags)
	f.recordFlags.register(flags)
	flags.DurationVar(&f.shutdownDelay, "shutdown-delay", 0,
		"after SIGTERM, the SSH port, the web port and rules keep accepting until no stream has begun for this long")
	flags.DurationVar(&f.drainTimeout, "drain-timeout", 20*time.Second, "how long open streams may continue after --shutdown-delay")
	flags.DurationVar(&f.maxStaleness, "max-staleness", 0,
		"refuse new connections once the API server has been unreachable this long (default: never)")
	flags.StringVar(&f.logFormat, "log-format", "text", "text or json")
	flags.BoolVarP(&f.verbose, "verbose", "v", false, "also log connections that do not log in")
	return cmd
}

// complete reads the environment, and checks the flags against each other.
func (f *runFlags) complete(flags *pflag.FlagSet) error {
	if err := readEnvironment(flags); err != nil {
		return err
	}
	if f.limits.HandshakeTimeout <= 0 {
		return errors.New("--handshake-timeout must be more than 0")
	}
	if f.limits.ClientTimeout < 15*time.Second {
		return errors.New("--client-timeout must be at least 15s")
	}
	if f.webProxies != nil && f.webListen == "" {
		return errors.New("--forwarded-for-from needs --web-listen (for the SSH port, see --proxy-protocol-from)")
	}
	if f.linkBuffer < 1<<20 {
		return errors.New("--link-buffer must be at least 1Mi")
	}
	if f.limits.Memory != 0 && f.limits.Memory < 32<<20 {
		return errors.New("--max-memory must be at least 32Mi")
	}
	if f.dir != "" && f.kubeconfig+f.context != "" {
		return errDirAndCluster
	}
	if f.dir != "" && f.serviceNamespaces != nil {
		return errors.New("--service-namespaces needs a cluster, so it cannot go with --dir")
	}
	if f.dir != "" && f.networkPolicies {
		return errors.New("--network-policies needs a cluster, so it cannot go with --dir")
	}
	if f.dir != "" && len(f.rules.IdentityFiles) == 0 {
		home, err := os.UserConfigDir()
		if err != nil {
			return fmt.Errorf("give --identity FILE to keep the host key in, as %w", err)
		}
		f.rules.IdentityFiles = []string{filepath.Join(home, "postern", "identity")}
	}
	if err := f.checkSignIns(f.dir != ""); err != nil {
		return err
	}
	if f.dir != "" && f.stateDir == "" {
		f.stateDir = f.rules.IdentityFiles[0] + ".state"
	}
	var err error
	if f.podName, err = podNameOr(f.podName); err != nil {
		return err
	}
	if errs := validation.IsDNS1035Label(f.serviceName); errs != nil {
		return fmt.Errorf("--service-name %q: %s", f.serviceName, errs[0])
	}
	if errs := validation.IsDNS1123Subdomain(f.podName); errs != nil && f.dir == "" {
		return fmt.Errorf("--pod-name %q: %s", f.podName, errs[0])
	}
	return f.formatFlags.complete(flags, &f.labelKey)
}

func podNameOr(given string) (string, error) {
	if given != "" {
		return given, nil
	}
	host, err := os.Hostname()
	if err != nil {
		return "", fmt.Errorf("give --pod-name: %w", err)
	}
	return strings.ToLower(host), nil
}

func parseRange(text string) (netip.Prefix, error) {
	if ip, err := netip.ParseAddr(text); err == nil {
		return ip.Unmap().Prefix(ip.Unmap().BitLen())
	}
	prefix, err := netip.ParsePrefix(text)
	if err != nil {
		err = fmt.Errorf("%q is not an address range such as 10.2.0.0/16", text)
	}
	return prefix, err
}

func parseNamespace(text string) (string, error) {
	if text != imports.AnyNamespace && validation.IsDNS1123Label(text) != nil {
		return "", fmt.Errorf("%q cannot name a namespace", text)
	}
	return text, nil
}
