package build

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"

	"golang.org/x/sync/errgroup"

	"imgbuild/internal/sys/atomicfile"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/sys/filesum"
	"imgbuild/pkg/internal/build/sbom"
	"imgbuild/pkg/internal/image"
	"imgbuild/pkg/internal/image/blockmap"
	"imgbuild/pkg/internal/image/checksums"
	"imgbuild/pkg/internal/image/vagrantbox"
	"imgbuild/pkg/nodeconfig"
)

// plan names the files that a build writes for a format.
func (r Request) plan(format string, secret bool) Image {
	path := r.path(format)
	built := Image{Format: format, Path: path, Secret: secret, SBOM: path + sbom.Suffix, Checksums: path + checksums.Suffix}
	built.cluster = r.cluster
	if r.Compress && format == image.Raw {
		built.Compressed = path + compressedSuffix
	}
	return built
}

// listed are the files beside an image that its checksums cover.
func (i Image) listed() []string {
	paths := []string{i.Compressed, i.SBOM}
	switch i.Format {
	case image.Raw:
		paths = append(paths, i.Path+blockmap.Suffix)
	case image.OSTree:
		paths = append(paths, i.Path+image.OSTreeConfigSuffix)
	}
	return slices.DeleteFunc(paths, func(path string) bool { return path == "" })
}

// files are all that belong to an image. A box's catalogue holds a path and a time, so the checksums leave it out.
func (i Image) files() []string {
	paths := append(i.listed(), i.Path, i.Checksums)
	if i.Format == image.Vagrant {
		paths = append(paths, i.Path+vagrantbox.CatalogueSuffix)
	}
	return paths
}

// writeRecords writes all that lies beside a finished image. The image's digest may be unknown.
func writeRecords(ctx context.Context, image Image, digest string, contents sbom.Contents) error {
	if err := removeStaleCopy(image.Path); err != nil {
		return err
	}
	var files []checksums.File
	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(func() error { return writeCompanions(groupCtx, image.Path, image.Format, digest, contents.Image) })
	group.Go(func() error {
		if image.Compressed == "" {
			return nil
		}
		return compress(groupCtx, image.Path)
	})
	group.Go(func() (err error) {
		files, err = filesOf(groupCtx, image, digest)
		return err
	})
	group.Go(func() error {
		bill, err := sbom.SPDX(contents)
		if err != nil {
			return err
		}
		return atomicfile.Write(image.SBOM, bill, 0o644)
	})
	if err := group.Wait(); err != nil {
		return err
	}
	return image.writeChecksums(ctx, files)
}

func (i Image) writeChecksums(ctx context.Context, files []checksums.File) error {
	for _, path := range i.listed() {
		files = append(files, checksums.File{Path: path})
	}
	return checksums.Write(ctx, i.Path, files, i.cluster, i.mode())
}

// filesOf returns an image's file, or those in its folder.
func filesOf(ctx context.Context, built Image, digest string) (files []checksums.File, err error) {
	if !image.IsFolder(built.Format) {
		if digest == "" {
			digest, err = filesum.OfFile(ctx, built.Path)
		}
		return []checksums.File{{Path: built.Path, SHA256: digest}}, err
	}
	err = filepath.WalkDir(built.Path+"/", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			files = append(files, checksums.File{Path: path})
		}
		return err
	})
	return files, err
}

// WriteCompanions writes the files that lie beside a personalised image, and change with it.
// It renews checksums that a build has left there, and starts none.
func WriteCompanions(ctx context.Context, path string, info image.Info, secret bool) error {
	if err := errors.Join(removeStaleCopy(path), writeCompanions(ctx, path, info.Format, "", info.Image)); err != nil {
		return err
	}
	if !fileio.Exists(path + checksums.Suffix) {
		return nil
	}
	image := Image{Format: info.Format, Path: path, Secret: secret}
	if sbom.Describes(path+sbom.Suffix, info.Commit) {
		image.SBOM = path + sbom.Suffix
	}
	return image.writeChecksums(ctx, []checksums.File{{Path: path}})
}

func writeCompanions(ctx context.Context, path, format, digest string, described nodeconfig.Image) (err error) {
	switch format {
	case image.Vagrant:
		if digest == "" {
			if digest, err = filesum.OfFile(ctx, path); err != nil {
				return err
			}
		}
		return vagrantbox.WriteCatalogue(path, digest, described)
	case image.Raw:
		return blockmap.WriteBeside(ctx, path)
	}
	return nil
}
