// Package payload gathers what makes an OS a Kubernetes node, whatever its distribution:
// programs, units, configs and container images.
package payload

import (
	"context"
	"encoding/json"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"imgbuild/firstboot"
	"imgbuild/internal/osimage/containerdconf"
	"imgbuild/pkg/blueprint"
	"imgbuild/pkg/internal/build/kubebin"
	"imgbuild/pkg/internal/build/lock"
	"imgbuild/pkg/internal/cache"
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
	Guests    Guests
	Parts     Parts
}

// Guests are the paths of the programs that come with imgbuild.
type Guests struct{ Agent, Controller, Routes, CoreDNS string }

// Parts are the single files that a distribution gives to the payload.
type Parts struct {
	Pause       string
	Etcd        string
	EtcdVersion string
	// Libraries are what a program linked against glibc needs, by their path in an image.
	Libraries map[string]string
	// NFT is the nft program and what it needs beyond Libraries, by their path in an image.
	NFT map[string]string
	// Host holds the role's further programs and what they need, by their path in the OS.
	Host map[string]string
}

// hostPrograms run on the node itself, and staticPodPrograms in containers.
var (
	hostPrograms = map[nodeconfig.Role][]string{
		nodeconfig.Worker:       {"kubelet"},
		nodeconfig.ControlPlane: {"kubelet", "kubeadm", "kubectl"},
	}
	staticPodPrograms = map[nodeconfig.Role][]string{
		nodeconfig.ControlPlane: {"kube-apiserver", "kube-controller-manager", "kube-scheduler"},
	}
)

// Gather returns the payload, with its large files in the cache.
func Gather(ctx context.Context, store *cache.Cache, display *progress.Display, request Request) (Payload, error) {
	bp, pinned := request.Blueprint, request.Lock
	onHost := programsOnHost(request.Role, bp)
	programs, err := kubebin.Fetch(ctx, store, pinned.Kubernetes,
		kubebin.Request{Version: pinned.Kubernetes.Version, Source: bp.Kubernetes.Source, Arch: pinned.Arch},
		KubernetesPrograms(request.Role, bp)...)
	if err != nil {
		return Payload{}, err
	}
	payload := Payload{
		Image: nodeconfig.Image{
			Version: nodeconfig.Version, Role: request.Role, Name: bp.Name, Release: bp.Version,
			Distro: pinned.Distro, Arch: pinned.Arch, Kubernetes: pinned.Kubernetes.Version, Created: pinned.Created,
			KernelArgs: bp.Customizations.Kernel.Args(),
		},
		Units: []string{"containerd.service", "imgbuild-firstboot.service", "imgbuild-judge.service"},
	}
	own := map[string]string{"/usr/bin/imgbuild-firstboot": request.Guests.Agent}
	maps.Copy(own, request.Parts.Host)
	if request.Role == nodeconfig.ControlPlane {
		payload.Image.EtcdTag = etcdTag(request.Parts)
		own["/usr/bin/imgbuild-controller"] = request.Guests.Controller
	}
	for _, file := range sortedFiles(own) {
		digest, err := store.Digest(file.Source)
		if err != nil {
			return Payload{}, err
		}
		payload.Files = append(payload.Files,
			File{Path: file.Path, Source: file.Source, Digest: digest, Executable: strings.HasSuffix(path.Dir(file.Path), "bin")})
	}
	for _, name := range onHost {
		// A blob's name is its digest.
		payload.Files = append(payload.Files,
			File{Path: "/usr/bin/" + name, Source: programs[name], Digest: path.Base(programs[name]), Executable: true})
	}
	images := containers{store: store, display: display, payload: &payload}
	if err := images.addAll(ctx, request, programs); err != nil {
		return Payload{}, err
	}
	payload.Texts, err = texts(payload.Image, bp)
	return payload, err
}

func texts(image nodeconfig.Image, bp *blueprint.Blueprint) (map[string][]byte, error) {
	description, err := json.MarshalIndent(image, "", "  ")
	if err != nil {
		return nil, err
	}
	files := map[string][]byte{nodeconfig.ImagePath: append(description, '\n')}
	err = readTree(firstboot.Files, files)
	if err == nil && image.Role == nodeconfig.ControlPlane {
		err = readTree(firstboot.ControlPlaneFiles, files)
	}
	for _, file := range bp.Customizations.Files {
		if file.Path == containerdconf.Path && !strings.Contains(file.Data, containerdconf.MergedImport) {
			files[containerdconf.UnreadNote] = []byte("The blueprint has replaced ../config.toml, so nothing here is read.\n")
		}
	}
	return files, err
}

func readTree(tree fs.FS, into map[string][]byte) error {
	return fs.WalkDir(tree, ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			into["/"+name], err = fs.ReadFile(tree, name)
		}
		return err
	})
}

// KubernetesPrograms names the programs in a role's OS, on the host or in a container image.
func KubernetesPrograms(role nodeconfig.Role, bp *blueprint.Blueprint) []string {
	return slices.Concat(programsOnHost(role, bp), staticPodPrograms[role], []string{"kube-proxy"})
}

func programsOnHost(role nodeconfig.Role, bp *blueprint.Blueprint) []string {
	if bp.Kubernetes.Kubeadm {
		role = nodeconfig.ControlPlane
	}
	return hostPrograms[role]
}
