package cni

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/sys/hostnet"
	"imgbuild/internal/text/problem"
)

const maintainEvery = 5 * time.Second

// Wanted is the pod network that a node's cluster asks for.
type Wanted struct {
	// Bridge is false where the pod network is an add-on's.
	Bridge    bool
	PodRanges []string
	// Settings are zero on a cluster without the controller, which has no routes between nodes.
	Settings clusterstate.NodeSettings
	// Address is the node's own.
	Address netip.Addr
}

// Network is the node's part of the pod network. It is safe for concurrent use.
type Network struct {
	root string
	// kernel is nil for a root that is not the running system's.
	kernel *kernel

	mutex  sync.Mutex
	wanted *Wanted
}

// NewNetwork returns the network of the system at root. Of any but the running one, it
// keeps the files alone.
func NewNetwork(root string) *Network {
	n := &Network{root: root}
	if root == "/" {
		n.kernel = &kernel{}
	}
	return n
}

// Follow makes the node match wanted. Settings that are malformed change nothing.
func (n *Network) Follow(ctx context.Context, wanted Wanted) error {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	n.wanted = &wanted
	return n.apply(ctx)
}

// Maintain repeats the last Follow until ctx ends, because links, MTUs and name servers
// change whether or not the API answers. The next Follow reports what fails.
func (n *Network) Maintain(ctx context.Context) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		n.mutex.Lock()
		defer n.mutex.Unlock()
		if n.wanted != nil {
			_ = n.apply(ctx)
		}
	}, maintainEvery)
}

// Forget keeps new pods from starting until the next Follow.
func (n *Network) Forget() error {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	n.wanted = nil
	return removeConfig(n.root)
}

// Problem returns why imgbuild-routes cannot reach pods on some other node, or nil.
func (n *Network) Problem() error {
	if text := fileio.Text(n.root, hostnet.ProblemPath); text != "" {
		return fmt.Errorf("%.500s", text)
	}
	return nil
}

func (n *Network) apply(ctx context.Context) error {
	w := n.wanted
	ranges, rangesErr := parseRanges(w.PodRanges)
	pods, podsErr := parseSubnet("pod", w.Settings.PodSubnet)
	services, servicesErr := parseSubnet("service", w.Settings.ServiceSubnet)
	if err := cmp.Or(rangesErr, podsErr, servicesErr); err != nil {
		return err
	}
	var uplinkMTU int
	var err error
	if pods.IsValid() {
		err = writeUpstream(n.root, services)
	}
	if n.kernel != nil {
		err = errors.Join(err, n.kernel.followUplink(w.Address, services))
		uplinkMTU = n.kernel.uplinkMTU
	}
	if n.kernel != nil && (!w.Bridge || !w.Settings.NetworkPolicy) {
		err = errors.Join(err, removePolicyRules(ctx))
	}
	switch {
	case !w.Bridge:
		return errors.Join(err, n.stepAside(ctx))
	case len(ranges) == 0:
		return errors.Join(err, removeConfig(n.root))
	case n.kernel != nil:
		err = errors.Join(err, n.kernel.masquerade(ctx, pods), switchPods(ctx, clusterstate.NetworkBridge))
	}
	config := bridge{Ranges: ranges, MasqueradeAll: !pods.IsValid(), MTU: cmp.Or(w.Settings.MTU, uplinkMTU), Policy: w.Settings.NetworkPolicy}
	return errors.Join(err, config.write(n.root))
}

// stepAside removes all that could be in the way of an add-on's network.
func (n *Network) stepAside(ctx context.Context) error {
	err := errors.Join(removeConfig(n.root), fileio.Remove(filepath.Join(n.root, hostnet.ProblemPath)))
	if n.kernel == nil {
		return err
	}
	return errors.Join(err, n.kernel.masquerade(ctx, netip.Prefix{}), removePodRoutes(), removeBridgeLink(),
		switchPods(ctx, clusterstate.NetworkNone))
}

func parseSubnet(kind, text string) (netip.Prefix, error) {
	var subnet netip.Prefix
	if subnet.UnmarshalText([]byte(text)) != nil {
		return subnet, problem.Errorf("the cluster's %s subnet %.80q is malformed", kind, text).WithRemedy("run 'imgbuild cluster apply'")
	}
	return subnet.Masked(), nil
}

// OtherConfig returns the name of the first CNI config that is an add-on's, or "".
func (n *Network) OtherConfig() string {
	entries, _ := os.ReadDir(filepath.Join(n.root, filepath.Dir(BridgePath))) // Without the folder there is none.
	ours := []string{filepath.Base(BridgePath), filepath.Base(loopbackPath)}
	for _, entry := range entries {
		isConfig := slices.Contains([]string{".conf", ".conflist", ".json"}, filepath.Ext(entry.Name()))
		if isConfig && !entry.IsDir() && !slices.Contains(ours, entry.Name()) {
			return entry.Name()
		}
	}
	return ""
}

// Conflict reports an add-on whose config containerd prefers to the bridge's. Multus passes pods on to the bridge.
func (n *Network) Conflict() error {
	other := n.OtherConfig()
	if other == "" || other > filepath.Base(BridgePath) || strings.Contains(other, "multus") {
		return nil
	}
	return problem.Errorf("new pods use an add-on's /etc/cni/net.d/%s beside the built-in network", other).
		WithRemedy("set network.plugin = \"none\" in cluster.toml, or uninstall the add-on and delete that file")
}
