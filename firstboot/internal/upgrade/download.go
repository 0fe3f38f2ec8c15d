package upgrade

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"imgbuild/internal/api/release"
	"imgbuild/internal/sys/blockdev"
	"imgbuild/internal/text/problem"
)

const (
	downloadDir = "/var/lib/imgbuild/download"
	// syncEvery is the most that a power cut costs of a download.
	syncEvery = 4 << 20
)

// download returns a delta's file once it has the signed digest. It goes on from what an earlier
// try has left, from whichever source.
func (m *Machine) download(ctx context.Context, source release.Source, r release.Release, delta release.Delta) (string, error) {
	file, have, err := m.openPartial(delta)
	if err != nil {
		return "", err
	}
	defer file.Close()
	// The part that is here has taken its room already.
	if err := m.checkRoom(r, delta.Room+delta.Download-have); err != nil {
		return "", err
	}
	if err := m.checkFree(r.String(), downloadDir[1:], delta.Download-have); err != nil {
		return "", err
	}
	for {
		if have < delta.Download {
			if err := m.copyRest(ctx, file, have, source, r, delta); err != nil {
				return "", err
			}
		}
		hash := sha256.New()
		if _, err := io.Copy(hash, io.NewSectionReader(file, 0, delta.Download)); err != nil {
			return "", err
		}
		if hex.EncodeToString(hash.Sum(nil)) == delta.SHA256 {
			return file.Name(), nil
		}
		if have == 0 {
			return "", errors.Join(Refuse(problem.Errorf("the delta of %s is not the one that was signed", r).
				WithRemedy("copy the repository again")), os.Remove(file.Name()))
		}
		have = 0 // The fault may be in the part that was here.
	}
}

// openPartial removes what is left of any other delta.
func (m *Machine) openPartial(delta release.Delta) (*os.File, int64, error) {
	dir := m.path(downloadDir)
	others, _ := os.ReadDir(dir)
	for _, other := range others {
		if other.Name() != delta.SHA256 {
			_ = os.Remove(filepath.Join(dir, other.Name())) // The check for room tells if it matters.
		}
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, 0, err
	}
	file, err := os.OpenFile(filepath.Join(dir, delta.SHA256), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, 0, err
	}
	have, err := file.Seek(0, io.SeekEnd)
	return file, have, err
}

func (m *Machine) copyRest(ctx context.Context, file *os.File, have int64, source release.Source, r release.Release, delta release.Delta) error {
	body, at, err := source.Open(ctx, release.DeltaPath(delta.From, r.Commit), have)
	if errors.Is(err, fs.ErrNotExist) {
		return Refuse(problem.Errorf("the delta of %s is missing or cut short in %s", r, source).WithRemedy("copy the repository again"))
	} else if err != nil {
		return err
	}
	defer body.Close()
	if at > 0 {
		m.sayf("downloading %s: the last %s of %s", r, blockdev.Size(delta.Download-at), blockdev.Size(delta.Download))
	} else {
		m.sayf("downloading %s: %s", r, blockdev.Size(delta.Download))
	}
	if err := file.Truncate(at); err != nil {
		return err
	}
	for at < delta.Download {
		copied, err := io.CopyN(io.NewOffsetWriter(file, at), body, min(syncEvery, delta.Download-at))
		at += copied
		switch syncErr := file.Sync(); {
		case errors.Is(err, io.EOF):
			return Refuse(problem.Errorf("the delta of %s is cut short, at %d of %d bytes", r, at, delta.Download).WithRemedy("copy the repository again"))
		case err != nil || syncErr != nil || ctx.Err() != nil:
			return fmt.Errorf("the download of %s broke off, and goes on from there at the next try: %w", r, errors.Join(err, syncErr, ctx.Err()))
		}
	}
	return nil
}
