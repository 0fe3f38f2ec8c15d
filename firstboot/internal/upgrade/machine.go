// Package upgrade moves a node to another release, and back if that does not work.
//
//	fetch    check the signature, download, add the commit to ostree: the running system is untouched
//	install  record the trial, arm the boot loader's counter, deploy, reboot
//	judge    at the next boots: keep the release, or go back and remember why
//
// Each step looks at the deployments and the record before it acts, so a power cut at any point
// leaves a system that boots, and a step that can be done again.
package upgrade

import (
	"context"
	"crypto/ed25519"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"imgbuild/firstboot/internal/upgrade/ostree"
	"imgbuild/internal/api/release"
	"imgbuild/internal/api/sealing"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/nodeconfig"
)

const lockPath = "/run/imgbuild/upgrade.lock"

// Machine is a node, as far as upgrades go.
type Machine struct {
	Root  string
	Image nodeconfig.Image
	// Keys are the image's. The cluster may have added to them, or revoked them.
	Keys []ed25519.PublicKey
	// Sealed is nil on a machine that boots through GRUB.
	Sealed *sealing.State
	Host   Host
	// Node is the machine's life in its cluster.
	Node Node
	// Say is told each step, in a sentence.
	Say func(string)
}

// Host is what an upgrade does to a machine other than through files.
type Host interface {
	Run(ctx context.Context, program string, args ...string) (string, error)
	Reboot(ctx context.Context) error
	RebootKeepingPods(ctx context.Context) error
}

// Node is what an upgrade asks of Kubernetes and systemd.
type Node interface {
	// Observe says how the node is now. What before lacks is not looked at; nil asks for all.
	Observe(ctx context.Context, before *Health) Health
	// CheckSkew fails unless the cluster can have this node at that version.
	CheckSkew(ctx context.Context, version string) error
	// ShouldDrain reports whether the cluster answers, pods may have somewhere else to go, and nobody
	// else has cordoned the node.
	ShouldDrain(ctx context.Context, ownCordon bool) bool
	Drain(ctx context.Context, waiting func(string)) error
	Uncordon(ctx context.Context) error
	// HasBarePods reports whether the node may run a pod that no controller would make again.
	HasBarePods(ctx context.Context) bool
	// CheckQuorum and SaveSnapshot are about a control plane's etcd.
	CheckQuorum(ctx context.Context) error
	SaveSnapshot(ctx context.Context, from release.OS) error
	// CheckWhole fails if the running OS cannot do something that it needs only later. A Refusal is final.
	CheckWhole(ctx context.Context, say func(string)) error
}

// Refusal is an error that another try would not repair.
type Refusal struct{ error }

func (r Refusal) Unwrap() error { return r.error }

// Refuse makes a Refusal of an error, unless it is nil.
func Refuse(err error) error {
	if err == nil {
		return nil
	}
	return Refusal{err}
}

func (m *Machine) path(name string) string { return filepath.Join(m.Root, name) }

func (m *Machine) system() ostree.System { return ostree.System{Root: m.Root, Run: m.Host.Run} }

func (m *Machine) sayf(format string, args ...any) { m.Say(fmt.Sprintf(format, args...)) }

func (m *Machine) bootID() string { return fileio.Text(m.Root, "proc/sys/kernel/random/boot_id") }

// Reboot lets the kubelet shut its pods down, unless that would be the end of one.
func (m *Machine) Reboot(ctx context.Context) error {
	if m.Node.HasBarePods(ctx) {
		return m.Host.RebootKeepingPods(ctx)
	}
	return m.Host.Reboot(ctx)
}

// checkUpgradable says why no release could be taken.
func (m *Machine) checkUpgradable() error {
	switch {
	case fileio.Exists(m.Root, nodeconfig.LiveMarkerPath):
		return problem.New("it runs live, and keeps nothing", "boot it from a newer image")
	case !fileio.Exists(m.Root, ostree.BootedPath):
		return problem.New("it has not booted from a disk of its own", "make it anew from a newer image")
	case len(m.Keys) == 0:
		return problem.New("its image was given no release key", "re-image it with --cluster or --release-key")
	}
	return nil
}

var errBusy = problem.New("another upgrade is at work on this node", "see 'imgbuild-firstboot status'")

// locked runs work with the record and the deployments to itself.
func (m *Machine) locked(ctx context.Context, work func(*situation) error) error {
	if err := os.MkdirAll(filepath.Dir(m.path(lockPath)), 0o755); err != nil {
		return err
	}
	lock := flock.New(m.path(lockPath))
	waiting, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	if _, err := lock.TryLockContext(waiting, time.Second/4); err != nil && waiting.Err() != nil {
		return errBusy
	} else if err != nil {
		return err
	}
	defer lock.Close()
	s, err := m.look(ctx)
	if err != nil {
		return err
	}
	return work(s)
}

// situation is the record beside what is really on the disk.
type situation struct {
	record
	deployments ostree.Deployments
	running     release.OS
}

func (m *Machine) look(ctx context.Context) (s *situation, err error) {
	s = &situation{}
	if s.record, err = loadRecord(m.Root); err != nil {
		return nil, Refuse(err)
	}
	if s.deployments, err = m.system().Deployments(ctx); err != nil {
		return nil, err
	}
	s.running = release.OSOf(s.deployments[s.deployments.Booted()].Commit, m.Image)
	s.running.Sequence = s.sequenceOf(s.running.Commit)
	return s, nil
}

// previous returns the OS to roll back to, or the zero value.
func (s *situation) previous() release.OS {
	if s.Running.Commit == s.running.Commit && s.Trial == nil && s.deployments.Has(s.Previous.Commit) {
		return s.Previous
	}
	return release.OS{}
}
