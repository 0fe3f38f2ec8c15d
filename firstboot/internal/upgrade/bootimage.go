package upgrade

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"imgbuild/internal/api/release"
	"imgbuild/internal/osimage/uki"
	"imgbuild/internal/sys/atomicfile"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/text/problem"
)

// bootImageDir holds the signed boot image of the release that a sealed node has fetched.
const bootImageDir = "/var/lib/imgbuild/boot-image"

func (m *Machine) bootImagePath(commit string) string {
	return m.path(bootImageDir + "/" + commit + ".efi")
}

// stageBootImage puts a release's signed image together, from its outline and its commit.
func (m *Machine) stageBootImage(ctx context.Context, source release.Source, r release.Release) error {
	if m.Sealed == nil {
		return nil
	}
	outline, err := readOutline(ctx, source, r)
	if err != nil {
		return err
	}
	parts := m.path(bootImageDir + "/parts")
	if err := errors.Join(os.RemoveAll(m.path(bootImageDir)), os.MkdirAll(parts, 0o700)); err != nil {
		return err
	}
	defer os.RemoveAll(parts)
	if err := m.checkFree(r.String(), bootImageDir[1:], 2*outline.Size); err != nil {
		return err
	}
	locate := func(path string) (string, error) {
		return filepath.Join(parts, filepath.Base(path)), m.system().CheckOut(ctx, r.Commit, path, parts)
	}
	return Refuse(atomicfile.Fill(m.bootImagePath(r.Commit), 0o600, func(file *os.File) error { return outline.Fill(file, locate) }))
}

func readOutline(ctx context.Context, source release.Source, r release.Release) (outline uki.Outline, err error) {
	wrong := Refuse(problem.Errorf("the boot image of %s is missing, or not the one that was signed", r).WithRemedy("copy the repository again"))
	file, _, err := source.Open(ctx, r.BootImage.Path(), 0)
	if errors.Is(err, fs.ErrNotExist) {
		return outline, wrong
	} else if err != nil {
		return outline, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, release.MaxBootImageOutline))
	if err != nil {
		return outline, err
	}
	if fmt.Sprintf("%x", sha256.Sum256(text)) != r.BootImage.SHA256 {
		return outline, wrong
	}
	return outline, Refuse(json.Unmarshal(text, &outline))
}

// stagedBootImage returns nil for the commit of a rollback, whose image is still on the ESP.
func (m *Machine) stagedBootImage(commit string) func(io.Writer) error {
	if !fileio.Exists(m.bootImagePath(commit)) {
		return nil
	}
	return func(out io.Writer) error {
		file, err := os.Open(m.bootImagePath(commit))
		if err != nil {
			return err
		}
		defer file.Close()
		_, err = io.Copy(out, file)
		return err
	}
}
