package build

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"imgbuild/internal/text/problem"
	"imgbuild/pkg/blueprint"
	"imgbuild/pkg/internal/build/debian"
	"imgbuild/pkg/internal/build/guest"
	"imgbuild/pkg/internal/build/ipxe"
	"imgbuild/pkg/internal/build/lock"
	"imgbuild/pkg/internal/build/media"
	"imgbuild/pkg/internal/build/payload"
	"imgbuild/pkg/internal/build/rpmostree"
	"imgbuild/pkg/internal/build/sandbox"
	"imgbuild/pkg/internal/build/sbom"
	"imgbuild/pkg/internal/image"
	"imgbuild/pkg/internal/image/ignition"
	"imgbuild/pkg/internal/image/nodecheck"
	"imgbuild/pkg/internal/image/personalize"
	"imgbuild/pkg/internal/image/sealingkey"
	"imgbuild/pkg/internal/output"
	"imgbuild/pkg/internal/progress"
	"imgbuild/pkg/nodeconfig"
)

// Request says what to build.
type Request struct {
	Source
	// Frozen needs a lock file that lacks nothing, and leaves it as it is.
	Frozen  bool
	Formats []string
	// Compress adds a zstd copy of a raw disk.
	Compress bool
	// Small compresses an ISO or a PXE image harder.
	Small bool
	// Sealed signs the images with the sealing key of Site, and has them encrypt their disks.
	Sealed bool
	// ManifestOnly writes osbuild's manifests in place of images. They fetch imgbuild's RPMs from
	// RPMURL, or else from where they are written.
	ManifestOnly bool
	RPMURL       string
	// Output is a folder.
	Output string
	// Force replaces whatever files are in the way.
	Force bool
	Site  personalize.Options
	// Blank says that the caller gives each machine its config, so what this one lacks is no news.
	Blank bool
	// Version is imgbuild's, for the SBOM.
	Version string

	// cluster is recorded beside the outputs that cannot describe themselves. It is empty if there are none.
	cluster []string
	// sealingKey is set for a Sealed request.
	sealingKey *sealingkey.Key
}

// Image is a finished medium.
type Image struct {
	Format string `json:"format"`
	Path   string `json:"path"`
	Commit string `json:"commit"`
	// Secret says that its config holds a secret, or content of the user's that may be one.
	Secret bool `json:"secret"`
	// Export is the pipeline to ask osbuild for, if Path is a manifest.
	Export string `json:"export,omitempty"`
	// Compressed is the path of its zstd copy.
	Compressed string `json:"compressed,omitempty"`
	// Checksums and SBOM are the paths of those files. A manifest has neither.
	Checksums string `json:"checksums,omitempty"`
	SBOM      string `json:"sbom,omitempty"`
	// Unchanged says that an earlier build's files were current, and were left alone.
	Unchanged bool `json:"unchanged,omitempty"`

	// cluster is noted in the checksums.
	cluster []string
}

// Run builds an image for each format.
func Run(ctx context.Context, request Request, display *progress.Display) ([]Image, error) {
	bp, configs, err := checkInput(&request)
	if err != nil {
		return nil, err
	}
	if isRPM(bp) || request.Compress {
		request.cluster = configs[request.Formats[0]].Node.Join.AllPins()
	}
	nodecheck.AddCopies(bp)
	var notices []string
	for _, format := range request.Formats {
		for _, notice := range configs[format].Notices {
			if !request.Blank && !slices.Contains(notices, notice) {
				notices = append(notices, notice)
				display.Notice(notice)
			}
		}
	}
	guests, err := findGuests(request.Arch)
	if err != nil {
		return nil, err
	}
	s, err := newSession(bp, display)
	if err != nil {
		return nil, err
	}
	defer s.cache.Close()
	s.registries = request.registries()
	if isRPM(bp) {
		return s.runRPM(ctx, request, configs, guests)
	}
	// These would otherwise stop the build after its slow steps.
	if err := errors.Join(request.makeOutput(), sandbox.Check(ctx, request.Arch)); err != nil {
		return nil, err
	}
	pinned, err := s.lock(ctx, lockUse{path: request.Lock, uses: request.uses(bp), frozen: request.Frozen})
	if err != nil {
		return nil, err
	}
	programs, err := s.programs(ctx, request.Role, pinned, guests)
	if err != nil {
		return nil, err
	}
	// Every config is checked against its OS before any image is written.
	makers, contents := map[string]media.Maker{}, map[string]sbom.Contents{}
	for _, format := range request.Formats {
		if makers[format], err = s.compose(ctx, request, format, pinned, programs); err != nil {
			return nil, err
		}
		if err := configs[format].CheckImage(makers[format].Info); err != nil {
			return nil, err
		}
		if contents[format], err = s.contents(ctx, request, format, pinned, programs); err != nil {
			return nil, err
		}
	}
	var images []Image
	for _, format := range request.Formats {
		maker := makers[format]
		maker.Small = request.Small
		maker.Info.Programs = describePrograms(contents[format].Programs)
		image := request.plan(format, configs[format].Secret)
		d := delivery{info: maker.Info, ignition: configs[format].Ignition, contents: contents[format], outputs: request.outputs(format, configs[format].Node)}
		if request.Sealed {
			err = s.deliverSealed(ctx, &image, d, maker, request.sealingKey, pinned)
		} else if d.blank, err = maker.Make(ctx, format); err == nil {
			err = s.deliver(ctx, &image, d)
		}
		if err != nil {
			return nil, err
		}
		images = append(images, image)
	}
	return images, nil
}

func (r Request) path(format string) string {
	return filepath.Join(r.Output, image.BaseName(r.Role, r.Arch)+image.Suffix(format))
}

func (r Request) uses(bp *blueprint.Blueprint) (uses []debian.Use) {
	if bp.Board != "" {
		uses = append(uses, debian.Board)
	}
	if r.Role == nodeconfig.ControlPlane {
		uses = append(uses, debian.ControlPlane)
	}
	if slices.Contains(r.Formats, image.PXE) {
		uses = append(uses, debian.Netboot)
	}
	if r.Sealed {
		uses = append(uses, debian.Sealed)
	}
	return uses
}

// checkInput reads all of the user's files, and returns the Ignition config of each format.
func checkInput(request *Request) (*blueprint.Blueprint, map[string]personalize.Result, error) {
	var problems problem.List
	bp, err := request.load()
	problems.Add(err)
	if err == nil {
		request.Arch = bp.Arch()
		bp.Architecture = request.Arch
		problems.Add(request.checkArchitecture(bp.Board))
	}
	if err == nil && isRPM(bp) {
		request.Site.Base = ignition.RPM
		problems.Add(rpmostree.Check(bp, request.Formats))
		if request.Small {
			problems.Add(problem.Problem{Field: "--small", Cause: "osbuild compresses the images of " + bp.Distro, Remedy: "leave it out"})
		}
		if file, line := bp.Where("distro", ""); request.Blank {
			problems.Add(problem.Problem{File: file, Line: line, Field: "distro",
				Cause:  "a lab gives each machine its config from outside, and " + bp.Distro + " reads none",
				Remedy: "use debian-13, or build a disk with 'imgbuild build' and boot that"})
		}
	} else if err == nil && request.ManifestOnly {
		problems.Add(problem.Problem{Field: "--manifest-only", Cause: "osbuild does not build " + bp.Distro,
			Remedy: "leave it out, or choose an RPM base with --distro"})
	}
	data, err := personalize.Load(request.Site)
	problems.Add(err)
	if len(problems) == 0 {
		problems.Add(request.prepareSealing(bp, data))
	}
	if len(problems) > 0 {
		return nil, nil, problems.Err()
	}
	configs := map[string]personalize.Result{}
	for _, format := range request.Formats {
		config, err := data.Render(personalize.Target{
			Role: request.Role, Blueprint: bp, Format: format, Live: image.IsLive(format), Vagrant: format == image.Vagrant,
			ForAnyCluster: format == image.PXE || format == image.OSTree, SealingKey: request.sealingKeyID(),
		})
		if err == nil && !isRPM(bp) {
			err = image.Fits(format, config.Ignition)
		}
		problems.Add(err)
		if err := ipxe.CheckArgs(bp.Customizations.Kernel.Args()); err != nil && format == image.PXE {
			const field = "customizations.kernel.append"
			file, line := bp.Where(field, "")
			problems.Add(problem.At(file, line, field, err))
		}
		if err == nil {
			problems.Add(output.PrepareAll(request.outputs(format, config.Node)...))
		}
		configs[format] = config
	}
	return bp, configs, problems.Err()
}

func (r Request) makeOutput() error {
	if err := os.MkdirAll(r.Output, 0o755); err != nil {
		return problem.Problem{Field: "--output", Cause: err.Error(), Remedy: "name a folder that you can write to"}
	}
	if err := unix.Access(r.Output, unix.W_OK); err != nil {
		return problem.Problem{Field: "--output", Cause: r.Output + ": " + err.Error(), Remedy: "name a folder that you can write to"}
	}
	return nil
}

// compose builds the OS, and returns what makes its media.
func (s *session) compose(ctx context.Context, request Request, format string, pinned lock.Lock, programs payload.Programs) (media.Maker, error) {
	builder := debian.Builder{Cache: s.cache, Progress: s.progress, Archive: s.archive, Lock: pinned, Sealed: request.Sealed}
	if err := builder.Download(ctx); err != nil {
		return media.Maker{}, err
	}
	parts, err := builder.Parts(ctx, request.Role)
	if err != nil {
		return media.Maker{}, err
	}
	node, err := payload.Gather(ctx, s.cache, s.progress,
		payload.Request{Role: request.Role, Blueprint: s.blueprint, Lock: pinned, Programs: programs, Parts: parts, Sealed: request.Sealed, Registries: s.registries})
	if err != nil {
		return media.Maker{}, err
	}
	base, err := builder.Base(ctx, s.blueprint, node)
	if err != nil {
		return media.Maker{}, err
	}
	boot := debian.BootPrograms{Boot: programs.Named(guest.Boot.File).Source, Ignition: programs.Named(guest.Ignition.File).Source}
	system, err := builder.System(ctx, base, s.blueprint, node, boot)
	if err != nil {
		return media.Maker{}, err
	}
	info := image.Info{
		Commit: system.Commit, Image: node.Image, SealingKey: request.sealingKeyID(),
		Units: system.Contents.Units, Users: system.Contents.Users, Groups: system.Contents.Groups, Paths: system.Contents.Paths,
		DriversWithoutFirmware: base.DriversWithoutFirmware,
	}
	packages := slices.Concat(debian.WithoutReplaced(pinned.Debian).System, pinned.Debian.Kernel, pinned.Debian.Firmware)
	if request.Role == nodeconfig.ControlPlane {
		packages = append(packages, pinned.Debian.ControlPlane...)
	}
	if s.blueprint.Board != "" && format != image.OSTree {
		packages = append(packages, pinned.Debian.Boards...)
	}
	if request.Sealed {
		packages = append(packages, pinned.Debian.Sealed...)
	}
	for _, pkg := range packages {
		info.Packages = append(info.Packages, image.Package{Name: pkg.Name, Version: pkg.Version})
	}
	// A release's plan compares only packages, so these are listed as such.
	for _, name := range []string{"containerd", "runc", "etcd"} {
		if version := programs.Named(name).Version; version != "" {
			info.Packages = append(info.Packages, image.Package{Name: name, Version: version})
		}
	}
	maker := media.Maker{Cache: s.cache, Progress: s.progress, Tools: base.Tools, System: system.Sysroot, Info: info}
	if board := s.blueprint.Board; board != "" && format != image.OSTree {
		if maker.Board, err = builder.BoardFirmware(ctx, board); err != nil {
			return maker, err
		}
	}
	if format == image.PXE {
		maker.Info.KernelArgs = system.KernelArgs
		maker.Loaders, err = builder.NetworkLoaders(ctx)
	}
	return maker, err
}

// Blank builds one image without a config into dir, and returns its path.
func Blank(ctx context.Context, source Source, format, dir string, log io.Writer) (string, error) {
	images, err := Run(ctx, Request{Source: source, Formats: []string{format}, Output: dir, Blank: true}, progress.New(log))
	if err != nil {
		return "", err
	}
	return images[0].Path, nil
}
