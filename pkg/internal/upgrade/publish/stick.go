package publish

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"imgbuild/internal/api/release"
	"imgbuild/internal/sys/blockdev"
	"imgbuild/internal/sys/command"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/nodeconfig"
)

// Bundle is the part of a repository that takes nodes to one release.
type Bundle struct {
	// Releases are the releases that nodes take from it: one for each role, architecture and blueprint.
	Releases []release.Release
	// Size is that of its files, at most.
	Size int64

	source release.Source
	index  release.Index
	// files are by path, with the digest of those that have a signed one.
	files map[string]string
}

// Pack finds the files for a release, which is the newest if sequence is 0. role may be empty.
// whole adds every object, for nodes that run a commit with no delta.
func Pack(ctx context.Context, source release.Source, sequence int, role nodeconfig.Role, whole bool) (Bundle, error) {
	index, sequence, err := IndexAsOf(ctx, source, sequence)
	if err != nil {
		return Bundle{}, err
	}
	// The earlier statements go along, so that a node can tell which release it runs.
	index.Releases = slices.DeleteFunc(index.Releases, func(s release.Signed) bool { return s.Sequence > sequence || role != "" && s.Role != role })
	c := Bundle{source: source, index: index, files: map[string]string{}, Size: release.MaxIndexSize}
	for _, signed := range index.Releases {
		if current, _ := index.For(signed.OS(), sequence); current.Sequence != signed.Sequence {
			continue
		}
		if err := signed.Verify(signed.Key); err != nil {
			return c, err
		}
		c.Releases = append(c.Releases, signed.Release)
		for _, delta := range signed.Deltas {
			c.files[release.DeltaPath(delta.From, signed.Commit)] = delta.SHA256
			c.Size += delta.Download
		}
		if whole {
			if err := c.addObjects(ctx, signed.Release); err != nil {
				return c, err
			}
		}
	}
	switch {
	case len(c.Releases) == 0:
		return c, problem.Errorf("%s has no %s build up to release %d", source, role, sequence).WithRemedy("see 'imgbuild release list'")
	case len(c.files) == 0:
		return c, problem.Errorf("release %d has no delta, as no build of its role and architecture came before it", sequence).WithRemedy("give --whole")
	}
	for _, r := range c.Releases {
		if r.BootImage.SealingKey != "" {
			c.files[r.BootImage.Path()], c.Size = r.BootImage.SHA256, c.Size+release.MaxBootImageOutline
		}
	}
	return c, nil
}

// IndexAsOf reads an index that has a release, and turns 0 into the newest one's number.
func IndexAsOf(ctx context.Context, source release.Source, sequence int) (release.Index, int, error) {
	index, err := source.Index(ctx)
	switch {
	case errors.Is(err, fs.ErrNotExist) && source.IsURL():
		return index, 0, problem.Errorf("%s has no %s", source, release.IndexFile).
			WithRemedy("give the URL of the repository's own folder, which under 'imgbuild serve' ends in /releases")
	case errors.Is(err, fs.ErrNotExist), err == nil && index.Newest() == 0:
		return index, 0, problem.Errorf("%s holds no release", source).
			WithRemedy("make one with 'imgbuild release create', or give --repo the folder, or the http:// URL, that has %s", release.IndexFile)
	case err != nil:
		return index, 0, err
	case sequence > index.Newest():
		return index, 0, problem.Errorf("%s has no release %d, and its newest is %d", source, sequence, index.Newest()).
			WithRemedy("see 'imgbuild release list'")
	case sequence == 0:
		sequence = index.Newest()
	}
	return index, sequence, nil
}

func (c *Bundle) addObjects(ctx context.Context, r release.Release) error {
	const cluster = 32 << 10 // The most that FAT wastes on a file.
	objects, err := readList[string](ctx, c.source, objectsPath(r.Commit))
	for _, path := range objects {
		if !objectPath.MatchString(path) {
			return problem.Errorf("%s in %s is damaged", objectsPath(r.Commit), c.source).WithRemedy("copy the repository again")
		}
		c.files[path] = ""
	}
	c.files["config"] = ""
	c.Size += r.Whole.Download + int64(len(objects))*cluster
	return err
}

// WriteFolder replaces the releases on a stick that is mounted at top, and leaves its other files.
// Until the new ones are whole, it keeps those that it had.
func (c Bundle) WriteFolder(ctx context.Context, top string) error {
	dir := filepath.Join(top, release.StickDir)
	if _, err := os.Stat(filepath.Join(dir, "contents")); err == nil {
		return problem.Errorf("%s is a whole repository, which this would replace", dir).WithRemedy("name another folder")
	}
	partial := dir + ".partial"
	if err := errors.Join(os.RemoveAll(partial), os.MkdirAll(partial, 0o755)); err != nil {
		return err
	}
	defer os.RemoveAll(partial)
	var stat unix.Statfs_t
	if unix.Statfs(partial, &stat) == nil && int64(stat.Bavail)*stat.Bsize < c.Size {
		return problem.Errorf("%s has %s free, and the release needs up to %s", top, blockdev.Size(int64(stat.Bavail)*stat.Bsize), blockdev.Size(c.Size)).
			WithRemedy("delete an earlier %s there, use a larger stick, or give --role", release.StickDir)
	}
	for name, digest := range c.files {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := c.copy(ctx, name, digest, filepath.Join(partial, name)); err != nil {
			return err
		}
	}
	if err := errors.Join(writeIndex(partial, c.index), command.Run(ctx, "sync", "--file-system", "--", partial)); err != nil {
		return err
	}
	if err := os.RemoveAll(filepath.Join(dir, release.IndexFile)); err != nil {
		return err
	}
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	return errors.Join(os.Rename(partial, dir), command.Run(ctx, "sync", "--file-system", "--", top))
}

func (c Bundle) copy(ctx context.Context, name, digest, target string) error {
	in, _, err := c.source.Open(ctx, name, 0)
	if err != nil {
		return err
	}
	defer in.Close()
	if err := os.MkdirAll(filepath.Dir(target), 0o755); err != nil {
		return err
	}
	out, err := os.Create(target)
	if err != nil {
		return err
	}
	hash := sha256.New()
	_, err = io.Copy(io.MultiWriter(out, hash), io.LimitReader(in, c.Size))
	if err == nil && digest != "" && hex.EncodeToString(hash.Sum(nil)) != digest {
		kind := "delta"
		if strings.HasPrefix(name, "boot/") {
			kind = "boot image"
		}
		err = problem.Errorf("%s in %s is not the %s that was signed", name, c.source, kind).WithRemedy("copy the repository again")
	}
	return errors.Join(err, out.Close())
}
