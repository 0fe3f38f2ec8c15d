//go:build containers_image_openpgp

package rpmostree

import (
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	osblueprint "github.com/osbuild/blueprint/pkg/blueprint"
	repos "github.com/osbuild/image-builder/data/repositories"
	"github.com/osbuild/image-builder/pkg/distro"
	"github.com/osbuild/image-builder/pkg/distro/generic"
	"github.com/osbuild/image-builder/pkg/manifest"
	"github.com/osbuild/image-builder/pkg/osbuild"
	"github.com/osbuild/image-builder/pkg/ostree"
	"github.com/osbuild/image-builder/pkg/reporegistry"
	"github.com/osbuild/image-builder/pkg/rpmmd"

	"imgbuild/internal/osimage/cpuarch"
	bases "imgbuild/internal/osimage/distro"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/blueprint"
)

const (
	arch = "x86_64"
	// seed makes the library's UUIDs the same in every manifest.
	seed     = 0x696d67
	diskSize = 20 << 30
	// unusedURL is where the library expects to fetch the commit. chain takes it out again.
	unusedURL = "http://commit.invalid/"
)

// CheckBuiltIn says whether this program has osbuild's library.
func CheckBuiltIn() error { return nil }

func checkOsbuildVersion() error { return osbuild.CheckMinimumOSBuildVersion() }

// library is osbuild's, for one blueprint.
type library struct {
	bp     *blueprint.Blueprint
	base   Base
	distro distro.Distro
	// repositories have their IDs as their names.
	repositories []rpmmd.RepoConfig
}

func openLibrary(bp *blueprint.Blueprint) (*library, error) {
	l := &library{bp: bp, base: Bases[bp.Distro], distro: generic.DistroFactory(bp.Distro)}
	if l.distro == nil {
		return nil, fmt.Errorf("osbuild's library does not know %s", bp.Distro)
	}
	registry, err := reporegistry.New(nil, []fs.FS{repos.FS})
	if err == nil {
		l.repositories, err = registry.ReposByArchName(bp.Distro, arch, false)
	}
	if err != nil {
		return nil, err
	}
	// A node has no use for the real-time kernel's.
	l.repositories = slices.DeleteFunc(l.repositories, func(repo rpmmd.RepoConfig) bool { return repo.Name == "RT" })
	return l, l.addRepositories()
}

func isOn(setting *bool) bool { return setting == nil || *setting }

func (l *library) addRepositories() error {
	var problems problem.List
	for _, own := range l.bp.Customizations.Repositories {
		repo := rpmmd.RepoConfig{Name: own.ID, BaseURLs: own.BaseURLs, Metalink: own.Metalink, MirrorList: own.Mirrorlist, GPGKeys: own.GPGKeys,
			CheckGPG: new(isOn(own.GPGCheck)), CheckRepoGPG: &own.RepoGPGCheck, IgnoreSSL: new(!isOn(own.SSLVerify)), ModuleHotfixes: &own.ModuleHotfixes}
		variables := strings.NewReplacer("$releasever", l.distro.Releasever(), "$basearch", arch)
		repo.Metalink, repo.MirrorList, repo.BaseURLs = variables.Replace(repo.Metalink), variables.Replace(repo.MirrorList), slices.Clone(repo.BaseURLs)
		for i := range repo.BaseURLs {
			repo.BaseURLs[i] = variables.Replace(repo.BaseURLs[i])
		}
		if i := slices.IndexFunc(l.repositories, func(other rpmmd.RepoConfig) bool { return strings.EqualFold(other.Name, own.ID) }); i >= 0 {
			// A mirror has the distribution's keys, and its name in the lock.
			repo.Name = l.repositories[i].Name
			if len(repo.GPGKeys) == 0 {
				repo.GPGKeys = l.repositories[i].GPGKeys
			}
			l.repositories = slices.Delete(l.repositories, i, i+1)
		}
		if !isOn(own.Enabled) {
			continue
		}
		if *repo.CheckGPG && len(repo.GPGKeys) == 0 {
			file, line := l.bp.Where("customizations.repositories", own.ID)
			problems.Add(problem.Problem{File: file, Line: line, Field: "customizations.repositories",
				Cause: own.ID + " has no key to check its packages with", Remedy: "add gpgkeys, or gpgcheck = false"})
		}
		l.repositories = append(l.repositories, repo)
	}
	return problems.Err()
}

func (l *library) manifest(imageType string, bp osblueprint.Blueprint, options distro.ImageOptions) (*manifest.Manifest, error) {
	machine, err := l.distro.GetArch(arch)
	if err != nil {
		return nil, err
	}
	kind, err := machine.GetImageType(imageType)
	if err != nil {
		return nil, err
	}
	described, warnings, err := kind.Manifest(&bp, options, l.repositories, new(int64(seed)))
	if err == nil && len(warnings) > 0 { // Each says that something would be left out.
		err = fmt.Errorf("%s", strings.Join(warnings, "; "))
	}
	if err != nil {
		return nil, fmt.Errorf("osbuild's library refuses the blueprint for %s: %w", imageType, err)
	}
	return described, nil
}

func (l *library) commit(ref string, system System) (*manifest.Manifest, error) {
	custom := &osblueprint.Customizations{
		Services: &osblueprint.ServicesCustomization{Enabled: system.Services.Enabled, Disabled: system.Services.Disabled, Masked: system.Services.Masked},
	}
	if zone := l.bp.Customizations.Timezone; zone.Timezone != "" || len(zone.NTPServers) > 0 {
		custom.Timezone = &osblueprint.TimezoneCustomization{NTPServers: zone.NTPServers}
		if zone.Timezone != "" {
			custom.Timezone.Timezone = &zone.Timezone
		}
	}
	made := map[string]bool{"/etc": true}
	for _, file := range system.Etc { // A folder sorts before what is in it.
		mode := fmt.Sprintf("%04o", file.Mode)
		if parent := path.Dir(file.Path); !made[parent] && !file.Dir {
			custom.Directories, made[parent] = append(custom.Directories, osblueprint.DirectoryCustomization{Path: parent, EnsureParents: true}), true
		}
		if file.Dir {
			custom.Directories, made[file.Path] = append(custom.Directories,
				osblueprint.DirectoryCustomization{Path: file.Path, Mode: mode, EnsureParents: true}), true
		} else {
			custom.Files = append(custom.Files, osblueprint.FileCustomization{Path: file.Path, Mode: mode, Data: string(file.Data)})
		}
	}
	bp := osblueprint.Blueprint{Customizations: custom}
	for _, name := range Requires() {
		bp.Packages = append(bp.Packages, osblueprint.Package{Name: name})
	}
	for _, pkg := range l.bp.Packages {
		bp.Packages = append(bp.Packages, osblueprint.Package{Name: pkg.Name, Version: pkg.Version})
	}
	return l.manifest(l.base.commit, bp, distro.ImageOptions{OSTree: &ostree.ImageOptions{ImageRef: ref}})
}

// medium is the disk, or with a device the installer.
func (l *library) medium(ref, device string) (*manifest.Manifest, error) {
	custom := &osblueprint.Customizations{InstallationDevice: device,
		Kernel: &osblueprint.KernelCustomization{Append: strings.Join(slices.Concat(bases.Of(l.bp.Distro).KernelArgs(cpuarch.AMD64), l.bp.Customizations.Kernel.Args()), " ")}}
	imageType, options := l.base.installer, distro.ImageOptions{OSTree: &ostree.ImageOptions{ImageRef: ref, URL: unusedURL}}
	if device == "" {
		imageType, options.Size = l.base.disk, diskSize
	}
	return l.manifest(imageType, osblueprint.Blueprint{Customizations: custom}, options)
}

// chains returns what the manifests ask the solver for, by pipeline. They share one build root.
func chains(manifests ...*manifest.Manifest) (map[string][]rpmmd.PackageSet, error) {
	all := map[string][]rpmmd.PackageSet{}
	for _, m := range manifests {
		sets, err := m.GetPackageSetChains()
		if err != nil {
			return nil, err
		}
		for name, chain := range sets {
			if name == buildPipeline && all[name] != nil {
				all[name][0].Include = append(all[name][0].Include, requests(chain)...)
			} else {
				all[name] = chain
			}
		}
	}
	all[buildPipeline][0].Include = slices.Compact(slices.Sorted(slices.Values(append(all[buildPipeline][0].Include, "qemu-img"))))
	return all, nil
}

func requests(chain []rpmmd.PackageSet) (names []string) {
	for _, set := range chain {
		names = append(names, set.Include...)
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}
