package sysroot

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// linkObjects links the files below dir into a bare repository, under the names that ostree would
// give them, so that a commit need neither read nor copy them. ostree hashes on one core and
// without the processor's help, which takes ten times as long.
func linkObjects(dir, repo string) error {
	var group errgroup.Group
	group.SetLimit(runtime.NumCPU())
	err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			group.Go(func() error { return linkObject(path, repo) })
		}
		return err
	})
	return errors.Join(err, group.Wait())
}

func linkObject(path, repo string) error {
	if size, err := unix.Listxattr(path, nil); err != nil || size > 0 {
		return nil // ostree sees to such a file.
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	hash := sha256.New()
	hash.Write(objectHeader(info.Sys().(*syscall.Stat_t)))
	if _, err := io.Copy(hash, file); err != nil {
		return err
	}
	sum := hash.Sum(nil)
	object := fmt.Sprintf("%s/objects/%x/%x.file", repo, sum[:1], sum[1:])
	if err := errors.Join(os.Chtimes(path, time.Unix(0, 0), time.Unix(0, 0)), os.MkdirAll(filepath.Dir(object), 0o755)); err != nil {
		return err
	}
	if err := os.Link(path, object); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// objectHeader is what ostree hashes before the content of a file without extended attributes: a
// length, padding, and the GVariant (uuuusa(ayay)) of owner, group, mode, 0, "" and no attributes.
func objectHeader(stat *syscall.Stat_t) (header []byte) {
	const variantSize, endOfString = 18, 17
	for _, number := range []uint32{variantSize, 0, stat.Uid, stat.Gid, stat.Mode, 0} {
		header = binary.BigEndian.AppendUint32(header, number)
	}
	return append(header, 0, endOfString)
}
