package etcd

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"imgbuild/internal/sys/atomicfile"
	"imgbuild/internal/sys/command"
	"imgbuild/internal/sys/fileio"
)

// Data is etcd's folder. It may be a mount point, so everything moves within it.
type Data string

// DataDir is where kubeadm puts it.
const DataDir Data = "/var/lib/etcd"

func (d Data) member() string { return filepath.Join(string(d), "member") }
func (d Data) staged() string { return filepath.Join(string(d), "staged-snapshot.db") }

// Exists reports whether etcd would start as the member that it was.
func (d Data) Exists() bool { return fileio.Exists(d.member(), "wal") }

// LastWritten is when etcd last ran, or zero.
func (d Data) LastWritten() (last time.Time) {
	if info, err := os.Stat(filepath.Join(d.member(), "snap/db")); err == nil {
		last = info.ModTime()
	}
	return last
}

// HasStaged reports whether Stage has kept a snapshot.
func (d Data) HasStaged() bool { return fileio.Exists(d.staged()) }

// DropStaged removes the copy that Stage kept.
func (d Data) DropStaged() error { return fileio.Remove(d.staged()) }

// SetAside renames the data, if there is any. etcd must have stopped.
func (d Data) SetAside() error {
	if !fileio.Exists(d.member()) {
		return nil
	}
	suffix := ".aside-" + time.Now().UTC().Format("20060102T150405") + "-" + strings.ToLower(rand.Text()[:4])
	if err := os.Rename(d.member(), d.member()+suffix); err != nil {
		return err
	}
	return atomicfile.Sync(string(d))
}

// Restore turns the staged snapshot into the data of a new cluster of one member. The old
// data is set aside only once that has worked. It can be repeated. now is later than the time
// of any earlier restore.
func (d Data) Restore(ctx context.Context, name string, address netip.Addr, token string, now time.Time) error {
	staged, err := revisionOf(ctx, d.staged())
	if err != nil {
		return err
	}
	former, _ := revisionOf(ctx, filepath.Join(d.member(), "snap/db")) // It may be missing or damaged.
	bump := revisionAfterRestore(now, max(staged, former)) - staged

	work := filepath.Join(string(d), "restoring")
	if err := os.RemoveAll(work); err != nil {
		return err
	}
	defer os.RemoveAll(work)
	err = command.Run(ctx, "etcdutl", "snapshot", "restore", d.staged(), "--data-dir="+work, "--name="+name,
		"--initial-cluster="+name+"="+PeerURL(address), "--initial-advertise-peer-urls="+PeerURL(address),
		"--initial-cluster-token="+token, "--bump-revision="+strconv.FormatInt(bump, 10), "--mark-compacted")
	if err == nil {
		err = filepath.WalkDir(work, syncEntry)
	}
	if err == nil {
		err = d.SetAside()
	}
	if err == nil {
		err = os.Rename(filepath.Join(work, "member"), d.member())
	}
	return errors.Join(err, atomicfile.Sync(string(d)))
}

func syncEntry(path string, _ fs.DirEntry, err error) error {
	if err != nil {
		return err
	}
	return atomicfile.Sync(path)
}

// revisionMargin is above the writes of a week at a thousand a second.
const revisionMargin = 1_000_000_000

// revisionAfterRestore returns a revision that no client can have seen. A client that had seen a
// later one would not list again, and would miss every change until etcd had caught up with it.
//
// Nothing need be left of the cluster that is replaced, so the revision follows the clock, in
// microseconds: no etcd writes that fast. known is the highest revision on this machine.
func revisionAfterRestore(now time.Time, known int64) int64 {
	if now.UnixMicro() > known {
		return now.UnixMicro()
	}
	return known + revisionMargin
}

// revisionOf returns the last revision in a snapshot, or in the database of a member that has stopped.
func revisionOf(ctx context.Context, path string) (int64, error) {
	output, err := command.Output(exec.CommandContext(ctx, "etcdutl", "snapshot", "status", "--write-out=json", path))
	if err != nil {
		return 0, err
	}
	var status struct {
		Revision int64 `json:"revision"`
	}
	err = json.Unmarshal([]byte(output), &status)
	return status.Revision, err
}

// CopyTo copies the data of the running member into dir, in a state that a crash could have left: the
// database is no further than the log. snapshot writes the database, and then its SHA-256.
func (d Data) CopyTo(ctx context.Context, dir Data, snapshot func(io.Writer) error) error {
	snap := filepath.Join(dir.member(), "snap")
	if err := os.MkdirAll(snap, 0o700); err != nil {
		return err
	}
	older, _ := filepath.Glob(filepath.Join(d.member(), "snap/*.snap"))
	for _, file := range older {
		if err := atomicfile.Copy(filepath.Join(snap, filepath.Base(file)), file, 0o600); err != nil {
			return err
		}
	}
	err := atomicfile.Fill(filepath.Join(snap, "db"), 0o600, func(file *os.File) error {
		if err := snapshot(file); err != nil {
			return err
		}
		size, err := file.Seek(0, io.SeekEnd)
		return errors.Join(err, file.Truncate(size-sha256.Size))
	})
	if err != nil {
		return err
	}
	return command.Run(ctx, "cp", "--recursive", "--reflink=auto", "--sparse=always", filepath.Join(d.member(), "wal"), dir.member())
}
