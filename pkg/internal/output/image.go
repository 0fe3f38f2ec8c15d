package output

import (
	"bytes"
	"context"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/sys/filesum"
	"imgbuild/pkg/internal/build/sbom"
	"imgbuild/pkg/internal/image"
	"imgbuild/pkg/internal/image/blockmap"
	"imgbuild/pkg/internal/image/checksums"
	"imgbuild/pkg/internal/image/personalize"
	"imgbuild/pkg/nodeconfig"
)

// Image describes an image with that node config. The role is empty for one that is not imgbuild's.
func Image(role nodeconfig.Role, format string, sealed bool, node nodeconfig.Config) Content {
	kind := fmt.Sprintf("a %s's %s image", role, format)
	if role == "" {
		kind = fmt.Sprintf("another system's %s image", format)
	}
	return Content{Kind: Kind(kind), Cluster: node.Join.AllPins(), Sealed: sealed}
}

func readImage(path string) Content {
	info, embedded, err := image.Read(path)
	if err != nil {
		return Content{}
	}
	node, _, err := personalize.NodeConfig(embedded)
	content := Image(info.Image.Role, info.Format, info.SealingKey != "", node)
	switch {
	case info.Booted:
		content.Use = "has booted"
	case info.Altered:
		content.Use = "another tool has changed"
	case err != nil && !info.Foreign():
		content.Use = "has a config that cannot be read"
	case image.IsFolder(info.Format):
		content.Use = addedFile(path)
	}
	return content
}

// addedFile finds a file in an output folder that the build did not write.
func addedFile(dir string) (use string) {
	listed := checksums.Read(dir)
	if len(listed) == 0 {
		return ""
	}
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		// ostree leaves an empty lock file in a repository that it has read.
		if err == nil && entry.Type().IsRegular() && listed[path] == "" && !isBlank(path) {
			use = "has a file of yours, " + strings.TrimPrefix(path, dir+"/")
			return fs.SkipAll
		}
		return nil
	})
	return use
}

const zstdMagic = "\x28\xb5\x2f\xfd"

// readRecordedImage knows what cannot describe itself by the checksums that its build left: a
// compressed disk, and an image of an RPM base.
func readRecordedImage(path string) Content {
	imagePath, compressed := strings.CutSuffix(path, ".zst")
	listed := checksums.Read(imagePath)
	if listed[path] == "" || listed[imagePath+sbom.Suffix] == "" {
		return Content{}
	}
	if compressed && bytes.HasPrefix(readHead(path), []byte(zstdMagic)) {
		return Content{Kind: CompressedDisk, Cluster: checksums.Cluster(imagePath)}
	} else if compressed {
		return Content{}
	}
	role, _, _ := strings.Cut(filepath.Base(imagePath), ".")
	content := Image(nodeconfig.Role(role), image.FormatOfName(imagePath), false, nodeconfig.Config{})
	content.Cluster = checksums.Cluster(imagePath)
	if digest, err := filesum.OfFile(context.Background(), path); err != nil || digest != listed[path] {
		content.Use = "has booted or was changed"
	}
	return content
}

// IsImageFile holds for a file that is kept as an image, and does not stand for a disk.
func IsImageFile(path string) bool {
	if image.FormatOfName(path) == image.ISO && !isBlank(path) {
		return true
	}
	return fileio.Exists(path+checksums.Suffix) || fileio.Exists(path+blockmap.Suffix)
}
