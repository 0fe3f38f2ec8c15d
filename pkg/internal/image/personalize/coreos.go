package personalize

import (
	"reflect"
	"slices"

	"github.com/coreos/ignition/v2/config/v3_5/types"

	"imgbuild/internal/osimage/netconf"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/image/ignition"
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
		{"--cluster or IMGBUILD_CLUSTER", s.cluster != nil}, {"--label", len(s.node.Labels) > 0}, {"--join-url", s.node.Join.URL != ""},
		{"--install-to", s.node.Install.To != ""}, {"--wipe", s.node.Install.Wipe}, {"--release-key", len(s.node.ReleaseKeys) > 0},
	} {
		if flag.given {
			r.problems.Add(problem.Problem{Field: flag.name, Cause: "a CoreOS ISO has nothing of imgbuild's that would read this",
				Remedy: "leave it out, or build an image with --distro=fedora-44"})
		}
	}
	// Nothing records the earlier flags, so new ones could only replace them all.
	if !reflect.ValueOf(s.node.Network).IsZero() && slices.ContainsFunc(r.merged.Storage.Files, func(file types.File) bool { return netconf.IsKeyfile(file.Path) }) {
		r.problems.Add(problem.New("this ISO has network settings from imgbuild already", "start from the stock ISO, and give all network flags at once"))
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
