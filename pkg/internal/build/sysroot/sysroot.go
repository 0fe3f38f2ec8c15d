// Package sysroot commits an OS tree to ostree and deploys it. Every medium is made from
// the result: an archive of the deployed system.
package sysroot

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"imgbuild/internal/osimage/bootlayout"
	"imgbuild/internal/osimage/bootmenu"
	"imgbuild/internal/sys/command"
	"imgbuild/internal/sys/jsonfile"
	"imgbuild/pkg/internal/build/sandbox"
	"imgbuild/pkg/nodeconfig"
)

// Files in a Sysroot's folder.
const (
	ArchiveFile   = "root.tar"
	KernelFile    = "vmlinuz"
	InitramfsFile = "initramfs.img"
	infoFile      = "sysroot.json"
)

// Sysroot is a deployed system.
type Sysroot struct {
	Dir    string `json:"-"`
	Ref    string
	Commit string
	// Title and KernelArgs are those of its boot entry.
	Title      string
	KernelArgs []string
	// Kernel is the kernel's version.
	Kernel string
	// Unpacked is the size of the files in ArchiveFile.
	Unpacked int64
}

// Deployment returns where the OS is in the unpacked system.
func (s Sysroot) Deployment() string { return bootlayout.FirstDeployment(s.Commit) }

// Open reads the folder that Deploy wrote.
func Open(dir string) (Sysroot, error) {
	deployed := Sysroot{Dir: dir}
	err := jsonfile.Read(filepath.Join(dir, infoFile), &deployed)
	return deployed, err
}

// Deploy runs in a sandbox. It uses tree up, and writes to the sandbox's output.
func Deploy(ctx context.Context, tree string, image nodeconfig.Image, kernelArgs []string) error {
	const (
		root = sandbox.WorkDir + "/sysroot"
		repo = "--repo=" + root + "/ostree/repo"
	)
	ref := "imgbuild/" + image.Arch + "/" + string(image.Role)
	deploy := []string{"admin", "deploy", "--sysroot", root, "--os", bootlayout.StateRoot, "--karg-none", ref}
	for _, arg := range kernelArgs {
		deploy = append(deploy, "--karg-append="+arg)
	}
	err := errors.Join(
		// Only real root may make a deployment's top folder immutable.
		os.Setenv("OSTREE_SYSROOT_DEBUG", "mutable-deployments"),
		// It would wait for all of the host's disks.
		os.Setenv("OSTREE_SYSROOT_OPTS", "skip-sync"),
		os.Mkdir(root, 0o755),
	)
	if err != nil {
		return err
	}
	err = ostree(ctx,
		[]string{"admin", "init-fs", "--modern", root},
		[]string{"admin", "stateroot-init", "--sysroot", root, bootlayout.StateRoot},
		[]string{"config", repo, "set", "core.min-free-space-percent", "0"},
		[]string{"config", repo, "set", "sysroot.bootloader", "none"},
		// /boot is a partition of its own, so its entries name files from its top.
		[]string{"config", repo, "set", "sysroot.bootprefix", "false"})
	if err != nil {
		return err
	}
	if err := linkObjects(tree+"/usr", root+"/ostree/repo"); err != nil {
		return err
	}
	err = ostree(ctx,
		[]string{"commit", repo, "--branch", ref, "--bootable", "--link-checkout-speedup", "--consume", "--timestamp", image.Created.Format(time.RFC3339),
			"--add-metadata-string=version=" + image.Release, "--add-metadata-string=imgbuild.role=" + string(image.Role), tree},
		deploy,
		// On a node, ostree keeps the menu in step through the OS's grub-mkconfig.
		[]string{"config", repo, "set", "sysroot.bootloader", "grub2"},
		[]string{"config", repo, "unset", "core.min-free-space-percent"})
	if err != nil {
		return err
	}
	commit, err := command.Output(exec.CommandContext(ctx, "ostree", "rev-parse", repo, ref))
	if err != nil {
		return err
	}
	return save(ctx, root, Sysroot{Ref: ref, Commit: strings.TrimSpace(commit)})
}

func ostree(ctx context.Context, commands ...[]string) error {
	for _, args := range commands {
		if err := command.Run(ctx, "ostree", args...); err != nil {
			return err
		}
	}
	return nil
}

// tarFlags keep owners and capabilities.
var tarFlags = []string{"--numeric-owner", "--xattrs", "--xattrs-include=security.capability"}

// Unpack runs in a sandbox. It makes dir a copy of the system whose folder is from.
func Unpack(ctx context.Context, from, dir string) error {
	if err := os.Mkdir(dir, 0o755); err != nil {
		return err
	}
	return command.Run(ctx, "tar", append(tarFlags, "--extract", "--blocking-factor=2048", "--directory", dir, "--file", filepath.Join(from, ArchiveFile))...)
}

func save(ctx context.Context, root string, deployed Sysroot) error {
	entries, err := bootmenu.Read(root + "/boot/loader")
	if err != nil {
		return err
	}
	entry := entries[0]
	deployed.Title, deployed.KernelArgs = entry.Title, entry.Args
	deployed.Kernel = strings.TrimPrefix(filepath.Base(entry.Kernel), "vmlinuz-")
	usage, err := command.Output(exec.CommandContext(ctx, "du", "--summarize", "--block-size=1", root))
	if err == nil {
		_, err = fmt.Sscan(usage, &deployed.Unpacked)
	}
	if err != nil {
		return err
	}
	info, err := json.Marshal(deployed)
	if err != nil {
		return err
	}
	out := func(name string) string { return filepath.Join(sandbox.OutputDir, name) }
	return errors.Join(
		bootmenu.Write(root+"/boot/loader/grub.cfg"),
		os.WriteFile(out(infoFile), info, 0o644),
		command.Run(ctx, "cp", root+"/boot"+entry.Kernel, out(KernelFile)),
		command.Run(ctx, "cp", root+"/boot"+entry.Initramfs, out(InitramfsFile)),
		// ostree knows its objects by their time of 0, so times must not be raised.
		command.Run(ctx, "tar", append(tarFlags, "--create", "--blocking-factor=2048", "--sort=name", "--clamp-mtime", "--mtime=@"+os.Getenv("SOURCE_DATE_EPOCH"),
			"--directory", root, "--file", out(ArchiveFile), ".")...),
	)
}
