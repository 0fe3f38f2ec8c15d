// Package payload gathers what makes an OS a Kubernetes node, whatever its distribution:
// programs, units, configs and container images.
package payload

import (
	"context"
	"encoding/json"
	"io/fs"
	"path"
	"slices"

	"imgbuild/firstboot"
	"imgbuild/pkg/blueprint"
	"imgbuild/pkg/internal/cache"
	"imgbuild/pkg/internal/kubernetes"
	"imgbuild/pkg/internal/lock"
	"imgbuild/pkg/internal/progress"
	"imgbuild/pkg/nodeconfig"
)

// Payload is a set of files for an OS. Its JSON form changes whenever one of them does.
type Payload struct {
	Image nodeconfig.Image
	Files []File
	// Texts are small files, by path.
	Texts map[string][]byte
	// Units are to be enabled.
	Units []string
}

// File is a large file on the host.
type File struct {
	Path       string
	Source     string `json:"-"`
	Digest     string
	Executable bool
}

// Request says which payload is wanted.
type Request struct {
	Role      nodeconfig.Role
	Blueprint *blueprint.Blueprint
	Lock      lock.Lock
	// Agent is the path of imgbuild-firstboot.
	Agent string
	Parts Parts
}

// Parts are the files that a distribution gives to the cluster's container images. Their
// paths change when their content does.
type Parts struct {
	Pause       string
	Etcd        string
	EtcdVersion string
	// Libraries are what a program linked against glibc needs, by their path in an image.
	Libraries map[string]string
}

// hostPrograms run on the node itself, and podPrograms as static pods.
var (
	hostPrograms = map[nodeconfig.Role][]string{
		nodeconfig.Worker:       {"kubelet"},
		nodeconfig.ControlPlane: {"kubelet", "kubeadm", "kubectl"},
	}
	podPrograms = map[nodeconfig.Role][]string{
		nodeconfig.ControlPlane: {"kube-apiserver", "kube-controller-manager", "kube-scheduler"},
	}
)

// Gather returns the payload, with its large files in the cache.
func Gather(ctx context.Context, store *cache.Cache, display *progress.Display, request Request) (Payload, error) {
	bp, pinned := request.Blueprint, request.Lock
	programs, err := kubernetes.Fetch(ctx, store, pinned.Kubernetes,
		kubernetes.Request{Version: pinned.Kubernetes.Version, Source: bp.Kubernetes.Source, Arch: pinned.Arch},
		slices.Concat(hostPrograms[request.Role], podPrograms[request.Role])...)
	if err != nil {
		return Payload{}, err
	}
	agentDigest, err := store.Digest(request.Agent)
	if err != nil {
		return Payload{}, err
	}
	payload := Payload{
		Image: nodeconfig.Image{
			Version: nodeconfig.Version, Role: request.Role, Name: bp.Name, Release: bp.Version,
			Distro: pinned.Distro, Arch: pinned.Arch, Kubernetes: pinned.Kubernetes.Version, Created: pinned.Created,
		},
		Files: []File{{Path: "/usr/bin/imgbuild-firstboot", Source: request.Agent, Digest: agentDigest, Executable: true}},
		Units: []string{"containerd.service", "imgbuild-firstboot.service"},
	}
	if request.Role == nodeconfig.ControlPlane {
		payload.Image.EtcdTag = etcdTag(request.Parts)
	}
	for _, name := range hostPrograms[request.Role] {
		// A blob's name is its digest.
		payload.Files = append(payload.Files,
			File{Path: "/usr/bin/" + name, Source: programs[name], Digest: path.Base(programs[name]), Executable: true})
	}
	images := containers{store: store, display: display, payload: &payload}
	if err := images.addAll(ctx, request, programs); err != nil {
		return Payload{}, err
	}
	payload.Texts, err = texts(payload.Image)
	return payload, err
}

func texts(image nodeconfig.Image) (map[string][]byte, error) {
	description, err := json.MarshalIndent(image, "", "  ")
	if err != nil {
		return nil, err
	}
	files := map[string][]byte{nodeconfig.ImagePath: append(description, '\n')}
	return files, fs.WalkDir(firstboot.Files, ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files["/"+name], err = fs.ReadFile(firstboot.Files, name)
		}
		return err
	})
}
