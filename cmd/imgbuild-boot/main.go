// Command imgbuild-boot is the part of a node that deals with booting. Units, ostree and
// Ignition call it; users do not.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"imgbuild/boot/accounts"
	"imgbuild/boot/initrd"
	"imgbuild/internal/osimage/bootmenu"
	"imgbuild/internal/osimage/machinefiles"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "imgbuild-boot:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	switch {
	case len(args) == 1 && args[0] == "mount-root":
		return initrd.MountRoot(context.Background())
	case len(args) == 1 && args[0] == "accounts":
		return accounts.Reconcile("", os.Stdout)
	case len(args) == 1 && args[0] == "machine-files":
		return machinefiles.Make(context.Background())
	case len(args) > 0 && args[0] == "kargs":
		return initrd.EditKernelArgs(args[1:])
	case len(args) == 3 && args[0] == "menu" && args[1] == "-o":
		return bootmenu.Write(args[2])
	}
	return errors.New("usage: imgbuild-boot mount-root | accounts | machine-files | " +
		"kargs [--should-exist ARG | --should-not-exist ARG]... | menu -o FILE")
}
