package media

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io"
	"os"

	"github.com/cavaliergopher/cpio"

	"imgbuild/internal/bootlayout"
	"imgbuild/pkg/internal/sandbox"
	"imgbuild/pkg/internal/sysroot"
)

// writeLiveInitramfs writes the system's initramfs, followed by an archive with the digest of
// the root image and with the parts of a disk that an installation cannot take from that.
func writeLiveInitramfs(ctx context.Context, path string, in input) error {
	live, liveErr := describeRoot(in)
	head, headErr := packedHead(ctx, in)
	grubConfig, grubErr := diskGRUBConfig()
	initramfs, readErr := os.ReadFile(systemDir + "/" + sysroot.InitramfsFile)
	if err := errors.Join(liveErr, headErr, grubErr, readErr); err != nil {
		return err
	}
	// The kernel looks for a plain archive only at a multiple of four bytes.
	out := bytes.NewBuffer(append(initramfs, make([]byte, -len(initramfs)&3)...))
	archive := cpio.NewWriter(out)
	add := func(path string, data []byte) error {
		if err := archive.WriteHeader(&cpio.Header{Name: path[1:], Mode: cpio.TypeReg | 0o644, Links: 1, Size: int64(len(data))}); err != nil {
			return err
		}
		_, err := archive.Write(data)
		return err
	}
	err := errors.Join(add(bootlayout.LivePath, live), add(bootlayout.HeadPath, head), add(bootlayout.GRUBConfigPath, grubConfig), archive.Close())
	return errors.Join(err, writeFile(path, out.Bytes()))
}

func describeRoot(in input) ([]byte, error) {
	hash := sha256.New()
	size, err := copyFile(hash, systemDir+"/"+sysroot.ImageFile)
	if err != nil {
		return nil, err
	}
	return json.Marshal(bootlayout.Live{
		Commit: in.System.Commit, Role: in.Image.Role, SHA256: hex.EncodeToString(hash.Sum(nil)), Size: size, Unpacked: in.System.Unpacked,
	})
}

func packedHead(ctx context.Context, in input) ([]byte, error) {
	const path = sandbox.WorkDir + "/head"
	if err := writeHead(ctx, path, bootlayout.ForSystem(in.System.Unpacked), in.ConfigPartition); err != nil {
		return nil, err
	}
	var packed bytes.Buffer
	compressor := gzip.NewWriter(&packed)
	_, err := copyFile(compressor, path)
	err = errors.Join(err, compressor.Close())
	return packed.Bytes(), err
}

func copyFile(to io.Writer, path string) (int64, error) {
	file, err := os.Open(path)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	return io.Copy(to, file)
}
