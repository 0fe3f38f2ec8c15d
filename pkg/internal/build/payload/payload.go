// Package payload gathers what makes an OS a Kubernetes node, whatever its distribution:
// programs, units, configs and container images.
package payload

import (
	"context"
	"encoding/json"
	"io/fs"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"imgbuild/firstboot"
	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/osimage/containerdconf"
	"imgbuild/pkg/blueprint"
	"imgbuild/pkg/internal/build/lock"
	"imgbuild/pkg/internal/cache"
	"imgbuild/pkg/internal/progress"
	"imgbuild/pkg/nodeconfig"
)

// Payload is a set of files for an OS. Its JSON form changes whenever one of them does.
type Payload struct {
	Image nodeconfig.Image
	Files []File
	// Links are the targets of symbolic links, by path.
	Links map[string]string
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
	Programs  Programs
	Parts     Parts
	Sealed    bool
	// Registries are for fetching the containers. Nothing of them goes into the payload.
	Registries []clusterspec.Registry
}

// Parts are the single files that a distribution gives to the payload.
type Parts struct {
	Pause string
	// Libraries are what a program linked against glibc needs, by their path in an image.
	Libraries map[string]string
	// NFT is the nft program and what it needs beyond Libraries, by their path in an image.
	NFT map[string]string
	// Host holds the role's further programs and what they need, by their path in the OS.
	Host map[string]string
}

// Gather returns the payload, with its large files in the cache.
func Gather(ctx context.Context, store *cache.Cache, display *progress.Display, request Request) (Payload, error) {
	bp, pinned := request.Blueprint, request.Lock
	payload := Payload{
		Image: nodeconfig.Image{
			Version: nodeconfig.Version, Role: request.Role, Name: bp.Name, Release: bp.Version,
			Distro: pinned.Distro, Arch: pinned.Arch, Kubernetes: pinned.Kubernetes.Version, Created: pinned.Created,
			KernelArgs: bp.Customizations.Kernel.Args(), Sealed: request.Sealed, ManagesKeys: true,
		},
		Units: []string{"containerd.service", "imgbuild-firstboot.service", "imgbuild-judge.service"},
	}
	if request.Role == nodeconfig.ControlPlane {
		payload.Image.EtcdTag = etcdTag(request.Programs)
	}
	if err := payload.addHostFiles(store, request); err != nil {
		return Payload{}, err
	}
	images := containers{store: store, display: display, payload: &payload}
	if err := images.addAll(ctx, request); err != nil {
		return Payload{}, err
	}
	var err error
	payload.Texts, err = texts(payload.Image, bp)
	for program, units := range programUnits {
		if request.Programs.Named(program).Source == "" {
			maps.DeleteFunc(payload.Texts, func(name string, _ []byte) bool { return slices.Contains(units, path.Base(name)) })
		}
	}
	return payload, err
}

// programUnits are left to the distribution if the program is.
var programUnits = map[string][]string{"containerd": {"containerd.service"}, "dhcp": {"cni-dhcp.service", "cni-dhcp.socket"}}

// addHostFiles has a binary of several programs once, and links to it under the other names.
func (p *Payload) addHostFiles(store *cache.Cache, request Request) error {
	p.Links = map[string]string{}
	for _, file := range sortedFiles(request.Parts.Host) {
		digest, err := store.Digest(file.Source)
		if err != nil {
			return err
		}
		p.Files = append(p.Files, File{Path: file.Path, Source: file.Source, Digest: digest, Executable: strings.HasSuffix(path.Dir(file.Path), "bin")})
	}
	for _, program := range request.Programs {
		first := slices.IndexFunc(p.Files, func(file File) bool { return file.Digest == program.Digest })
		switch {
		case program.Path == "":
		case first < 0:
			p.Files = append(p.Files, File{Path: program.Path, Source: program.Source, Digest: program.Digest, Executable: true})
		default:
			// Both paths are absolute.
			p.Links[program.Path], _ = filepath.Rel(path.Dir(program.Path), p.Files[first].Path)
		}
	}
	// Debian's package has runc in both folders, and a user's config may name either.
	if request.Programs.Named("runc").Source != "" {
		p.Links["/usr/bin/runc"] = "../sbin/runc"
	}
	return nil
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
		if file.Path == containerdconf.Path && !containerdconf.ReadsDropIns(file.Data) {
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
