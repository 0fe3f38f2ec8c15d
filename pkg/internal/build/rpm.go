package build

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"imgbuild/internal/osimage/distro"
	"imgbuild/internal/sys/atomicfile"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/build/debian"
	"imgbuild/pkg/internal/build/guest"
	"imgbuild/pkg/internal/build/lock"
	"imgbuild/pkg/internal/build/payload"
	"imgbuild/pkg/internal/build/rpmostree"
	"imgbuild/pkg/internal/build/rpmrepo"
	"imgbuild/pkg/internal/build/sbom"
	"imgbuild/pkg/internal/cache"
	"imgbuild/pkg/internal/image"
	"imgbuild/pkg/internal/image/personalize"
	"imgbuild/pkg/nodeconfig"
)

const manifestSuffix = ".manifest.json"

// unnamedDevice is on no machine, so an installer that has it writes nothing.
const unnamedDevice = "/dev/disk/by-id/NAME-THE-DISK"

func (s *session) resolveRPM(ctx context.Context) (p pinnedPackages, err error) {
	bp := s.blueprint
	if err := rpmostree.CheckSolver(); err != nil {
		return p, err
	}
	indexes, err := s.workFolder(ctx, "rpm-indexes")
	if err != nil {
		return p, err
	}
	err = s.progress.Step("Solving the packages of "+bp.Distro, func() (err error) {
		p.RPM, err = rpmostree.Solve(bp, indexes)
		return err
	})
	if err != nil {
		return p, err
	}
	p.Debian, p.Date, err = s.archive.ResolveParts(ctx)
	return p, err
}

// workFolder returns an entry of the cache that an outside program looks after.
func (s *session) workFolder(ctx context.Context, kind string) (string, error) {
	return s.cache.LastingEntry(ctx, kind, cache.KeyOf(kind), func(string) error { return nil })
}

// runRPM is Run for Fedora and CentOS Stream.
func (s *session) runRPM(ctx context.Context, request Request, configs map[string]personalize.Result, guests guest.Dir) ([]Image, error) {
	s.progress.Notice("the base " + s.blueprint.Distro + " has not been booted by imgbuild's tests: try its images before you rely on them")
	if s.blueprint.Distro == distro.Fedora43 {
		s.progress.Notice(distro.Fedora43 + " gets no more security updates: use " + distro.Fedora)
	}
	s.noteUnchecked(request)
	device, err := s.installationDevice(request, configs[image.ISO].Node.Install)
	if !request.ManifestOnly {
		err = errors.Join(err, rpmostree.CheckOsbuild())
	}
	if err != nil {
		return nil, err
	}
	pinned, err := s.lock(ctx, lockUse{path: request.Lock, frozen: request.Frozen})
	if err := errors.Join(err, request.makeOutput()); err != nil {
		return nil, err
	}
	var installed []string
	for _, pkg := range rpmostree.Installed(pinned.RPM) {
		installed = append(installed, pkg.Name)
	}
	// The user's files are the same in each format.
	if err := configs[request.Formats[0]].CheckPackages(installed); err != nil {
		return nil, err
	}
	programs, err := s.programs(ctx, request.Role, pinned, guests)
	if err != nil {
		return nil, err
	}
	described, about, err := s.packPayload(ctx, request, pinned, programs)
	if err != nil {
		return nil, err
	}
	var images []Image
	for _, format := range request.Formats {
		config := configs[format]
		described.Format, described.Ignition, described.Device = format, config.Ignition, map[string]string{image.ISO: device}[format]
		described.Wipe = device != unnamedDevice // A named one has needed --wipe.
		manifest, err := rpmostree.Describe(described)
		if err != nil {
			return nil, err
		}
		result := request.plan(format, config.Secret)
		if request.ManifestOnly {
			err = writeManifest(&result, manifest, config.Ignition)
		} else if err = s.runOsbuild(ctx, &result, manifest, described, about); err == nil {
			var contents sbom.Contents
			if contents, err = s.contents(ctx, request, format, pinned, programs); err == nil {
				contents.Image, contents.Commit, contents.Packages = about, result.Commit, append(contents.Packages, rpmPackages("", described.Own)...)
				err = s.progress.Step("Writing "+result.Checksums, func() error { return writeRecords(ctx, result, "", contents) })
			}
		}
		if err != nil {
			return nil, err
		}
		images = append(images, result)
	}
	return images, nil
}

// noteUnchecked is for the names that the Debian base looks up in its OS. This one's OS is osbuild's to make.
func (s *session) noteUnchecked(request Request) {
	custom := s.blueprint.Customizations
	if len(request.Site.Configs)+len(custom.Users)+len(custom.Files)+len(custom.Directories) > 0 {
		s.progress.Notice("on this base nothing checks that the groups, owners and units that your files name exist, and a wrong one may stop the first boot")
	}
}

// installationDevice is "" unless an ISO is wanted. That installer knows disks only by their paths, and erases what it is given.
func (s *session) installationDevice(request Request, install nodeconfig.Install) (string, error) {
	if !slices.Contains(request.Formats, image.ISO) {
		return "", nil
	}
	device := s.blueprint.Customizations.InstallationDevice
	if strings.EqualFold(strings.TrimSpace(request.Site.InstallTo), "none") {
		device = ""
	}
	switch wwn, byWWN := strings.CutPrefix(strings.ToLower(install.To), "wwn=0x"); {
	case install.To == "":
	case device != "":
		return "", problem.Problem{Field: "install.to", Cause: "the blueprint's customizations.installation_device names a disk too",
			Remedy: "leave one of the two out"}
	case !byWWN || strings.Trim(wwn, "0123456789abcdef") != "":
		return "", problem.Problem{Field: "install.to", Cause: "the installer of " + s.blueprint.Distro + " cannot pick a disk by " + install.To,
			Remedy: "give wwn=0x..., or else the blueprint's customizations.installation_device"}
	case !install.Wipe:
		return "", problem.Problem{Field: "install.wipe", Cause: "the installer of " + s.blueprint.Distro +
			" erases its disk whatever that holds", Remedy: "say so with --wipe"}
	default:
		return "/dev/disk/by-id/wwn-0x" + wwn, nil
	}
	if device == "" {
		s.progress.Notice("this ISO names no disk, and installs nothing until you set coreos.inst.install_dev in its boot menu: " +
			"give customizations.installation_device in the blueprint, and --wipe, for an unattended one")
		return unnamedDevice, nil
	}
	if !request.Site.Wipe {
		file, line := s.blueprint.Where("customizations.installation_device", device)
		return "", problem.Problem{File: file, Line: line, Field: "customizations.installation_device",
			Cause: "the installer of " + s.blueprint.Distro + " erases " + device + " whatever that holds", Remedy: "say so with --wipe"}
	}
	s.progress.Notice("a machine that boots this ISO loses all data on " + device + ", with no question asked, unless this ISO has installed it")
	return device, nil
}

// packPayload writes imgbuild's RPMs beside the output, and returns what all formats share.
func (s *session) packPayload(ctx context.Context, request Request, pinned lock.Lock, programs payload.Programs) (rpmostree.Request, nodeconfig.Image, error) {
	described := rpmostree.Request{Blueprint: s.blueprint, Ref: "imgbuild/" + s.arch + "/" + string(request.Role), Lock: pinned.RPM}
	builder := debian.Builder{Cache: s.cache, Progress: s.progress, Archive: s.archive, Lock: pinned}
	parts, err := builder.ContainerParts(ctx)
	if err != nil {
		return described, nodeconfig.Image{}, err
	}
	node, err := payload.Gather(ctx, s.cache, s.progress,
		payload.Request{Role: request.Role, Blueprint: s.blueprint, Lock: pinned, Programs: programs, Parts: parts, Registries: s.registries})
	if err == nil {
		described.System, err = rpmostree.Assemble(s.blueprint, node)
	}
	if err != nil {
		return described, node.Image, err
	}
	var packages []rpmrepo.Package
	for _, spec := range described.System.Packages {
		pkg, err := rpmrepo.Pack(ctx, s.cache, s.progress, spec)
		if err != nil {
			return described, node.Image, fmt.Errorf("cannot pack %s: %w", spec.Name, err)
		}
		packages = append(packages, pkg)
		described.Own = append(described.Own, lock.RPMPackage{Name: pkg.Name, Version: pkg.Version, Release: pkg.Release, Arch: pkg.Arch,
			Checksum: "sha256:" + pkg.SHA256, Repository: rpmostree.OwnRepository, Location: pkg.Location()})
	}
	dir, err := filepath.Abs(filepath.Join(request.Output, string(request.Role)+".rpms"))
	if err != nil {
		return described, node.Image, err
	}
	described.OwnURL = cmp.Or(request.RPMURL, (&url.URL{Scheme: "file", Path: dir}).String())
	return described, node.Image, rpmrepo.Publish(ctx, dir, packages, earlierManifests(request))
}

// earlierManifests returns the text of those in the output folder that this build leaves.
func earlierManifests(request Request) (text string) {
	for _, format := range rpmostree.Formats {
		if !request.ManifestOnly || !slices.Contains(request.Formats, format) {
			manifest, _ := os.ReadFile(request.path(format) + manifestSuffix) // There may be none.
			text += string(manifest)
		}
	}
	return text
}

// writeManifest puts the config of a commit, which cannot hold one, beside it.
func writeManifest(built *Image, manifest rpmostree.Manifest, ignition []byte) error {
	if built.Format == image.OSTree {
		if err := atomicfile.Write(built.Path+image.OSTreeConfigSuffix, ignition, built.mode()); err != nil {
			return err
		}
	}
	*built = Image{Format: built.Format, Path: built.Path + manifestSuffix, Secret: built.Secret, Export: manifest.Export}
	return atomicfile.Write(built.Path, append(manifest.JSON, '\n'), built.mode())
}

func (s *session) runOsbuild(ctx context.Context, built *Image, manifest rpmostree.Manifest, described rpmostree.Request, about nodeconfig.Image) error {
	store, err := s.workFolder(ctx, "osbuild")
	if err != nil {
		return err
	}
	temp, remove, err := atomicfile.TempDir(built.Path)
	if err != nil {
		return err
	}
	defer remove()
	if built.Commit, err = rpmostree.Run(ctx, manifest, store, temp, s.progress); err != nil {
		return err
	}
	made := filepath.Join(temp, manifest.Export, manifest.File)
	if built.Format == image.OSTree {
		head, err := os.ReadFile(filepath.Join(made, "refs/heads", described.Ref))
		built.Commit = strings.TrimSpace(string(head))
		if err != nil {
			return fmt.Errorf("osbuild has left no commit: %w", err)
		}
		return deliverFolder(ctx, made, *built, image.Info{Commit: built.Commit, Image: about}, described.Ignition)
	}
	file, err := os.OpenFile(made, os.O_RDWR, 0)
	if err != nil {
		return fmt.Errorf("osbuild has left no image: %w", err)
	}
	if err := errors.Join(file.Chmod(built.mode()), file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(made, built.Path)
}
