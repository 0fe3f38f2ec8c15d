package stick

import (
	"crypto/ed25519"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"imgbuild/internal/api/joinfile"
	"imgbuild/internal/api/joinfile/detect"
	"imgbuild/internal/api/sealing"
	"imgbuild/internal/sys/atomicfile"
	"imgbuild/internal/text/problem"
)

// maxSignedFiles is far more than a node reads.
const maxSignedFiles = 50

// Sign signs the files that a node would read on a mounted stick: those in imgbuild/, or else those in the top
// folder. It returns their paths.
func Sign(top string, key ed25519.PrivateKey, expires time.Time) ([]string, error) {
	if info, err := os.Stat(top); err != nil || !info.IsDir() {
		return nil, problem.Errorf("%s is not a folder", top).WithRemedy("mount the stick, and name its top folder")
	}
	inner, _ := find(os.DirFS(top), ".", folder)
	for _, dir := range []string{filepath.Join(top, inner), top} {
		files, err := smallFiles(dir)
		if err != nil {
			return nil, err
		}
		if len(files) == 0 {
			continue
		}
		var paths []string
		for _, name := range slices.Sorted(maps.Keys(files)) {
			paths = append(paths, filepath.Join(dir, name))
			if err := checkProfile(filepath.Join(dir, name), files[name]); err != nil {
				return nil, err
			}
		}
		return paths, atomicfile.Write(filepath.Join(dir, sealing.StickSignatureFile), sealing.NewStick(files, expires).Sign(key), 0o644)
	}
	return nil, problem.Errorf("%s has no file that a node would read", top).WithRemedy("put a node.toml or a kubeconfig in its top folder or in imgbuild/")
}

func smallFiles(dir string) (map[string][]byte, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	files := map[string][]byte{}
	for _, entry := range entries {
		name := entry.Name()
		if info, err := entry.Info(); err != nil || !info.Mode().IsRegular() || info.Size() > detect.MaxSize ||
			detect.IsIgnored(name) || strings.EqualFold(name, sealing.StickSignatureFile) {
			continue
		}
		if len(files) == maxSignedFiles {
			return nil, problem.Errorf("%s has more than %d small files", dir, maxSignedFiles).WithRemedy("put the node's files in a folder imgbuild/ of their own")
		}
		if files[name], err = os.ReadFile(filepath.Join(dir, name)); err != nil {
			return nil, err
		}
	}
	return files, nil
}

// checkProfile finds the mistakes of a node.toml now, as a corrected one needs a new signature.
func checkProfile(path string, data []byte) error {
	if !joinfile.IsProfileName(path) {
		return nil
	}
	if _, err := joinfile.ParseProfile(data); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}
