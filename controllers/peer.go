package controllers

import (
	"context"
	"maps"
	"slices"

	"github.com/go-logr/logr"
	"k8s.io/client-go/kubernetes"

	"github.com/postern-dev/postern/internal/kube/feed"
	"github.com/postern-dev/postern/internal/latest"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/imports"
	"github.com/postern-dev/postern/internal/policy/peer"
	"github.com/postern-dev/postern/internal/policy/service"
	"github.com/postern-dev/postern/reload"
)

// Sharing is what the controllers pass to each other for sharing Services with other sites. Give the same one to the PeerController,
// the RuntimeController and the DiscoveryController. The zero Sharing is ready for use.
type Sharing struct {
	peers  latest.Value[[]*peer.Peer]             // from the PeerController to the runtime
	offers latest.Value[map[string]service.Offer] // from the runtime to discovery
	ports  latest.Value[peerPorts]                // from discovery to the runtime
}

// peerPorts are the gateway's ports for imports from peers.
type peerPorts struct {
	forwards []imports.Forward
	chosen   map[uint16]bool // those of the forwards, and those that are resting
}

// PeerControllerConfig configures a PeerController.
type PeerControllerConfig struct {
	Namespace     string
	LabelSelector string
	Logger        logr.Logger
	Clientset     kubernetes.Interface

	Store     *reload.Store
	Directory *Directory
	Sharing   *Sharing
}

// A PeerController reads the sites that the gateway dials from ConfigMaps of the kind peer, and admits each as a user.
type PeerController struct{ follower *feed.Follower }

// NewPeerController returns a controller, and makes the Store wait for it.
func NewPeerController(conf *PeerControllerConfig) *PeerController {
	sharing, byConfigMap := conf.Sharing, map[string]*peer.Peer{}
	publish := func(batch feed.Batch) feed.Problems {
		for name, item := range batch {
			delete(byConfigMap, name)
			if item.Peer != nil {
				byConfigMap[name] = item.Peer
			}
		}
		var peers []*peer.Peer
		for _, name := range slices.Sorted(maps.Keys(byConfigMap)) {
			peers = append(peers, byConfigMap[name])
		}
		if sharing != nil {
			sharing.peers.Set(peers)
		}
		return nil
	}
	return &PeerController{feed.New(feed.Config{
		Kind: configmap.Peer, Selector: conf.LabelSelector, State: stateOf(conf.Store), Log: conf.Logger,
		Source: sourceOf(conf.Directory, conf.Clientset, conf.Namespace), Enforce: publish,
	})}
}

// Run follows the ConfigMaps until ctx ends.
func (c *PeerController) Run(ctx context.Context) error { return c.follower.Run(ctx) }
