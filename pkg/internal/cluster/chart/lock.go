package chart

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/sys/atomicfile"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/sys/jsonfile"
	"imgbuild/internal/text/problem"
	"imgbuild/internal/text/textfile"
	"imgbuild/pkg/internal/cache"
)

const lockVersion = 1

// Lock pins each remote chart to the content that it had when it was first fetched.
type Lock struct {
	path         string
	stored, used []pin
}

type pin struct {
	Remote
	SHA256 string `json:"sha256"`
}

type lockFile struct {
	Version int   `json:"version"`
	Charts  []pin `json:"charts"`
}

// ReadLock takes a file that is missing as empty.
func ReadLock(path string) (*Lock, error) {
	if !fileio.Exists(path) {
		return &Lock{path: path}, nil
	}
	text, err := textfile.Read(path, 1<<20)
	if err != nil {
		return nil, err
	}
	var file lockFile
	switch err := json.Unmarshal(text, &file); {
	case file.Version > lockVersion:
		return nil, problem.Problem{File: path, Cause: fmt.Sprintf("it has format version %d and this release reads version %d", file.Version, lockVersion),
			Remedy: "use the release that wrote it"}
	case err != nil || file.Version != lockVersion || slices.ContainsFunc(file.Charts, func(p pin) bool { return !digestForm.MatchString(p.SHA256) }):
		return nil, problem.Problem{File: path, Cause: "it is damaged", Remedy: "restore it from git, or delete it to pin the charts anew"}
	}
	return &Lock{path: path, stored: file.Charts}, nil
}

var digestForm = regexp.MustCompile(`^[0-9a-f]{64}$`)

// Fetch returns the path of a chart's archive in the cache. A pinned chart that is there needs no network.
func (l *Lock) Fetch(ctx context.Context, remote Remote, registries []clusterspec.Registry) (string, error) {
	store, err := cache.Open()
	if err != nil {
		return "", err
	}
	defer store.Close()
	wanted := pin{Remote: remote}
	if i := slices.IndexFunc(l.stored, func(p pin) bool { return p.Remote == remote }); i >= 0 {
		wanted = l.stored[i]
	}
	path, cached := "", false
	if wanted.SHA256 != "" {
		path, cached = store.Blob(wanted.SHA256)
	}
	if !cached {
		archive, err := remote.download(ctx, registries)
		if err != nil {
			return "", err
		}
		digest, err := store.PutBlob(bytes.NewReader(archive), "")
		if err != nil {
			return "", err
		}
		if wanted.SHA256 != "" && digest != wanted.SHA256 {
			return "", problem.Errorf("the chart's content has changed since %s pinned it", l.path).WithRemedy("if you trust the change, delete its entry there")
		}
		wanted.SHA256 = digest
		path, _ = store.Blob(digest)
	}
	if !slices.Contains(l.used, wanted) {
		l.used = append(l.used, wanted)
	}
	return path, nil
}

// Save keeps the pins that Fetch has used. If that changes the file, it calls written.
func (l *Lock) Save(written func(path string) error) error {
	if slices.Equal(l.stored, l.used) {
		return nil
	}
	if err := jsonfile.Write(atomicfile.Follow(l.path), lockFile{lockVersion, append([]pin{}, l.used...)}, 0o644); err != nil {
		return problem.Errorf("cannot pin the charts (%w)", err).WithRemedy("run this where the directory can be written to, and commit %s", l.path)
	}
	return written(l.path)
}
