package lab

import (
	"cmp"

	"imgbuild/internal/osimage/cpuarch"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/build"
	"imgbuild/pkg/internal/vm"
	"imgbuild/pkg/internal/vm/baseimage"
	"imgbuild/pkg/internal/vm/libvirt"
	"imgbuild/pkg/nodeconfig"
)

func (l *Lab) source(role nodeconfig.Role) build.Source {
	return build.Source{Role: role, Arch: l.state.Arch, Blueprint: l.state.Blueprint, Lock: l.state.Lock, Cluster: l.state.Cluster}
}

// archOf returns the architecture of a role's image, before that is built or copied.
func (l *Lab) archOf(role nodeconfig.Role, given string) (string, error) {
	if own, exists := l.state.Copies[role]; exists {
		return cmp.Or(own.Arch, cpuarch.AMD64), nil
	}
	if given == "" {
		return l.source(role).Architecture()
	}
	image, err := baseimage.Open(given, formats[l.state.Provider]...)
	return image.Arch, err
}

// checkArches fails unless the provider can run both roles' images.
func (l *Lab) checkArches(given map[nodeconfig.Role]string) error {
	for _, role := range roles {
		arch, err := l.archOf(role, given[role])
		host, isLibvirt := l.provider.(*libvirt.Host)
		switch {
		case err != nil:
		case l.state.Provider == Namespace && arch != cpuarch.Host:
			err = problem.New("a namespace lab runs on this machine's processor, and the "+string(role)+" image is for "+arch, "use --provider=qemu")
		case l.state.Provider == Vagrant && arch != cpuarch.AMD64:
			err = problem.New("a Vagrant lab has only amd64 machines, and the "+string(role)+" image is for "+arch, "use 'imgbuild lab up --provider=libvirt'")
		case l.state.Provider == QEMU:
			err = vm.QEMU{Arch: arch}.Check()
		case isLibvirt:
			err = host.CheckArch(arch)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
