// Package manager is the one owner of the kubelet: nothing else in the running agent configures, starts or stops it.
package manager

import (
	"cmp"
	"context"
	"slices"

	"imgbuild/firstboot/internal/identity"
	"imgbuild/firstboot/internal/kubelet"
	"imgbuild/firstboot/internal/kubelet/nodeip"
	"imgbuild/firstboot/internal/kubelet/poolconfig"
	"imgbuild/firstboot/internal/nodesync/cni"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/nodeconfig"
)

// ControlPlaneTaint keeps ordinary pods off a control plane.
var ControlPlaneTaint = nodeconfig.Taint{Key: "node-role.kubernetes.io/control-plane", Effect: "NoSchedule"}

// Host runs the kubelet's unit.
type Host interface {
	Start(ctx context.Context, unit string) error
	Restart(ctx context.Context, unit string) error
	Stop(ctx context.Context, unit string) error
	ActiveState(ctx context.Context, unit string) (string, error)
	Restarts(ctx context.Context, unit string) (uint32, error)
	Run(ctx context.Context, program string, args ...string) (string, error)
}

// Manager is for one goroutine, but for Restart.
type Manager struct {
	Node    *identity.Node
	Host    Host
	Address *nodeip.Chooser
	Network *cni.Network
	// DNS and Schedulable take effect at the next Run. Schedulable spares a control plane its taint.
	DNS         kubelet.DNS
	Schedulable bool

	// labels and taints are those of the kubelet's start. It reads them only to register, so later
	// changes go to the API and cost no restart.
	labels map[string]string
	taints []nodeconfig.Taint
	pool   *poolconfig.Ledger
	// onTrial takes the place of the pool's good config.
	onTrial             string
	started, restartDue bool
}

// Load reads which pool config is known to work.
func (m *Manager) Load() {
	var err error
	m.pool, err = poolconfig.Load(m.Node.Root)
	m.Node.Report.Notice(PoolSubject, err)
}

// Started reports whether Run has succeeded since the last Stop.
func (m *Manager) Started() bool { return m.started }

// Run starts the kubelet once, and again when its settings have changed.
func (m *Manager) Run(ctx context.Context, server string) error {
	if err := m.Address.Update(ctx, server); err != nil {
		return err
	}
	if err := m.configure(ctx); err != nil {
		return err
	}
	var err error
	if m.restartDue {
		err = m.Restart(ctx)
	} else if !m.started {
		err = m.Host.Start(ctx, kubelet.Unit)
	}
	if err == nil {
		m.started, m.restartDue = true, false
	}
	return err
}

// configure writes the kubelet's files, and notes whether it must restart to read them.
func (m *Manager) configure(ctx context.Context) error {
	root := m.Node.Root
	if m.DNS.Domain == "" {
		m.DNS = kubelet.ConfiguredDNS(root)
	}
	if !m.started {
		m.labels, m.taints = m.Node.Labels(), m.wantedTaints()
	}
	// The Node may have another pod range by now. No pod must start on the old one.
	if !m.started && m.isStopped(ctx) {
		if err := m.Network.Forget(); err != nil {
			return err
		}
	}
	poolConfig := cmp.Or(m.onTrial, m.pool.Good)
	if kubelet.OutdatesCheckpoints(root, poolConfig) {
		if err := m.Host.Stop(ctx, kubelet.Unit); err != nil {
			return err
		}
		m.restartDue = true
		if err := kubelet.RemoveCheckpoints(root); err != nil {
			return err
		}
	}
	changed, err := kubelet.Configure(root, kubelet.Settings{
		Name: m.Node.State.Name, Labels: m.labels, Taints: m.taints, DNS: m.DNS, Address: m.Address.Current(),
		ServingCertificate: m.Node.UnderController(), PoolConfig: poolConfig, Founding: m.Node.State.Founding})
	m.restartDue = m.restartDue || changed
	return err
}

// Restart starts another kubelet with the same settings.
func (m *Manager) Restart(ctx context.Context) error { return m.Host.Restart(ctx, kubelet.Unit) }

// Stop leaves the pods running.
func (m *Manager) Stop(ctx context.Context) error {
	m.started = false
	return m.Host.Stop(ctx, kubelet.Unit)
}

func (m *Manager) isStopped(ctx context.Context) bool {
	state, err := m.Host.ActiveState(ctx, kubelet.Unit)
	return err == nil && state != "active"
}

// NoticeIfStopped reports a kubelet that keeps exiting. The notice stays until ClearNotice, so
// that each restart does not add a line.
func (m *Manager) NoticeIfStopped(ctx context.Context) {
	if m.isStopped(ctx) {
		m.Node.Report.Notice("kubelet", problem.New("it has stopped", "see 'journalctl -u kubelet'"))
	}
}

// ClearNotice is for when the node has made progress.
func (m *Manager) ClearNotice() { m.Node.Report.Notice("kubelet", nil) }

// wantedTaints lets a later taint replace an earlier one, since the API refuses a Node that has
// a key twice with one effect.
func (m *Manager) wantedTaints() []nodeconfig.Taint {
	all := slices.Concat(m.Node.Config.Taints, m.Node.State.Stick.Taints, m.Node.State.Row.Taints)
	if m.Node.IsControlPlane() && !m.Schedulable {
		all = append(all, ControlPlaneTaint)
	}
	var taints []nodeconfig.Taint
	for _, taint := range all {
		taints = slices.DeleteFunc(taints, func(t nodeconfig.Taint) bool { return t.Key == taint.Key && t.Effect == taint.Effect })
		taints = append(taints, taint)
	}
	return taints
}
