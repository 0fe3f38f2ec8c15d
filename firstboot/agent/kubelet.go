package agent

import (
	"cmp"
	"context"
	"net/netip"
	"slices"

	"imgbuild/firstboot/internal/kubelet"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/nodeconfig"
)

// kubeletState is what the kubelet runs with.
type kubeletState struct {
	dns     kubelet.DNS
	address netip.Addr
	// labels and taints are those of its start. It reads them only to register, so later changes go
	// to the API and cost no restart.
	labels map[string]string
	taints []nodeconfig.Taint
	// onTrial takes the place of the pool's good config.
	onTrial    string
	started    bool
	restartDue bool
}

// runKubelet starts the kubelet once, and again when its settings have changed.
func (a *agent) runKubelet(ctx context.Context, server string) error {
	k := &a.kubelet
	address, err := a.nodeAddress(ctx, server)
	if err != nil {
		return err
	}
	if address.IsValid() {
		if k.address.IsValid() && k.address != address && a.member.client != nil {
			a.member.client.Close() // Its connection is from the old address.
		}
		k.address = address
	}
	if k.dns.Domain == "" {
		k.dns = kubelet.ConfiguredDNS(a.root)
	}
	if !k.started {
		k.labels, k.taints = a.labels(), a.taints()
		// The Node may have another pod range by now. No pod must start on the old one.
		if active, err := a.host.ActiveState(ctx, kubelet.Unit); err == nil && active != "active" {
			if err := a.network.Forget(); err != nil {
				return err
			}
		}
	}
	poolConfig := cmp.Or(k.onTrial, a.pool.Good)
	if kubelet.OutdatesCheckpoints(a.root, poolConfig) {
		if err := a.host.Stop(ctx, kubelet.Unit); err != nil {
			return err
		}
		k.restartDue = true
		if err := kubelet.RemoveCheckpoints(a.root); err != nil {
			return err
		}
	}
	changed, err := kubelet.Configure(a.root, kubelet.Settings{
		Name: a.state.Name, Labels: k.labels, Taints: k.taints, DNS: k.dns, Address: k.address,
		ServingCertificate: a.underController(), PoolConfig: poolConfig, Founding: a.state.Founding})
	k.restartDue = k.restartDue || changed
	switch {
	case err != nil:
	case k.restartDue:
		err = a.host.Restart(ctx, kubelet.Unit)
	case !k.started:
		err = a.host.Start(ctx, kubelet.Unit)
	}
	if err == nil {
		k.started, k.restartDue = true, false
	}
	return err
}

func (a *agent) stopKubelet(ctx context.Context) error {
	a.kubelet.started = false
	return a.host.Stop(ctx, kubelet.Unit)
}

// checkKubelet notices a kubelet that keeps exiting. The notice stays until the node makes
// progress, so that each restart does not add a line.
func (a *agent) checkKubelet(ctx context.Context) {
	if active, err := a.host.ActiveState(ctx, kubelet.Unit); err == nil && active != "active" {
		a.report.Notice("kubelet", problem.New("it has stopped", "see 'journalctl -u kubelet'"))
	}
}

// taints lets a later taint replace an earlier one, since the API refuses a Node that has
// a key twice with one effect.
func (a *agent) taints() []nodeconfig.Taint {
	all := slices.Concat(a.config.Taints, a.state.Stick.Taints, a.state.Row.Taints)
	if a.isControlPlane() && !a.schedulable {
		all = append(all, controlPlaneTaint)
	}
	var taints []nodeconfig.Taint
	for _, taint := range all {
		taints = slices.DeleteFunc(taints, func(t nodeconfig.Taint) bool { return t.Key == taint.Key && t.Effect == taint.Effect })
		taints = append(taints, taint)
	}
	return taints
}
