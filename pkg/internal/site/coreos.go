package site

import (
	"imgbuild/internal/netconf"
	"imgbuild/internal/problem"
	"imgbuild/pkg/internal/ignition"
)

// renderCoreOS lays the flags over the config of a stock CoreOS ISO, which has no agent of ours.
func (s *Site) renderCoreOS(embedded []byte) (Result, error) {
	r := &renderer{Site: s}
	var err error
	if r.merged, err = ignition.Decode(embedded); err != nil {
		return Result{}, err
	}
	for _, flag := range []struct {
		name  string
		given bool
	}{
		{"--cluster", s.cluster != nil}, {"--label", len(s.node.Labels) > 0}, {"--join-url", s.node.Join.URL != ""},
		{"--install-to", s.node.Install.To != ""}, {"--wipe", s.node.Install.Wipe},
	} {
		if flag.given {
			r.problems.Add(problem.Problem{Field: flag.name, Cause: "a CoreOS ISO has nothing of imgbuild's that would read this",
				Remedy: "leave it out (and unset IMGBUILD_CLUSTER), or build an image with --distro=fedora-43"})
		}
	}
	r.layerConfigs()
	if s.node.Name != "" {
		r.layerFile("/etc/hostname", []byte(s.node.Name+"\n"), 0o644)
	}
	if len(s.sshKeys) > 0 {
		r.layerKeys("core", s.sshKeys)
	}
	network, problems := netconf.Check(s.node.Network)
	r.problems.Add(problems)
	r.layerKeyfiles(network)
	if err := r.problems.Err(); err != nil {
		return Result{}, err
	}
	if r.Ignition, err = ignition.EncodeForAny(r.merged); err != nil {
		return Result{}, err
	}
	r.Secret, err = ignition.MayHoldSecret(r.Ignition)
	return r.Result, err
}
