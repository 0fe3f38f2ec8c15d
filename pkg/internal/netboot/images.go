package netboot

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"imgbuild/internal/osimage/bootlayout"
	"imgbuild/internal/osimage/cpuarch"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/build/ipxe"
	"imgbuild/pkg/internal/image"
	"imgbuild/pkg/internal/image/personalize"
	"imgbuild/pkg/nodeconfig"
)

// image is a PXE image. Its files are held open, so a new build in its folder changes nothing
// until the server starts again.
type servedImage struct {
	path     string
	info     image.Info
	embedded []byte
	node     nodeconfig.Config
	files    map[string]*os.File
	loaders  map[string][]byte
}

// imageKind is what tells the images of one server apart.
type imageKind struct {
	role nodeconfig.Role
	arch string
}

type images map[imageKind]*servedImage

// openImages takes a folder that holds PXE images, or is one.
func openImages(dir string) (images, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, problem.Errorf("--images: %w", err).WithRemedy("name the folder that 'imgbuild build --format=pxe' wrote to")
	}
	paths := []string{dir}
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), ".") {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	found := images{}
	var errs []error
	for _, path := range paths {
		if _, err := os.Stat(filepath.Join(path, image.PXEScript)); err != nil {
			continue
		}
		next, err := openImage(path)
		if kind := (imageKind{next.info.Image.Role, next.info.Image.Arch}); found[kind] != nil {
			next.close()
			err = errors.Join(err, problem.Errorf("%s and %s both have the role %s on %s", found[kind].path, path, kind.role, kind.arch).
				WithRemedy("keep one of them there"))
		} else if kind.role != "" {
			found[kind] = next
		}
		errs = append(errs, err)
	}
	if err := errors.Join(append(errs, found.checkInstalls())...); err != nil || len(found) > 0 {
		return found, err
	}
	return nil, problem.Errorf("%s holds no PXE image", dir).
		WithRemedy("run 'imgbuild build --role=worker --format=pxe -o %s', and the same for controlplane", dir)
}

// checkInstalls is needed because a row does not say which architecture its machine has.
func (all images) checkInstalls() error {
	for kind, one := range all {
		if other := all[imageKind{kind.role, cpuarch.Other(kind.arch)}]; other != nil && one.node.Install != other.node.Install {
			return problem.Errorf("%s and %s install to different disks", min(one.path, other.path), max(one.path, other.path)).
				WithRemedy("build both without [install] and --install-to, and name the disks in the inventory")
		}
	}
	return nil
}

func openImage(path string) (i *servedImage, err error) {
	i = &servedImage{path: path, files: map[string]*os.File{}, loaders: map[string][]byte{}}
	if i.info, i.embedded, err = image.Read(path); err != nil {
		return i, err
	}
	if secret, err := personalize.MayHoldSecret(i.embedded); err != nil {
		return i, fmt.Errorf("%s: %w", path, err)
	} else if secret {
		return i, problem.Errorf("%s holds secrets, or files that may be some, and anyone on the network could have them", path).
			WithRemedy("build it without --cluster, --butane, --ignition, passwords and IMGBUILD_CLUSTER, and give your configs to 'imgbuild serve --butane'")
	}
	if i.node, _, err = personalize.NodeConfig(i.embedded); err == nil && i.node.Network.Address != "" {
		err = problem.Errorf("%s has the static address %s, which several machines cannot share", path, i.node.Network.Address).
			WithRemedy("give addresses in the inventory")
	}
	errs := []error{err, ipxe.CheckArgs(i.info.KernelArgs)}
	names := []string{image.PXEKernel, image.PXEInitramfs, bootlayout.RootFile}
	if i.isSealed() {
		names = []string{image.PXESignedImage, bootlayout.RootFile}
	}
	for _, name := range names {
		i.files[name], err = os.Open(filepath.Join(path, name))
		errs = append(errs, incomplete(err))
	}
	for _, name := range image.PXELoaders(i.info.Image.Arch) {
		i.loaders[name], err = os.ReadFile(filepath.Join(path, name))
		errs = append(errs, incomplete(err))
	}
	return i, errors.Join(errs...)
}

func (i *servedImage) isSealed() bool { return i.info.SealingKey != "" }

func incomplete(err error) error {
	if err != nil {
		return problem.Errorf("%w", err).WithRemedy("copy or build the PXE image again")
	}
	return nil
}

func (i *servedImage) close() {
	for _, file := range i.files {
		_ = file.Close()
	}
}

func (all images) close() {
	for _, i := range all {
		i.close()
	}
}

func (all images) withCommit(commit string) *servedImage {
	for _, i := range all {
		if i.info.Commit == commit {
			return i
		}
	}
	return nil
}

func (all images) sorted() []*servedImage {
	return slices.SortedFunc(maps.Values(all), func(a, b *servedImage) int { return strings.Compare(a.path, b.path) })
}

// ofRole returns a role's images, one for each architecture.
func (all images) ofRole(role nodeconfig.Role) []*servedImage {
	return slices.DeleteFunc(all.sorted(), func(i *servedImage) bool { return i.info.Image.Role != role })
}

// arches returns those that there is an image for.
func (all images) arches() (arches []string) {
	for kind := range all {
		arches = append(arches, kind.arch)
	}
	return arches
}

func (all images) String() string {
	var paths []string
	for _, i := range all.sorted() {
		paths = append(paths, i.path)
	}
	return strings.Join(paths, " and ")
}
