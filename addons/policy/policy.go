// Package policy enforces NetworkPolicy on one node of the built-in pod network, as plain nftables rules.
// No packet passes through this program, so the rules hold while it, or the API server, is down.
package policy

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/knftables"

	"imgbuild/internal/api/attachment"
	"imgbuild/internal/kube/kubeclient"
	"imgbuild/internal/kube/mirror"
)

const (
	// settle gathers a burst of changes into one pass.
	settle = 100 * time.Millisecond
	// recheck retries what failed, and brings back a table that was removed.
	recheck = 10 * time.Second
	// runningPods leaves out those that have given their address back.
	runningPods = "status.phase!=Succeeded,status.phase!=Failed"
)

// Options say which node this is.
type Options struct {
	Pods       kubeclient.Lister[*corev1.PodList]
	Namespaces kubeclient.Lister[*corev1.NamespaceList]
	Policies   kubeclient.Lister[*networkingv1.NetworkPolicyList]
	NodeName   string
	// IPv4 is the family of the pod subnet.
	IPv4 bool
	Dir  attachment.Dir
	Log  *slog.Logger
}

type enforcer struct {
	Options
	pods       mirror.Mirror[*pod]
	namespaces mirror.Mirror[namespace]
	policies   mirror.Mirror[*policy]
	table      table
	// urgent carries the requests of new pods for a pass, each with a channel for its result.
	urgent chan chan<- error
}

// Run keeps the rules of the calling thread's network namespace until ctx ends, and leaves them in place then.
func Run(ctx context.Context, options Options) error {
	var background sync.WaitGroup
	defer background.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()

	nft, err := knftables.New(knftables.InetFamily, attachment.Table)
	if err != nil {
		return fmt.Errorf("cannot enforce NetworkPolicy: %w", err)
	}
	due := mirror.NewSignal()
	reduce := func(whole *corev1.Pod) *pod { return reducePod(whole, options.NodeName, options.IPv4) }
	e := &enforcer{
		Options: options, table: table{nft: nft}, urgent: make(chan chan<- error),
		pods:       mirror.New(options.Pods, &corev1.Pod{}, runningPods, reduce, due.Raise),
		namespaces: mirror.New(options.Namespaces, &corev1.Namespace{}, "", reduceNamespace, due.Raise),
		policies:   mirror.New(options.Policies, &networkingv1.NetworkPolicy{}, "", reducePolicy, due.Raise),
	}
	listener, err := listen(ctx, options.Dir)
	if err != nil {
		return fmt.Errorf("cannot listen for new pods: %w", err)
	}
	background.Go(func() { e.serve(ctx, listener) })
	for _, controller := range []cache.Controller{e.pods, e.namespaces, e.policies} {
		go controller.RunWithContext(ctx)
	}
	// Until the API has answered, every rule would look stale.
	if cache.WaitForCacheSync(ctx.Done(), e.pods.HasSynced, e.namespaces.HasSynced, e.policies.HasSynced) {
		due.Raise()
		e.loop(ctx, due)
	}
	return nil
}

func (e *enforcer) loop(ctx context.Context, due mirror.Signal) {
	ticker := time.NewTicker(recheck)
	defer ticker.Stop()
	for {
		var waiting chan<- error
		select {
		case <-ctx.Done():
			return
		case waiting = <-e.urgent:
		case <-ticker.C:
			if e.table.verify(ctx); e.table.loaded != nil {
				continue
			}
		case <-due:
			time.Sleep(settle)
			select {
			case <-due:
			default:
			}
		}
		err := e.pass(ctx)
		if err != nil && ctx.Err() == nil {
			e.Log.Error("cannot load the NetworkPolicy rules", "cause", err)
		}
		if waiting != nil {
			waiting <- err
		}
	}
}

func (e *enforcer) pass(ctx context.Context) error {
	attachments, err := e.Dir.List()
	if err != nil {
		e.table.loaded = nil // This has the pass tried again.
		return err
	}
	return e.table.load(ctx, compile(cluster{
		ipv4: e.IPv4, pods: e.pods.List(), namespaces: e.namespaces.List(), policies: e.policies.List(), attachments: attachments,
	}))
}
