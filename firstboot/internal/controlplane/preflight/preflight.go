// Package preflight runs a control plane's programs beside those that serve, to see whether they accept their
// flags and the cluster's data. They get a copy of the data, and a network that leads nowhere.
package preflight

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"imgbuild/firstboot/internal/controlplane/etcd"
	"imgbuild/firstboot/internal/controlplane/kubeadm"
	"imgbuild/internal/text/problem"
)

const (
	// workDir is on etcd's own disk, so that no copy of its data lies anywhere else.
	workDir  = string(etcd.DataDir) + "/preflight"
	lockPath = "/run/imgbuild/preflight.lock"
	// timeout suits an emulated machine, and is within the watchdog of the unit that judges a release.
	timeout = 13 * time.Minute
)

// Rejection says that a program has refused its flags or the data.
type Rejection struct{ error }

func (r Rejection) Unwrap() error { return r.error }

// Reject makes a Rejection of an error.
func Reject(err error) error { return Rejection{err} }

// Check is one run on this machine.
type Check struct {
	Machine *kubeadm.Machine
	// Settings have the versions to try.
	Settings kubeadm.Settings
	// Etcd reaches the member that serves.
	Etcd *etcd.Client
	// Admin is a client certificate that no authorizer is asked about, and CA signs the API server's.
	Admin tls.Certificate
	CA    *x509.Certificate
	Say   func(string)
}

// Run starts the programs one after the other, each once the one before works, and then removes them all.
func (c Check) Run(ctx context.Context) (err error) {
	lock := flock.New(lockPath)
	if locked, err := lock.TryLock(); !locked {
		return errors.Join(err, problem.New("another preflight is at work on this machine", "wait for it"))
	}
	defer lock.Close()
	// One that was killed has left its files and containers.
	if err := cleanUp(ctx); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cleanUp(context.WithoutCancel(ctx))) }()
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()

	network, err := newNetwork(c.Settings.Local.Addr())
	if err != nil {
		return fmt.Errorf("cannot make a network for the preflight: %w", err)
	}
	defer network.Close()
	data := etcd.Data(filepath.Join(workDir, "data"))
	if err := etcd.DataDir.CopyTo(ctx, data, func(file io.Writer) error { return c.Etcd.Snapshot(ctx, file) }); err != nil {
		return problem.Errorf("cannot copy etcd's data (%w)", err).WithRemedy("check the free space in %s", etcd.DataDir)
	}
	for _, pod := range kubeadm.AllPods {
		if err := c.try(ctx, pod, network, data); err != nil {
			return err
		}
	}
	return nil
}

// try returns once the pod's program works, and leaves it running.
func (c Check) try(ctx context.Context, pod kubeadm.Pod, network network, data etcd.Data) error {
	manifest, err := c.Machine.Render(ctx, c.Settings, pod, workDir)
	if err != nil {
		return err
	}
	container, err := containerOf(pod, manifest, data)
	if err != nil {
		return err
	}
	c.Say("trying " + container.title() + " on a copy of the data")
	return container.run(ctx, network, c.probe(pod, network))
}

func cleanUp(ctx context.Context) error {
	for _, pod := range kubeadm.AllPods {
		removeContainer(ctx, pod)
	}
	return os.RemoveAll(workDir)
}
