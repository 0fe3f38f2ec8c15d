package validate

import (
	"cmp"
	"os"

	"imgbuild/internal/osimage/distro"
	"imgbuild/internal/text/textfile"
	"imgbuild/pkg/blueprint"
	"imgbuild/pkg/internal/image/ignition"
	"imgbuild/pkg/internal/image/nodecheck"
)

// Options say what a file is checked for.
type Options struct {
	// Distro goes before a blueprint's own, unless it is empty.
	Distro string
	// FilesDir is where a Butane file's local includes start, in place of its own folder.
	FilesDir string
	// Beside are the files that are checked in the same command. A config is checked for the blueprints among them.
	Beside []string
}

// target returns the image that a config is checked for, and the files that are in it.
func (o Options) target() (nodecheck.Image, nodecheck.Config) {
	image := nodecheck.Image{Distro: cmp.Or(o.Distro, distro.Debian), Assumed: true}
	var files nodecheck.Config
	for _, path := range o.Beside {
		bp, isBlueprint := readBlueprint(o.Distro, path)
		if !isBlueprint {
			continue
		}
		packages := image.Packages
		image = nodecheck.ImageOf(bp)
		image.Packages = append(image.Packages, packages...)
		files.AddBlueprint(bp)
	}
	return image, files.WithoutPlaces()
}

// shippedImages returns the names of the container images in the blueprints.
func (o Options) shippedImages() (names []string) {
	for _, path := range o.Beside {
		if bp, isBlueprint := readBlueprint(o.Distro, path); isBlueprint {
			for _, image := range bp.Containers {
				names = append(names, cmp.Or(image.Name, image.Source))
			}
		}
	}
	return names
}

// readBlueprint leaves a file's mistakes to its own report. It does not use up a pipe.
func readBlueprint(base, path string) (bp *blueprint.Blueprint, ok bool) {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return nil, false
	}
	text, err := textfile.Read(path, ignition.MaxSize)
	if err != nil || !tomlStart.Match(text) {
		return nil, false
	}
	bp, err = blueprint.ParseFor(base, path, text)
	return bp, err == nil
}

func (r *Report) checkOnNode(files nodecheck.Config, image nodecheck.Image) error {
	r.Notices = append(r.Notices, nodecheck.Notices(files, image)...)
	return nodecheck.Check(files, image)
}
