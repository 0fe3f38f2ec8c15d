package publish

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"io"
	"os"
	"path/filepath"

	"imgbuild/internal/api/release"
)

// makeDelta keeps one that a release has named: ostree would not make the same bytes again.
func (m maker) makeDelta(ctx context.Context, from, to string) (release.Delta, error) {
	if signed, intact := m.signedDelta(from, to); signed.From != "" && intact {
		return signed, nil
	}
	if err := (task{Commit: to, From: from}).run(ctx, m.tools, m.Repo, ""); err != nil {
		return release.Delta{}, err
	}
	return m.measureDelta(from, to)
}

// signedDelta returns the delta between two commits that a release names, or else the zero value,
// which counts as intact.
func (m maker) signedDelta(from, to string) (signed release.Delta, intact bool) {
	for _, r := range m.index.Releases {
		if delta, found := r.DeltaFrom(from); found && r.Commit == to {
			stored, err := m.measureDelta(from, to)
			return delta, err == nil && stored.SHA256 == delta.SHA256
		}
	}
	return release.Delta{}, true
}

func (m maker) measureDelta(from, to string) (release.Delta, error) {
	file, err := os.Open(filepath.Join(m.Repo, release.DeltaPath(from, to)))
	if err != nil {
		return release.Delta{}, err
	}
	defer file.Close()
	hash := sha256.New()
	size, err := io.Copy(hash, file)
	return release.Delta{From: from, Cost: release.Cost{Download: size}, SHA256: hex.EncodeToString(hash.Sum(nil))}, err
}
