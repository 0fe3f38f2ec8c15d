package controlplane

import (
	"cmp"
	"context"
	"errors"

	"imgbuild/firstboot/internal/controlplane/kubeadm"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/pkg/nodeconfig"
)

// pods starts and stops the static pods.
type pods struct {
	*store
	system
	kubelet Kubelet
	place   *place

	// image has the versions that the pods are to run.
	image                  nodeconfig.Image
	kubeletStarted, halted bool
	// halts counts the times that everything was stopped.
	halts int
}

// settings describe the machine with a Tuning. It must have taken its place.
func (p *pods) settings(tuning kubeadm.Tuning) kubeadm.Settings {
	return kubeadm.Settings{
		Name: p.name, Local: p.place.local(), Cluster: p.spec.Cluster, Image: p.image,
		Several: p.spec.several(), Etcd: p.record.Etcd, Tuning: tuning, Keyring: p.keyring, Rotated: p.authorities.IsRotated(),
	}
}

// proven returns the settings that are known to come up.
func (p *pods) proven() kubeadm.Settings {
	return p.settings(*cmp.Or(p.record.Good, &kubeadm.Tuning{}))
}

// start hands pods to the kubelet.
func (p *pods) start(ctx context.Context, settings kubeadm.Settings, which ...kubeadm.Pod) error {
	p.halted = false
	if !p.machine.HasCredentials(settings) {
		p.say("making the control plane's certificates and static pods")
	}
	// An API server must never start with the name of a founding whose data it no longer has.
	if err := p.machine.NameFoundings(p.record.Foundings); err != nil {
		return err
	}
	err := p.machine.Start(ctx, settings, which...)
	if err == nil { // The certificate may be a new one.
		err = p.machine.NameFoundings(p.record.Foundings)
	}
	if err == nil && !p.kubeletStarted {
		err = p.kubelet.Start(ctx)
		p.kubeletStarted = err == nil
	}
	// A kubelet that has never reached an API server lets go of no pod, and so would not start
	// the one that takes its place.
	if err != nil || !p.machine.HasStopped() {
		return err
	}
	if err := p.kubelet.Restart(ctx); err != nil {
		return err
	}
	p.machine.ForgetStopped()
	return nil
}

// halt returns once nothing of the control plane runs but the member port.
func (p *pods) halt(ctx context.Context) error {
	if p.halted {
		return nil
	}
	p.halts++
	p.setSpecResult("", "")
	err := errors.Join(p.endpoint.Yield(ctx), p.units.Stop(ctx, clusterstate.ControllerUnit), p.machine.Stop(ctx, p.name, kubeadm.AllPods...))
	p.halted = err == nil
	return err
}

// startOver sets the data aside and has the machine join anew. follows names the machine with
// the restored cluster, if that is the reason.
func (p *pods) startOver(ctx context.Context, follows string) error {
	if err := p.halt(ctx); err != nil {
		return err
	}
	if err := p.data.SetAside(); err != nil {
		return err
	}
	return p.moveOn(func(r *record) {
		r.begin(stepWaiting)
		r.Follows = follows
	})
}
