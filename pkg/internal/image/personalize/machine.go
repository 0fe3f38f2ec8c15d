package personalize

import (
	"slices"

	"imgbuild/pkg/internal/image"
	"imgbuild/pkg/internal/image/ignition"
	"imgbuild/pkg/internal/input/field"
	"imgbuild/pkg/nodeconfig"
)

// LoadFor is Load for a finished image.
func LoadFor(info image.Info, opts Options) (*Site, error) {
	if info.Foreign() && info.Format == image.ISO {
		opts.Base = ignition.CoreOS
	}
	return Load(opts)
}

// RenderFor returns the config to embed in a finished image, in place of the one that it has.
func (s *Site) RenderFor(info image.Info, embedded []byte) (Result, error) {
	if info.Foreign() {
		return s.renderCoreOS(embedded)
	}
	result, err := s.Render(Target{Role: info.Image.Role, Live: image.IsLive(info.Format), Embedded: embedded})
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
