package memberserver

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/semaphore"

	"imgbuild/firstboot/internal/kubelet"
	"imgbuild/internal/api/backup"
	"imgbuild/internal/api/memberapi"
	"imgbuild/internal/api/stickedits"
	"imgbuild/internal/sys/atomicfile"
	"imgbuild/internal/sys/diskfree"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/text/problem"
)

const (
	nodesGroup = "system:nodes"
	// maxNodeTransfers keeps connections free for peers and the operator.
	maxNodeTransfers = 8
)

var fileRoutes = []string{memberapi.RouteBackups, memberapi.RouteBackup, memberapi.RouteReturnBackup, memberapi.RouteImage}

// Files is the part of a Backend that has backups and container images.
type Files struct {
	Root string
	Name func() string
	// Folder returns the user's own folder for backups, or "".
	Folder func() string
}

func (f Files) routes() map[string]handler {
	slots := semaphore.NewWeighted(maxNodeTransfers)
	limited := func(work handler) handler {
		return func(ctx context.Context, w *answer, r *http.Request) error {
			if nodeOf(r) != "" {
				if !slots.TryAcquire(1) {
					return errors.New("the control plane is busy with other nodes")
				}
				defer slots.Release(1)
			}
			return work(ctx, w, r)
		}
	}
	return map[string]handler{
		memberapi.RouteBackups: limited(f.listBackups), memberapi.RouteBackup: limited(f.sendBackup),
		memberapi.RouteReturnBackup: limited(f.takeBackup), memberapi.RouteImage: limited(f.sendImage),
	}
}

// nodeOf returns "" for a caller that is no kubelet.
func nodeOf(r *http.Request) string {
	subject := r.TLS.PeerCertificates[0].Subject
	if !slices.Contains(subject.Organization, nodesGroup) {
		return ""
	}
	return path.Base("/" + strings.TrimPrefix(subject.CommonName, kubelet.UserPrefix))
}

type place struct{ name, dir string }

// places gives a kubelet only the machine's own backups and the one that it has sent.
func (f Files) places(r *http.Request) []place {
	places := []place{{f.Name(), filepath.Join(f.Root, backup.Dir)}}
	if folder := f.Folder(); folder != "" && nodeOf(r) == "" {
		places = append(places, place{"folder", filepath.Join(f.Root, folder)})
	}
	workers, _ := os.ReadDir(filepath.Join(f.Root, backup.ReturnedDir)) // Most machines have none.
	for _, worker := range workers {
		if name := worker.Name(); nodeOf(r) == "" || nodeOf(r) == name {
			places = append(places, place{backup.PlaceOfCopy(name), filepath.Join(f.Root, backup.ReturnedDir, name)})
		}
	}
	return places
}

func (f Files) listBackups(_ context.Context, w *answer, r *http.Request) error {
	all := []backup.Backup{}
	for _, place := range f.places(r) {
		for _, found := range backup.List(place.dir) {
			found.Place = place.name
			all = append(all, found)
		}
	}
	return json.NewEncoder(w).Encode(all)
}

func (f Files) sendBackup(_ context.Context, w *answer, r *http.Request) error {
	wanted, valid := backup.Parse(r.PathValue("name"))
	for _, place := range f.places(r) {
		if valid && cmp.Or(r.URL.Query().Get("place"), place.name) == place.name && fileio.Exists(place.dir, wanted.Name) {
			return fileio.CopyTo(w, filepath.Join(place.dir, wanted.Name))
		}
	}
	return problem.New("it has no such backup", "see 'imgbuild cluster backups'")
}

// takeBackup keeps one file for each worker.
func (f Files) takeBackup(_ context.Context, w *answer, r *http.Request) error {
	sent, valid := backup.Parse(r.PathValue("name"))
	if worker := nodeOf(r); !valid || !filepath.IsLocal(worker) {
		return errors.New("only a worker can send a backup, under the name that it was made with")
	}
	dir := filepath.Join(f.Root, backup.ReturnedDir, nodeOf(r))
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	earlier := backup.List(dir)
	content := http.MaxBytesReader(w, r.Body, min(backup.MaxSize, diskfree.Bytes(dir)/4))
	err := atomicfile.WriteFrom(filepath.Join(dir, sent.Name), content, 0o600)
	for _, old := range earlier {
		if err == nil && old.Name != sent.Name {
			err = fileio.Remove(filepath.Join(dir, old.Name))
		}
	}
	return err
}

func (f Files) sendImage(_ context.Context, w *answer, r *http.Request) error {
	path := filepath.Join(f.Root, stickedits.ImageDir, stickedits.ArchiveName(r.PathValue("name")))
	if !fileio.Exists(path) {
		return problem.New("no control plane has its archive", "write a new stick with 'imgbuild stick write --edits'")
	}
	return fileio.CopyTo(w, path)
}
