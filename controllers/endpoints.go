package controllers

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/go-logr/logr"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes"

	"github.com/postern-dev/postern/internal/kube/listwatch"
	"github.com/postern-dev/postern/reload"
)

// EndpointWatcherConfig configures an EndpointWatcher.
type EndpointWatcherConfig struct {
	Name      string // of the Service
	Namespace string
	Clientset kubernetes.Interface

	// SyncFunc receives the sorted ready addresses, IPv4 and IPv6. It is called after the first sync and after each change, even if
	// there are no addresses. Calls do not overlap.
	SyncFunc func(ips []string)

	Logger logr.Logger
}

// An EndpointWatcher follows the addresses in a Service's EndpointSlices.
type EndpointWatcher struct{ conf EndpointWatcherConfig }

// NewEndpointWatcher returns a watcher.
func NewEndpointWatcher(conf *EndpointWatcherConfig) *EndpointWatcher { return &EndpointWatcher{*conf} }

// Run follows the slices until ctx ends.
func (e *EndpointWatcher) Run(ctx context.Context) error {
	if e.conf.Clientset == nil || e.conf.Namespace == "" || e.conf.Name == "" || e.conf.SyncFunc == nil {
		return errors.New("an EndpointWatcher needs a Name, a Namespace, a Clientset and a SyncFunc")
	}
	loop := reload.NewLoop()
	cache := listwatch.NewCache[*discoveryv1.EndpointSlice]("endpointslices", e.conf.Clientset.DiscoveryV1().EndpointSlices(e.conf.Namespace),
		labels.Set{discoveryv1.LabelServiceName: e.conf.Name}.AsSelector(), e.conf.Logger, loop.Kick)
	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() { cache.Run(ctx) })

	var last []string
	loop.Run(ctx, func() {
		endpointSlices, err := cache.Objects()
		ips := []string{}
		for _, slice := range endpointSlices {
			ips = append(ips, readyIPs(slice)...)
		}
		slices.Sort(ips)
		if ips = slices.Compact(ips); err == nil && (last == nil || !slices.Equal(ips, last)) {
			last = ips
			e.conf.SyncFunc(slices.Clone(ips))
		}
	})
	return nil
}

func readyIPs(slice *discoveryv1.EndpointSlice) (ips []string) {
	for _, endpoint := range slice.Endpoints {
		if ready := endpoint.Conditions.Ready; slice.AddressType != discoveryv1.AddressTypeFQDN && (ready == nil || *ready) {
			ips = append(ips, endpoint.Addresses...)
		}
	}
	return ips
}
