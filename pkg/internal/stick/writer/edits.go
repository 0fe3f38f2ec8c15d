package writer

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/stickedits"
	"imgbuild/internal/sys/atomicfile"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/build"
	"imgbuild/pkg/internal/cache"
	"imgbuild/pkg/internal/cluster/admin"
	"imgbuild/pkg/internal/cluster/clusterdir"
	"imgbuild/pkg/internal/output"
	"imgbuild/pkg/internal/stick"
)

// maxFATFile is the size of the largest file on FAT32.
const maxFATFile = 1<<32 - 1

// Edits says what a stick carries of a cluster directory.
type Edits struct {
	Directory *clusterdir.Cluster
	// Blueprint may give other sources for the container images, and further images.
	Blueprint string
	// Arch is the one architecture to take the images for, if any is.
	Arch                  string
	NoImages, KeepRemoved bool
	// TTL is zero for edits that never expire.
	TTL time.Duration
}

// WriteEdits asks no cluster. It returns what it has written, and the directory's notices.
func (s Stick) WriteEdits(ctx context.Context, request Edits) (edits stickedits.Edits, notices problem.List, err error) {
	kind, err := kindOf(s.Path)
	if err != nil {
		return edits, nil, err
	}
	path, content := s.Path, output.Content{Kind: output.EditsStick, Cluster: request.Directory.Join().AllPins()}
	if kind == folder {
		path, content.Kind = filepath.Join(s.Path, stickedits.Dir, stickedits.File), output.Edits
	}
	if kind != device {
		if err := s.prepare(path, content); err != nil {
			return edits, nil, err
		}
	}
	edits, notices, err = request.describe(ctx, s.Force)
	if err != nil {
		return edits, nil, err
	}
	store, err := cache.Open()
	if err != nil {
		return edits, nil, err
	}
	defer store.Close()
	archives, remove, err := store.Scratch()
	if err != nil {
		return edits, nil, err
	}
	defer remove()
	if !request.NoImages {
		source := build.Source{Cluster: request.Directory.Dir(), Blueprint: request.Blueprint, Arch: request.Arch}
		if edits.Images, err = build.ExportImages(ctx, store, source, archives, s.Display); err != nil {
			return edits, nil, err
		}
	}
	text, err := request.sign(ctx, &edits)
	if err != nil {
		return edits, nil, err
	}
	fill := func(top string) error { return s.writeEditsFolder(top, edits, text, archives) }
	if kind == folder {
		return edits, notices, s.Display.Step("Copying the edits", func() error { return fill(s.Path) })
	}
	size := int64(len(text))
	for _, image := range edits.Images {
		if size += image.Size; image.Size > maxFATFile {
			return edits, nil, problem.Errorf("%s is too large for FAT", image.Name).WithRemedy("mount a stick with exFAT or ext4, and name its folder")
		}
	}
	return edits, notices, s.writeTreeImage(ctx, kind, size, fill)
}

// describe returns the edits without their images and their time.
func (e Edits) describe(ctx context.Context, force bool) (edits stickedits.Edits, notices problem.List, err error) {
	keys, err := e.Directory.EnvelopeKeys(stickedits.KeyPurpose)
	if err != nil {
		return edits, nil, err
	}
	spec, notices, err := e.Directory.Compile()
	if err != nil {
		return edits, nil, err
	}
	edits = stickedits.Edits{
		Cluster: spec.Cluster.Name, CAPins: e.Directory.Join().AllPins(), By: admin.OperatorName(),
		Force: force, KeepRemoved: e.KeepRemoved, KeepImages: e.NoImages,
	}
	for _, commit := range e.Directory.Checkout().Commits(ctx, admin.SearchedCommits) {
		edits.Commits = append(edits.Commits, clusterstate.ShortCommit(commit))
	}
	if edits.Revocations, err = e.Directory.Revocations(); err != nil {
		return edits, nil, err
	}
	var sealed bytes.Buffer
	encoded, encodeErr := spec.Encode()
	sealer, err := keys.Seal(&sealed)
	if err := cmp.Or(encodeErr, err); err != nil {
		return edits, nil, err
	}
	_, err = sealer.Write(encoded)
	err = errors.Join(err, sealer.Close())
	edits.Spec = sealed.Bytes()
	return edits, notices, err
}

// sign gives the edits their time.
func (e Edits) sign(ctx context.Context, edits *stickedits.Edits) ([]byte, error) {
	authority, err := e.Directory.Authority()
	if err != nil {
		return nil, err
	}
	if edits.Time, err = e.Directory.Checkout().NewStick(ctx); err != nil {
		return nil, err
	}
	if e.TTL > 0 {
		edits.Expires = edits.Time.Add(e.TTL).Truncate(time.Second)
	}
	return edits.Sign(authority)
}

// writeEditsFolder leaves the stick its earlier edits until the new ones are whole.
func (s Stick) writeEditsFolder(top string, edits stickedits.Edits, text []byte, archives string) error {
	dir := filepath.Join(top, stickedits.Dir)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	kept := map[string]bool{}
	for _, image := range edits.Images {
		name := stickedits.ArchiveName(image.SHA256)
		kept[name] = true
		if err := atomicfile.Copy(filepath.Join(dir, name), filepath.Join(archives, image.Arch, image.File), 0o600); errors.Is(err, syscall.ENOSPC) {
			return problem.Errorf("%s has no room for %s", top, image.Name).WithRemedy("delete %s there, or use a larger stick", stickedits.Dir)
		} else if err != nil {
			return err
		}
	}
	if err := atomicfile.Write(filepath.Join(dir, stickedits.File), text, 0o600); err != nil {
		return err
	}
	earlier, err := fs.Glob(os.DirFS(dir), stickedits.ArchiveName("*"))
	for _, name := range earlier {
		if !kept[name] {
			err = errors.Join(err, fileio.Remove(filepath.Join(dir, name)))
		}
	}
	return errors.Join(err, stick.Content{SigningKey: s.SigningKey, Expires: edits.Expires}.WriteFolder(top))
}
