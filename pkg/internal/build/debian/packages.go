package debian

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"imgbuild/internal/sys/command"
	"imgbuild/pkg/internal/build/lock"
	"imgbuild/pkg/internal/build/sandbox"
)

type packagesInput struct {
	Arch                     string
	System, Kernel, Firmware []lock.Package
	Drivers                  driverSet
}

var packagesJob = sandbox.Job[packagesInput]{Name: "packages", Work: installPackages}

func init() { packagesJob.Serve() }

// packages returns the stage that holds the installed packages.
func (b *Builder) packages(ctx context.Context, tools string, drivers driverSet) (string, error) {
	sets := b.Lock.Debian
	debs := slices.Concat(sets.System, sets.Kernel, sets.Firmware)
	return sandboxStage[packagesInput]{
		job: packagesJob, step: fmt.Sprintf("Installing %d packages", len(debs)), tools: tools, debs: debs,
		input: packagesInput{Arch: b.Lock.Arch, System: sets.System, Kernel: sets.Kernel, Firmware: sets.Firmware, Drivers: drivers},
	}.run(ctx, b)
}

func installPackages(ctx context.Context, input packagesInput) error {
	const kernelDir = sandbox.WorkDir + "/kernel"
	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(func() error { return bootstrap(groupCtx, input) })
	var drivers []driver
	group.Go(func() (err error) {
		if err := unpackKernel(groupCtx, input.Kernel, input.Drivers, kernelDir); err != nil {
			return err
		}
		drivers, err = driversWithFirmware(groupCtx, kernelDir)
		return err
	})
	if err := group.Wait(); err != nil {
		return err
	}
	if err := command.Run(ctx, "cp", "--archive", "--link", kernelDir+"/usr/lib/modules", tree+"/usr/lib"); err != nil {
		return err
	}
	if err := addFirmware(ctx, input.Firmware, drivers); err != nil {
		return err
	}
	// No image may hold a machine's identity. Configs written for CoreOS expect no localtime and no motd.
	err := errors.Join(
		removeInTree("etc/ssh/ssh_host_*", "etc/hostname", "etc/localtime", "etc/motd", "var/lib/dbus/machine-id", "var/lib/systemd/random-seed",
			"etc/ssl/private/ssl-cert-snakeoil.key", "var/cache/*/*", "var/lib/apt", "etc/apt/sources.list"),
		writeInTree("etc/machine-id", nil, 0o444),
	)
	if err != nil {
		return err
	}
	if err := saveContents(); err != nil {
		return err
	}
	return saveTree(ctx)
}

// bootstrap runs mmdebstrap against an archive that holds the locked packages alone, and
// so has no suite.
func bootstrap(ctx context.Context, input packagesInput) error {
	const files = sandbox.WorkDir + "/files/bootstrap"
	if err := os.CopyFS(sandbox.WorkDir, sources); err != nil {
		return err
	}
	if err := writeLocalArchive(ctx, input.System); err != nil {
		return err
	}
	var names []string
	for _, pkg := range input.System {
		names = append(names, pkg.Name)
	}
	return command.Run(ctx, "mmdebstrap", "--mode=unshare", "--variant=essential", "--architectures="+input.Arch,
		"--include="+strings.Join(names, ","), `--aptopt=APT::Sandbox::User "root"`, "--skip=check/qemu",
		// With --dpkgopt, the essential packages would pass through a Python filter, which takes a third of the stage.
		// dpkg installs them again, and so brings back what its config keeps of these folders.
		`--extract-hook=cd "$1" && rm -rf usr/share/doc/* usr/share/man/* usr/share/info/* usr/share/locale/* usr/share/lintian/* && `+
			`install -D -m 0644 `+files+`/dpkg.cfg etc/dpkg/dpkg.cfg.d/99mmdebstrap`,
		`--essential-hook=cat `+files+`/passwd >>"$1/etc/passwd" && cat `+files+`/group >>"$1/etc/group"`,
		"", tree, "deb [trusted=yes] copy://"+sandbox.InputDir+" ./")
}

// writeLocalArchive adds the index that makes the sandbox's inputs an apt archive.
func writeLocalArchive(ctx context.Context, packages []lock.Package) error {
	var index strings.Builder
	for _, pkg := range packages {
		control, err := command.Output(exec.CommandContext(ctx, "dpkg-deb", "--field", filepath.Join(sandbox.InputDir, debName(pkg))))
		if err != nil {
			return err
		}
		fmt.Fprintf(&index, "%sFilename: %s\nSize: %d\nSHA256: %s\n\n", control, debName(pkg), pkg.Size, pkg.SHA256)
	}
	return os.WriteFile(sandbox.InputDir+"/Packages", []byte(index.String()), 0o644)
}
