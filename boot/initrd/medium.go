package initrd

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"imgbuild/boot/install"
	"imgbuild/internal/osimage/bootlayout"
	"imgbuild/internal/sys/command"
	"imgbuild/internal/sys/filesum"
	"imgbuild/internal/sys/jsonfile"
	"imgbuild/internal/text/problem"
)

const (
	mediumDir = runDir + "/medium"
	// holderDir is the volume on which the ISO is a file.
	holderDir = runDir + "/holder"
	// maxISODepth is how many folders down an ISO file is looked for.
	maxISODepth = 3
)

// readOnlyMounts are the filesystems that a medium may have, with options that change nothing.
var readOnlyMounts = []struct{ blkid, driver, options string }{
	{"iso9660", "iso9660", "ro"}, {"vfat", "vfat", "ro"}, {"exfat", "exfat", "ro"}, {"ntfs", "ntfs3", "ro"}, {"ext4", "ext4", "ro,noload"},
}

// mountMediumWith mounts what holds file, if it is there: the ISO, a copy of its files, or
// else the ISO as a file, which is how Ventoy keeps it.
func mountMediumWith(ctx context.Context, file string) bool {
	holds := func() bool { return exists(filepath.Join(mediumDir, file)) }
	return mountFirst(ctx, mediumDir, holds) || mountFirst(ctx, holderDir, func() bool { return mountISOFile(ctx, holds) })
}

// mountFirst leaves the first volume mounted for which wanted holds.
func mountFirst(ctx context.Context, dir string, wanted func() bool) bool {
	for _, filesystem := range readOnlyMounts {
		for _, device := range findVolumes(ctx, "TYPE="+filesystem.blkid) {
			if install.Mount(ctx, device, dir, "-t", filesystem.driver, "-o", filesystem.options) != nil {
				continue
			}
			if wanted() {
				return true
			}
			_ = unix.Unmount(dir, 0)
		}
	}
	return false
}

func mountISOFile(ctx context.Context, wanted func() bool) (found bool) {
	_ = fs.WalkDir(os.DirFS(holderDir), ".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil, entry.IsDir() && strings.Count(path, "/") >= maxISODepth:
			return fs.SkipDir
		case !entry.Type().IsRegular() || !strings.EqualFold(filepath.Ext(path), ".iso"):
		case install.Mount(ctx, filepath.Join(holderDir, path), mediumDir, "-t", "iso9660", "-o", "ro,loop") == nil:
			if found = wanted(); found {
				return fs.SkipAll
			}
			_ = unix.Unmount(mediumDir, 0)
		}
		return nil
	})
	return found
}

// findVolumes returns the devices that have a blkid tag, such as "LABEL=config-2".
func findVolumes(ctx context.Context, tag string) []string {
	// blkid fails when there is none.
	devices, _ := command.Output(exec.CommandContext(ctx, "blkid", "--cache-file", "/dev/null", "--output", "device", "--match-token", tag))
	return strings.Fields(devices)
}

// localRoot is the root image on a mounted medium.
type localRoot string

func (l localRoot) path(ctx context.Context, _ []byte, verified bool) (string, error) {
	// A sealed image runs nothing that it has not checked. One that is mounted has been checked.
	if sealedImage() != nil {
		verified = !exists(imageDir + "/ostree")
	}
	if !verified {
		return string(l), nil
	}
	live, err := readLive()
	if err != nil {
		return "", err
	}
	if digest, err := filesum.OfFile(ctx, string(l)); err != nil || digest != live.SHA256 {
		return "", errors.Join(errDamagedMedium, err)
	}
	return string(l), nil
}

func (l localRoot) ignition(ctx context.Context, args cmdline) (string, error) {
	image, err := l.path(ctx, nil, false)
	if err != nil {
		return "", err
	}
	return programIn(imageDir, args), mountImage(ctx, image)
}

var errDamagedMedium = problem.New("the system on the boot medium is damaged", "write the medium again")

// fillHollow lays the medium's copy of a file over its empty ones in the mounted root image.
func fillHollow(hollow bootlayout.HollowFile) error {
	from, err := os.Open(mediumDir + hollow.From)
	if err != nil {
		return errors.Join(errDamagedMedium, err)
	}
	defer from.Close()
	whole, err := os.Create("/" + hollow.SHA256)
	if err != nil {
		return err
	}
	hash := sha256.New()
	_, err = io.CopyN(io.MultiWriter(whole, hash), from, hollow.Size)
	if err = errors.Join(err, whole.Close()); err != nil || hex.EncodeToString(hash.Sum(nil)) != hollow.SHA256 {
		return errors.Join(errDamagedMedium, err)
	}
	empty, err := os.Stat(imageDir + hollow.Paths[0])
	if err != nil {
		return err
	}
	// ostree's objects have the time 0. With a second link, mkfs makes one file of all the names.
	errs := []error{os.Chmod(whole.Name(), empty.Mode()), os.Chtimes(whole.Name(), time.Unix(0, 0), time.Unix(0, 0)), os.Link(whole.Name(), whole.Name()+".link")}
	for _, path := range hollow.Paths {
		errs = append(errs, unix.Mount(whole.Name(), imageDir+path, "", unix.MS_BIND, ""))
	}
	return errors.Join(errs...)
}

func readLive() (live bootlayout.Live, err error) {
	err = jsonfile.Read(bootlayout.LivePath, &live)
	if errors.Is(err, fs.ErrNotExist) {
		err = problem.New("this is the initramfs of a disk", "boot that of an ISO or a PXE image")
	}
	return live, err
}
