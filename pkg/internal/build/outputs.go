package build

import (
	"imgbuild/pkg/internal/build/sbom"
	"imgbuild/pkg/internal/image"
	"imgbuild/pkg/internal/image/blockmap"
	"imgbuild/pkg/internal/image/checksums"
	"imgbuild/pkg/internal/image/vagrantbox"
	"imgbuild/pkg/internal/output"
	"imgbuild/pkg/nodeconfig"
)

// outputs lists all that a build writes for one format.
func (r Request) outputs(format string, node nodeconfig.Config) []output.Output {
	path := r.path(format)
	beside := func(suffix string, kind output.Kind) output.Output {
		return output.Output{Path: path + suffix, Content: output.Content{Kind: kind, Cluster: node.Join.AllPins()}, Force: r.Force}
	}
	var outputs []output.Output
	if format == image.OSTree {
		outputs = append(outputs, beside(image.OSTreeConfigSuffix, output.Ignition))
	}
	if r.ManifestOnly {
		return append(outputs, beside(manifestSuffix, output.Manifest))
	}
	outputs = append(WithCompanions(output.Output{Path: path, Content: output.Image(r.Role, format, r.Sealed, node), Force: r.Force}, format), outputs...)
	outputs = append(outputs, beside(sbom.Suffix, output.SBOM))
	// An earlier build's copy is removed if it is not replaced.
	if format == image.Raw && (r.Compress || checksums.Lists(path, path+compressedSuffix)) {
		outputs = append(outputs, beside(compressedSuffix, output.CompressedDisk))
	}
	return outputs
}

// WithCompanions returns an image and the files that WriteCompanions may write beside it.
func WithCompanions(main output.Output, format string) []output.Output {
	beside := func(suffix string, kind output.Kind) output.Output {
		return output.Output{Path: main.Path + suffix, Content: output.Content{Kind: kind}, Force: main.Force}
	}
	outputs := []output.Output{main, beside(checksums.Suffix, output.Checksums)}
	switch format {
	case image.Raw:
		outputs = append(outputs, beside(blockmap.Suffix, output.BlockMap))
	case image.Vagrant:
		outputs = append(outputs, beside(vagrantbox.CatalogueSuffix, output.Catalogue))
	}
	return outputs
}
