package transfer

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"time"

	"imgbuild/firstboot/internal/host/images"
	"imgbuild/firstboot/internal/kubelet"
	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/stickedits"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/sys/filesum"
	"imgbuild/pkg/nodeconfig"
)

const (
	downloadDir = "/var/lib/imgbuild/downloads"
	// carriedPath exists while containerd may have an image from a stick, so that other nodes never ask it.
	carriedPath        = "/var/lib/imgbuild/has-carried-images"
	imageCheckInterval = 5 * time.Minute
)

// Images puts the cluster's container images into containerd.
type Images struct {
	Root   string
	Run    images.Runner
	Wake   func()
	errand errand
}

// Follow returns the digest of the settings' images once the node has them all. An image of the OS keeps its name.
func (m *Images) Follow(ctx context.Context, certified kubelet.Identity, settings clusterstate.NodeSettings, own nodeconfig.Image) (string, error) {
	if len(settings.Images) == 0 && !fileio.Exists(m.Root, carriedPath) {
		return "", nil
	}
	digest := clusterspec.DigestOfImages(settings.Images)
	done, err := m.errand.run(ctx, "images "+digest, imageCheckInterval, m.Wake, func(ctx context.Context) error {
		return m.sync(ctx, certified, settings, own)
	})
	if !done {
		return "", err
	}
	return digest, nil
}

func (m *Images) sync(ctx context.Context, certified kubelet.Identity, settings clusterstate.NodeSettings, own nodeconfig.Image) error {
	if _, err := fileio.Keep(filepath.Join(m.Root, carriedPath), nil, 0o600); err != nil {
		return err
	}
	var wanted []nodeconfig.Container
	archives := map[string]clusterspec.Image{}
	for _, image := range settings.Images {
		if image.Arch == "" || image.Arch == own.Arch {
			wanted, archives[image.Name] = append(wanted, image.Container), image
		}
	}
	err := images.SyncCarried(ctx, m.Root, m.Run, wanted, own.Containers, func(name string, use func(archive string) error) error {
		image := archives[name]
		if local := filepath.Join(m.Root, stickedits.ImageDir, stickedits.ArchiveName(image.SHA256)); fileio.Exists(local) {
			return use(local)
		}
		path := filepath.Join(m.Root, downloadDir, "image.tar")
		defer os.Remove(path)
		if err := download(ctx, certified, settings.ImageSources, image, path); err != nil {
			return err
		}
		return use(path)
	})
	if err == nil && len(wanted) == 0 {
		return fileio.Remove(filepath.Join(m.Root, carriedPath))
	}
	return err
}

func download(ctx context.Context, certified kubelet.Identity, sources []string, image clusterspec.Image, path string) error {
	client, err := clientOf(certified)
	if err := cmp.Or(err, os.MkdirAll(filepath.Dir(path), 0o700)); err != nil {
		return err
	}
	err = errors.New("no control plane is known")
	for _, host := range sources {
		var content io.ReadCloser
		if content, err = client.Image(ctx, host, image.SHA256); err == nil {
			defer content.Close()
			return filesum.Copy(path, content, image.Size, image.SHA256)
		}
	}
	return err
}
