package backups

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"time"

	"imgbuild/internal/api/backup"
	"imgbuild/internal/api/backup/archive"
	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clustertls"
	"imgbuild/internal/api/envelope"
	"imgbuild/internal/api/memberapi"
	"imgbuild/internal/sys/atomicfile"
	"imgbuild/internal/sys/command"
	"imgbuild/internal/sys/diskfree"
	"imgbuild/internal/sys/filesum"
	"imgbuild/internal/text/problem"
)

// make gives a backup its name only once that has passed all checks.
func (s *schedule) make(ctx context.Context, settings clusterspec.Backups) error {
	name := backup.NameOf(time.Now(), s.founding, s.node)
	path := filepath.Join(backup.Dir, name)
	keys, keysErr := envelope.KeysOnNode(backup.KeyPurpose, s.authority)
	if err := cmp.Or(keysErr, os.MkdirAll(backup.Dir, 0o700), checkRoom()); err != nil {
		return err
	}
	snapshot, err := atomicfile.Create(path+".snapshot", 0o600)
	if err != nil {
		return err
	}
	defer snapshot.Discard()
	digest, err := s.takeSnapshot(ctx, snapshot.File)
	if err != nil {
		return err
	}
	made, _ := backup.Parse(name)
	err = atomicfile.Fill(path, 0o600, func(file *os.File) (err error) {
		if err := archive.Pack(file, keys, name, fromStart(snapshot.File)); err != nil {
			return err
		}
		if made.Size, err = file.Seek(0, io.SeekEnd); made.Size > settings.MaxSize {
			return problem.Errorf("it takes %d KiB, which is more than max_size", made.Size>>10).WithRemedy("raise that under [backups] in cluster.toml")
		}
		readBack := sha256.New()
		if _, err := archive.Unpack(readBack, keys, fromStart(file)); err != nil || !bytes.Equal(readBack.Sum(nil), digest) {
			return problem.New("it does not read back as it was written", "check the machine's disk and memory")
		}
		return err
	})
	if err != nil {
		return err
	}
	slog.Info("made a backup", "name", name, "bytes", made.Size)
	return backup.Prune(backup.Dir, made, settings.Keep, settings.MaxSize)
}

func fromStart(file *os.File) io.Reader { return io.NewSectionReader(file, 0, math.MaxInt64) }

// checkRoom keeps a backup from filling the disk that etcd is on.
func checkRoom() error {
	database, err := os.Stat("/var/lib/etcd/member/snap/db")
	if err != nil {
		return err
	}
	return diskfree.Check(backup.Dir, database.Size())
}

// takeSnapshot returns the file's SHA-256, once etcd's own tool has read every record in it.
func (s *schedule) takeSnapshot(ctx context.Context, file *os.File) ([]byte, error) {
	own, err := s.authority.Issue(s.node, clustertls.ControlPlanes)
	if err != nil {
		return nil, err
	}
	content, err := memberapi.NewClient(own, clustertls.Pins(s.authority.Trusted())).Snapshot(ctx, "127.0.0.1")
	if err != nil {
		return nil, err
	}
	defer content.Close()
	hash := sha256.New()
	if _, err := io.Copy(io.MultiWriter(file, hash), content); err != nil {
		return nil, err
	}
	if whole, err := filesum.EndsInItsDigest(file); err != nil || !whole {
		return nil, cmp.Or(err, errors.New("etcd's snapshot is cut short"))
	}
	return hash.Sum(nil), command.Run(ctx, "etcdutl", "snapshot", "status", file.Name())
}
