package personalize

import (
	"path/filepath"
	"slices"

	"github.com/coreos/ignition/v2/config/v3_5/types"

	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/cluster/inventory"
	"imgbuild/pkg/internal/image"
	"imgbuild/pkg/internal/image/ignition"
	"imgbuild/pkg/internal/input/field"
	"imgbuild/pkg/nodeconfig"
)

// sharing says what other machines get too.
type sharing struct {
	// image is set if the command gives its image to each row.
	image bool
	// configs are the configs that other rows get.
	configs []*ignition.Config
	// nameIsGenerated is set if the name is not the user's choice.
	nameIsGenerated bool
}

func sharedIdentity(path, remedy string) error {
	return problem.New("several machines would have the same "+path, remedy)
}

// checkIdentities refuses a machine ID or an SSH host key, unless it is for one named machine.
// embedded and old are the configs that the image has already.
func (r *renderer) checkIdentities(embedded types.Config, old nodeconfig.Config) {
	isNamed := r.Node.Name != "" || hasFile(r.merged, "/etc/hostname")
	isForOne := isNamed && !r.target.Outside
	for _, config := range r.configs {
		if isForOne && !slices.Contains(r.shared.configs, config) {
			continue
		}
		for _, path := range ignition.Identities(config.Spec()) {
			r.problems.Add(sharedIdentity(path, "remove it from the config, and each machine makes its own; "+
				"or give it to one machine, with --name or in a Butane file that only its row names"))
		}
	}
	isRenamed := old.Name != "" && old.Name != r.Node.Name && !r.shared.nameIsGenerated
	if isForOne && !r.shared.image && !isRenamed {
		return
	}
	for _, path := range ignition.Identities(embedded) {
		if !hasFile(r.declared, path) {
			r.problems.Add(sharedIdentity(path, "the image holds it already: start from one that was built without it"))
		}
	}
}

// isInOtherRow reports whether a row beside m names that Butane file.
func isInOtherRow(dir string, m inventory.Machine, butane string) (bool, error) {
	file, err := inventory.ReadDir(dir)
	if err != nil {
		return false, err
	}
	isSame := func(name string) bool { return filepath.Clean(name) == filepath.Clean(butane) }
	return slices.ContainsFunc(file.Machines(), func(other inventory.Machine) bool {
		return other.Name != m.Name && slices.ContainsFunc(other.Butane, isSame)
	}), nil
}

// LoadFor is Load for a finished image.
func LoadFor(info image.Info, opts Options) (*Site, error) {
	if info.Foreign() && info.Format == image.ISO {
		opts.Base = ignition.CoreOS
	}
	if opts.SealingKey != "" && info.SealingKey == "" {
		return nil, problem.Problem{Field: "--sealing-key", Cause: "this image is not sealed", Remedy: "build it again with --sealed"}
	}
	return Load(opts)
}

// RenderFor returns the config to embed in a finished image, in place of the one that it has.
func (s *Site) RenderFor(info image.Info, embedded []byte) (Result, error) {
	if info.Foreign() {
		return s.renderCoreOS(embedded)
	}
	result, err := s.Render(Target{Role: info.Image.Role, Format: info.Format, Live: image.IsLive(info.Format), Embedded: embedded,
		SealingKey: info.SealingKey})
	if err != nil {
		return result, err
	}
	return result, result.CheckImage(info)
}

// MaskImage hides the secrets of URLs in an image's kernel arguments.
func MaskImage(image nodeconfig.Image) nodeconfig.Image {
	image.KernelArgs = slices.Clone(image.KernelArgs)
	for i, argument := range image.KernelArgs {
		image.KernelArgs[i] = field.MaskKernelArgument(argument)
	}
	return image
}
