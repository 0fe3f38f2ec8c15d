package debian

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"imgbuild/internal/osimage/bootlayout"
	"imgbuild/internal/osimage/distro"
	"imgbuild/internal/osimage/machinefiles"
	"imgbuild/internal/sys/command"
	"imgbuild/internal/sys/filesum"
	"imgbuild/pkg/blueprint"
	"imgbuild/pkg/internal/build/efiloaders"
	"imgbuild/pkg/internal/build/lock"
	"imgbuild/pkg/internal/build/payload"
	"imgbuild/pkg/internal/build/sandbox"
	"imgbuild/pkg/internal/build/sysroot"
	"imgbuild/pkg/internal/cache"
	"imgbuild/pkg/nodeconfig"
)

// bootProgram is imgbuild-boot's place in the OS, where files/system calls it.
const bootProgram = "/usr/lib/imgbuild/imgbuild-boot"

var baseUnits = []string{"systemd-networkd.service", "systemd-resolved.service"}

// earlyUnits are enabled in /usr, so that they run on every node whatever its /etc holds.
var earlyUnits = []string{"imgbuild-accounts.service", "imgbuild-sysctl-conf.service"}

// idleUnits would ask questions at the console, redo at boot what the build did, or look
// after what a node does not have.
var idleUnits = []string{
	"systemd-firstboot.service", "ldconfig.service", "systemd-journal-catalog-update.service", "systemd-hwdb-update.service",
	"dpkg-db-backup.timer", "e2scrub_all.timer", "e2scrub_reap.service",
	"modprobe@drm.service", // udev loads it with a display's driver.
}

// Base is the OS before a role and a blueprint make it their own.
type Base struct {
	Tools string
	// DriversWithoutFirmware names the drivers that the OS has none of the firmware for.
	DriversWithoutFirmware []string
	packages, initramfs    string
}

// Base builds what both roles share. Before it makes the initramfs it checks that the
// packages hold what the blueprint refers to.
func (b *Builder) Base(ctx context.Context, bp *blueprint.Blueprint, node payload.Payload) (base Base, err error) {
	if base.Tools, err = b.Tools(ctx); err != nil {
		return base, err
	}
	if base.packages, err = b.packages(ctx, base.Tools, driversFor(bp)); err != nil {
		return base, err
	}
	contents, err := loadJSON[Contents](base.packages, contentsFile)
	if err != nil {
		return base, err
	}
	if err := checkReferences(bp, contents, slices.Collect(maps.Keys(node.Texts))); err != nil {
		return base, err
	}
	if base.DriversWithoutFirmware, err = loadJSON[[]string](base.packages, noFirmwareFile); err != nil {
		return base, err
	}
	base.initramfs, err = b.initramfs(ctx, base.Tools, base.packages)
	return base, err
}

// BootPrograms are the paths of the programs that run in the initramfs.
type BootPrograms struct{ Boot, Ignition string }

// System is a finished OS.
type System struct {
	sysroot.Sysroot
	Contents Contents
}

type systemInput struct {
	Payload        payload.Payload
	Customizations blueprint.Customizations
	// MachineFiles must not be in an image.
	MachineFiles []string
	// Sealed are the packages to unpack into a sealed OS.
	Sealed []lock.Package `json:",omitempty"`
}

var systemJob = sandbox.Job[systemInput]{Name: "system", Work: composeSystem}

func init() { systemJob.Serve() }

// System adds the payload and the blueprint to the base, and deploys the result.
func (b *Builder) System(ctx context.Context, base Base, bp *blueprint.Blueprint, node payload.Payload, programs BootPrograms) (System, error) {
	input := systemInput{Payload: node, Customizations: partOfOS(bp.Customizations), MachineFiles: machinefiles.Paths()}
	if b.Sealed {
		input.Sealed = b.Lock.Debian.Sealed
	}
	bootDigest, bootErr := b.Cache.Digest(programs.Boot)
	ignitionDigest, ignitionErr := b.Cache.Digest(programs.Ignition)
	if err := errors.Join(bootErr, ignitionErr); err != nil {
		return System{}, err
	}
	key := cache.KeyOf(struct {
		Input   systemInput
		Created int64
		Other   []string
	}{input, b.Lock.Created.Unix(), []string{
		filepath.Base(base.Tools), filepath.Base(base.packages), filepath.Base(base.initramfs), bootDigest, ignitionDigest,
	}})

	dir, err := b.Cache.Entry(ctx, "system", key, func(dir string) error {
		inputs := map[string]string{"packages": base.packages, "initramfs": base.initramfs, "boot": programs.Boot, "ignition": programs.Ignition}
		debs, err := b.debs(ctx, input.Sealed)
		if err != nil {
			return err
		}
		maps.Copy(inputs, debs)
		for _, file := range node.Files {
			inputs["payload"+file.Path] = file.Source
		}
		return b.Progress.Step("Composing the "+string(node.Image.Role)+" system", func() error {
			return systemJob.Run(ctx, sandbox.Mounts{Tools: base.Tools, Inputs: inputs, Output: dir, Arch: b.Lock.Arch}, b.Lock.Created, input)
		})
	})
	if err != nil {
		return System{}, err
	}
	deployed, deployedErr := sysroot.Open(dir)
	contents, contentsErr := loadJSON[Contents](dir, contentsFile)
	return System{Sysroot: deployed, Contents: contents}, errors.Join(deployedErr, contentsErr)
}

func composeSystem(ctx context.Context, input systemInput) error {
	image := input.Payload.Image
	steps := []func() error{
		func() error { return restoreTree(ctx) },
		func() error { return checkNoGeneratedKeys(tree, input.Customizations.Files, input.MachineFiles) },
		func() error { return stabilizeIDs(ctx, input.Customizations) },
		adjustPackageDefaults,
		func() error { return addSealedPackages(ctx, input.Sealed) },
		func() error { return addOwnFiles(ctx, input.Payload) },
		func() error { return removeMachineFiles(ctx, input.MachineFiles) },
		func() error { return addBootLoaders(ctx, image) },
		addInitramfs,
		func() error { return customize(ctx, input.Customizations, image.Role) },
		func() error { return listCNIDigests(ctx) },
		saveContents,
		addDefaultTimezone,
		adaptToOSTree,
		func() error {
			return sysroot.Deploy(ctx, tree, image, slices.Concat(distro.Of(distro.Debian).KernelArgs(image.Arch), input.Customizations.Kernel.Args()))
		},
	}
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

// generators is how the paths of systemd's generators begin.
const generators = "usr/lib/systemd/system-generators/systemd-"

func addOwnFiles(ctx context.Context, node payload.Payload) error {
	errs := []error{
		copyIntoTree(sources, "files/shared", "/"),
		copyIntoTree(sources, "files/system", "/"),
		os.Chmod(tree+"/etc/sudoers.d/imgbuild", 0o440),
		linkInTree("/etc/resolv.conf", "../run/systemd/resolve/stub-resolv.conf"),
		// These would open SSH on sockets, and mount partitions, that nobody asked for.
		removeInTree(generators+"ssh-generator", generators+"gpt-auto-generator"),
		// A node neither hibernates nor updates offline.
		removeInTree(generators+"hibernate-resume-generator", generators+"system-update-generator"),
		install(ctx, "boot", tree+bootProgram, true),
		install(ctx, "ignition", tree+bootlayout.IgnitionInOS, true),
	}
	for _, unit := range earlyUnits {
		errs = append(errs, linkInTree("/usr/lib/systemd/system/sysinit.target.wants/"+unit, "../"+unit))
	}
	for path, text := range node.Texts {
		errs = append(errs, writeInTree(path, text, 0o644))
	}
	for _, file := range node.Files {
		errs = append(errs, install(ctx, "payload"+file.Path, tree+file.Path, file.Executable))
	}
	for path, target := range node.Links {
		errs = append(errs, linkInTree(path, target))
	}
	return errors.Join(append(errs,
		systemctl(ctx, "enable", slices.Concat(baseUnits, node.Units)...),
		systemctl(ctx, "mask", idleUnits...),
		systemctl(ctx, "set-default", "multi-user.target"),
	)...)
}

// addBootLoaders lets a node update those on its disk. A sealed one has others.
func addBootLoaders(ctx context.Context, image nodeconfig.Image) error {
	if image.Sealed {
		return nil
	}
	return efiloaders.Install(ctx, tree+bootlayout.LoadersInOS, image)
}

// measuringUnits start on every machine that has booted a signed image. The initramfs has done all the measuring
// that the disk's key depends on, and they would add seconds to each boot.
var measuringUnits = []string{
	"systemd-pcrmachine.service", "systemd-pcrphase-sysinit.service", "systemd-pcrphase.service", "systemd-pcrextend.socket", "systemd-pcrlock.socket",
	"systemd-tpm2-setup-early.service", "systemd-tpm2-setup.service",
}

// addSealedPackages runs none of their scripts, so that sealed and plain images share the installed packages.
func addSealedPackages(ctx context.Context, packages []lock.Package) error {
	if len(packages) == 0 {
		return nil
	}
	if err := unpack(ctx, inputDebs(packages), tree); err != nil {
		return err
	}
	return errors.Join(
		// Without the scripts there is no user for these to name, and only root needs the TPM.
		removeInTree("usr/lib/udev/rules.d/*-tpm-udev.rules", "usr/lib/tmpfiles.d/tpm-udev.conf"),
		// These come with systemd-cryptsetup, and run at each boot for kinds of volume that a node does not have.
		removeInTree(generators+"veritysetup-generator", generators+"integritysetup-generator"),
		systemctl(ctx, "mask", measuringUnits...))
}

func listCNIDigests(ctx context.Context) error {
	programs, err := os.ReadDir(tree + nodeconfig.CNIDir)
	digests := map[string]string{}
	for _, program := range programs {
		if err == nil && !program.IsDir() {
			digests[program.Name()], err = filesum.OfFile(ctx, filepath.Join(tree, nodeconfig.CNIDir, program.Name()))
		}
	}
	text, _ := json.Marshal(digests) // It cannot fail on this type.
	return errors.Join(err, writeInTree(bootlayout.CNIDigests, text, 0o644))
}

// install copies one of the sandbox's inputs.
func install(ctx context.Context, input, target string, executable bool) error {
	mode := "0644"
	if executable {
		mode = "0755"
	}
	return command.Run(ctx, "install", "-D", "--mode", mode, filepath.Join(sandbox.InputDir, input), target)
}

func systemctl(ctx context.Context, verb string, units ...string) error {
	if len(units) == 0 {
		return nil
	}
	return inTree(ctx, append([]string{"systemctl", "--root=/", verb, "--"}, units...)...)
}
