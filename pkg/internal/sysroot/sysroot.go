// Package sysroot commits an OS tree to ostree and deploys it. Every medium is made from
// the result: a squashfs of the deployed system, which a live ISO runs as it is.
package sysroot

import (
	"context"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"imgbuild/internal/bootlayout"
	"imgbuild/internal/bootmenu"
	"imgbuild/internal/command"
	"imgbuild/pkg/internal/recipe"
	"imgbuild/pkg/internal/sandbox"
	"imgbuild/pkg/nodeconfig"
)

// Files in a Sysroot's folder.
const (
	ImageFile     = "root.squashfs"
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
	// Unpacked is the size of the files in ImageFile.
	Unpacked int64
}

//go:embed sysroot.go
var sources embed.FS

// Recipe changes when Deploy does.
func Recipe() string { return recipe.Digest(sources, ".") }

// Open reads the folder that Deploy wrote.
func Open(dir string) (Sysroot, error) {
	deployed := Sysroot{Dir: dir}
	data, err := os.ReadFile(filepath.Join(dir, infoFile))
	if err != nil {
		return deployed, err
	}
	err = json.Unmarshal(data, &deployed)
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
	// Only real root may make a deployment's top folder immutable.
	if err := errors.Join(os.Setenv("OSTREE_SYSROOT_DEBUG", "mutable-deployments"), os.Mkdir(root, 0o755)); err != nil {
		return err
	}
	for _, args := range [][]string{
		{"admin", "init-fs", "--modern", root},
		{"admin", "stateroot-init", "--sysroot", root, bootlayout.StateRoot},
		{"config", repo, "set", "core.min-free-space-percent", "0"},
		{"config", repo, "set", "sysroot.bootloader", "none"},
		// /boot is a partition of its own, so its entries name files from its top.
		{"config", repo, "set", "sysroot.bootprefix", "false"},
		{"commit", repo, "--branch", ref, "--bootable", "--consume", "--timestamp", image.Created.Format(time.RFC3339),
			"--add-metadata-string=version=" + image.Release, "--add-metadata-string=imgbuild.role=" + string(image.Role), tree},
		deploy,
		// On a node, ostree keeps the menu in step through the OS's grub-mkconfig.
		{"config", repo, "set", "sysroot.bootloader", "grub2"},
		{"config", repo, "unset", "core.min-free-space-percent"},
	} {
		if err := command.Run(ctx, "ostree", args...); err != nil {
			return err
		}
	}
	commit, err := command.Output(exec.CommandContext(ctx, "ostree", "rev-parse", repo, ref))
	if err != nil {
		return err
	}
	return save(ctx, root, Sysroot{Ref: ref, Commit: strings.TrimSpace(commit)})
}

func save(ctx context.Context, root string, deployed Sysroot) error {
	entries, err := bootmenu.Read(root + "/boot/loader")
	if err != nil {
		return err
	}
	entry := entries[0]
	deployed.Title, deployed.KernelArgs = entry.Title, entry.Args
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
		command.Run(ctx, "mksquashfs", root, out(ImageFile), "-comp", "zstd", "-Xcompression-level", "3", "-quiet", "-no-progress",
			"-mem", "256M", "-exit-on-error"),
	)
}
