package media

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/cavaliergopher/cpio"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"imgbuild/internal/osimage/bootlayout"
	"imgbuild/internal/sys/command"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/sys/filesum"
	"imgbuild/pkg/internal/build/sandbox"
	"imgbuild/pkg/internal/build/sysroot"
)

// The two ways to compress a root image. The second is a seventh smaller, and takes minutes.
var (
	quickSquashfs = []string{"-comp", "zstd", "-Xcompression-level", "3", "-b", "256K"}
	smallSquashfs = []string{"-comp", "zstd", "-Xcompression-level", "19", "-b", "1M"}
)

// writeRootImage compresses the system that unpackSystem has left.
func writeRootImage(ctx context.Context, path string, in input) (live bootlayout.Live, err error) {
	compression := quickSquashfs
	if in.Small {
		compression = smallSquashfs
	}
	args := append([]string{rootDir, path, "-quiet", "-no-progress", "-mem", "256M", "-exit-on-error"}, compression...)
	if err := command.Run(ctx, "mksquashfs", args...); err != nil {
		return live, err
	}
	live = bootlayout.Live{Commit: in.System.Commit, Role: in.Image.Role, Unpacked: in.System.Unpacked}
	live.SHA256, live.Size, err = digestOf(ctx, path)
	return live, err
}

// hollowOut empties the unpacked system's copies of one of its boot files, which the medium has at from.
func hollowOut(ctx context.Context, bootFile, from string) (hollow bootlayout.HollowFile, err error) {
	hollow.From = from
	if hollow.SHA256, hollow.Size, err = digestOf(ctx, systemDir+"/"+bootFile); err != nil {
		return hollow, err
	}
	err = filepath.WalkDir(rootDir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		if err != nil || info.Size() != hollow.Size {
			return err
		}
		digest, err := filesum.OfFile(ctx, path)
		if digest == hollow.SHA256 {
			hollow.Paths = append(hollow.Paths, strings.TrimPrefix(path, rootDir))
		}
		return err
	})
	for _, path := range hollow.Paths {
		err = errors.Join(err, os.Truncate(rootDir+path, 0))
	}
	return hollow, err
}

// writeLiveInitramfs writes the system's initramfs, followed by an archive with the digest of
// the root image, the parts of a disk that an installation cannot take from that, and more.
func writeLiveInitramfs(ctx context.Context, path string, in input, live bootlayout.Live, more ...member) error {
	description, liveErr := json.Marshal(live)
	head, headErr := packedHead(ctx, in)
	grubConfig, grubErr := diskGRUBConfig()
	initramfs, readErr := os.ReadFile(systemDir + "/" + sysroot.InitramfsFile)
	out := bytes.NewBuffer(initramfs)
	files := append(more, member{bootlayout.LivePath, description}, member{bootlayout.HeadPath, head}, member{bootlayout.GRUBConfigPath, grubConfig})
	if err := errors.Join(liveErr, headErr, grubErr, readErr, writeCPIO(out, files)); err != nil {
		return err
	}
	return writeFile(path, out.Bytes())
}

// writeCPIO writes files as a part of an initramfs.
func writeCPIO(out io.Writer, files []member) error {
	compressor, err := zstd.NewWriter(out)
	if err != nil {
		return err
	}
	archive := cpio.NewWriter(compressor)
	for _, file := range files {
		header := cpio.Header{Name: file.name[1:], Mode: cpio.TypeReg | 0o644, Links: 1, Size: int64(len(file.data))}
		if file.name == bootlayout.IgnitionInInitramfs {
			header.Mode |= 0o111
		}
		headerErr := archive.WriteHeader(&header)
		_, writeErr := archive.Write(file.data)
		err = errors.Join(err, headerErr, writeErr)
	}
	return errors.Join(err, archive.Close(), compressor.Close())
}

func packedHead(ctx context.Context, in input) ([]byte, error) {
	const path = sandbox.WorkDir + "/head"
	if err := writeHead(ctx, path, bootlayout.ForSystem(in.System.Unpacked), in); err != nil {
		return nil, err
	}
	var packed bytes.Buffer
	compressor := gzip.NewWriter(&packed)
	err := errors.Join(fileio.CopyTo(compressor, path), compressor.Close())
	return packed.Bytes(), err
}

func digestOf(ctx context.Context, path string) (digest string, size int64, err error) {
	info, err := os.Stat(path)
	if err != nil {
		return "", 0, err
	}
	digest, err = filesum.OfFile(ctx, path)
	return digest, info.Size(), err
}
