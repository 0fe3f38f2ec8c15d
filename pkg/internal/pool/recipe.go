package pool

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"

	"imgbuild/internal/kube/label"
	"imgbuild/internal/sys/guestinfo"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/cluster/clusterdir"
	"imgbuild/pkg/internal/image"
	"imgbuild/pkg/internal/image/personalize"
	"imgbuild/pkg/internal/pool/poolfile"
	"imgbuild/pkg/internal/vm"
	"imgbuild/pkg/internal/vm/baseimage"
	"imgbuild/pkg/nodeconfig"
)

// recipe is what the pool's machines are made from.
type recipe struct {
	image baseimage.Image
	site  *personalize.Site
	// revision changes with all that a machine cannot take up while it runs.
	revision string
}

func (p *Pool) readRecipe(ctx context.Context) (r recipe, err error) {
	formats := []string{image.QCOW2, image.Raw}
	if p.file.Provider == poolfile.VSphere {
		formats = []string{image.OVA}
	}
	options := personalize.Options{Configs: p.file.Butane, SSHKeys: p.file.SSHKeys}
	for key, value := range p.file.Labels {
		options.Labels = append(options.Labels, key+"="+value)
	}
	var taints []nodeconfig.Taint
	for _, text := range p.file.Taints {
		taint, _ := label.ParseTaint(text) // The file's reader has checked it.
		taints = append(taints, taint)
	}
	loaded, siteErr := personalize.Load(options)
	r.image, err = baseimage.Open(p.file.Image, formats...)
	if role := r.image.Info.Image.Role; err == nil && role != nodeconfig.Worker {
		err = problem.Errorf("%s has the role %s, and a pool is of workers", p.file.Image, role).WithRemedy("build it with --role=worker")
	}
	if err := errors.Join(siteErr, err); err != nil {
		return r, err
	}
	// The endpoint is left out of the revision, as admins may reach one cluster by several names. So is a
	// rotation of the CA, which running workers follow.
	config, err := r.image.Overlay(loaded.Joining(nodeconfig.Join{CAPins: p.api.FirstCAPins()}, taints))
	if err = errors.Join(err, r.image.Identify(ctx)); err != nil {
		return r, err
	}
	place := p.file.Libvirt.Network + p.file.Libvirt.Bridge + p.file.VSphere.Network
	r.revision = fmt.Sprintf("%.6x",
		sha256.Sum256(fmt.Appendf(config, "%s %d %d %d %s", r.image.ID, p.file.Size.CPUs, p.file.Size.MemoryMiB, p.file.Size.DiskGiB, place)))
	r.site = loaded.Joining(p.api.Join(), taints)
	return r, p.checkFits(r)
}

// checkFits tries a config with a stand-in credential, before any is made.
func (p *Pool) checkFits(r recipe) error {
	if p.file.Provider != poolfile.VSphere {
		return nil
	}
	var credential [][]byte
	for _, ca := range p.api.CAs() {
		credential = append(credential, ca.Raw, ca.Signature)
	}
	spec, err := r.machine(p.owner.NodePrefix()+"xxxxx", p.file.Size, bytes.Join(credential, nil))
	if err == nil {
		_, err = guestinfo.Encode(spec.Ignition)
	}
	return err
}

func (r recipe) machine(name string, size vm.Size, credential []byte) (vm.Spec, error) {
	config, err := r.image.Overlay(r.site.ForMachine(name, clusterdir.File{Path: nodeconfig.BootstrapKubeconfigPath, Data: credential, Mode: 0o600}))
	return vm.Spec{Name: name, Size: size, Image: r.image.Image, Ignition: config, Revision: r.revision}, err
}
