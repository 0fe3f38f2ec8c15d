// Package routes keeps a host route to each other node's pod range. On one L2 network,
// that and the bridge plugin are the whole pod network.
package routes

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net/netip"
	"os"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"

	"imgbuild/internal/kube/kubeclient"
	"imgbuild/internal/kube/mirror"
	"imgbuild/internal/sys/atomicfile"
	"imgbuild/internal/sys/hostnet"
)

const (
	// settle gathers a burst of changes into one pass.
	settle = 200 * time.Millisecond
	// recheck retries what failed, and makes up for any lost event.
	recheck = 30 * time.Second
)

// Options say which node this is.
type Options struct {
	Nodes     kubeclient.Lister[*corev1.NodeList]
	NodeName  string
	PodSubnet netip.Prefix
	// ProblemPath gets a sentence while some node is not on this L2 network.
	ProblemPath string
	Log         *slog.Logger
}

type keeper struct {
	Options
	kernel  *netlink.Handle
	nodes   mirror.Mirror[node]
	problem string
}

// Run keeps the routes of the calling thread's network namespace until ctx ends. It leaves
// them in place then, so that traffic flows while the program is replaced.
func Run(ctx context.Context, options Options) error {
	kernel, err := netlink.NewHandle(unix.NETLINK_ROUTE)
	if err != nil {
		return fmt.Errorf("cannot open netlink: %w", err)
	}
	defer kernel.Close()
	due := mirror.NewSignal()
	events, err := watchKernel(due.Raise)
	if err != nil {
		return fmt.Errorf("cannot watch the routing table: %w", err)
	}
	defer events.Close()

	nodes := mirror.New(options.Nodes, &corev1.Node{}, "", func(whole *corev1.Node) node { return reduce(whole, options.PodSubnet) }, due.Raise)
	go nodes.RunWithContext(ctx)
	// Until the API has answered, every route would look stale.
	if !cache.WaitForCacheSync(ctx.Done(), nodes.HasSynced) {
		return nil
	}
	k := keeper{Options: options, kernel: kernel, nodes: nodes}
	for ctx.Err() == nil {
		if err := k.pass(); errors.Is(err, netlink.ErrDumpInterrupted) {
			due.Raise()
		} else if err != nil {
			k.Log.Error(err.Error())
		}
		select {
		case <-ctx.Done():
		case <-time.After(recheck):
		case <-due:
			time.Sleep(settle)
		}
	}
	return nil
}

func (k *keeper) pass() error {
	self, _ := k.nodes.Get("", k.NodeName) // A Node that has yet to register has no address.
	nodes := k.nodes.List()
	uplink, err := hostnet.Uplink(k.kernel, self.address)
	if err != nil {
		return err
	}
	uplinkIndex := -1
	if uplink != nil {
		uplinkIndex = uplink.Index
	}
	table, err := hostnet.ReadTable(k.kernel)
	if err != nil {
		return err
	}
	p := makePlan(k.PodSubnet, self, nodes, table.Foreign(), uplinkIndex)
	added, removed, err := table.Keep(k.kernel, hostnet.PodRoutes, p.routes)
	for _, route := range removed {
		k.Log.Info("removed a route", "to", route.To, "via", route.Via)
	}
	for _, route := range added {
		k.Log.Info("added a route", "to", route.To, "via", route.Via)
	}
	return errors.Join(err, k.report(p.problem()))
}

// report leaves the problem for the node's agent, which may write to its Node. This
// program may not, since its service account is the same on every node.
func (k *keeper) report(problem string) error {
	if problem != k.problem && problem != "" {
		k.Log.Warn(problem)
	}
	k.problem = problem
	current, err := os.ReadFile(k.ProblemPath)
	switch {
	case problem == "" && errors.Is(err, fs.ErrNotExist), string(current) == problem+"\n":
		return nil
	case problem == "":
		return os.Remove(k.ProblemPath)
	}
	return atomicfile.Write(k.ProblemPath, []byte(problem+"\n"), 0o644)
}
