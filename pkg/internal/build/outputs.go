package build

import (
	"imgbuild/pkg/internal/blockmap"
	"imgbuild/pkg/internal/checksums"
	"imgbuild/pkg/internal/embedarea"
	"imgbuild/pkg/internal/output"
	"imgbuild/pkg/internal/sbom"
	"imgbuild/pkg/internal/vagrant"
	"imgbuild/pkg/nodeconfig"
)

// outputs lists all that a build writes for one format.
func (r Request) outputs(format string, node nodeconfig.Config) []output.Output {
	path := r.path(format)
	beside := func(suffix string, kind output.Kind) output.Output {
		return output.Output{Path: path + suffix, Content: output.Content{Kind: kind, Cluster: node.Join.CAPins}, Force: r.Force}
	}
	var outputs []output.Output
	if format == embedarea.OSTree {
		outputs = append(outputs, beside(embedarea.OSTreeConfigSuffix, output.Ignition))
	}
	if r.ManifestOnly {
		return append(outputs, beside(manifestSuffix, output.Manifest))
	}
	outputs = append(WithCompanions(output.Output{Path: path, Content: output.Image(r.Role, format, node), Force: r.Force}, format), outputs...)
	outputs = append(outputs, beside(sbom.Suffix, output.SBOM))
	// An earlier build's copy is removed if it is not replaced.
	if format == embedarea.Raw && (r.Compress || checksums.Lists(path, path+compressedSuffix)) {
		outputs = append(outputs, beside(compressedSuffix, output.CompressedDisk))
	}
	return outputs
}

// WithCompanions returns an image and the files that WriteCompanions may write beside it.
func WithCompanions(image output.Output, format string) []output.Output {
	beside := func(suffix string, kind output.Kind) output.Output {
		return output.Output{Path: image.Path + suffix, Content: output.Content{Kind: kind}, Force: image.Force}
	}
	outputs := []output.Output{image, beside(checksums.Suffix, output.Checksums)}
	switch format {
	case embedarea.Raw:
		outputs = append(outputs, beside(blockmap.Suffix, output.BlockMap))
	case embedarea.Vagrant:
		outputs = append(outputs, beside(vagrant.CatalogueSuffix, output.Catalogue))
	}
	return outputs
}
