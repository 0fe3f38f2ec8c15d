package cli

import (
	"path/filepath"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"imgbuild/pkg/internal/cluster/removal"
	"imgbuild/pkg/internal/lab"
)

// labTimeout suits emulated machines that share few cores.
const labTimeout = 30 * time.Minute

// addLabFlags returns what reads the flags, and makes of them a change to a lab's settings. Only
// the flags that were given count, so that a second 'up' needs none.
func addLabFlags(command *cobra.Command) func() (func(*lab.Settings), error) {
	given := lab.Defaults()
	flags := command.Flags()
	flags.StringVar(&given.Provider, "provider", given.Provider, "the `NAME` of what runs the machines: qemu, libvirt or namespace")
	flags.StringVar(&given.URI, "uri", "", "libvirt's `URI` (default $LIBVIRT_DEFAULT_URI, or else qemu:///system)")
	flags.StringVar(&given.Accelerator, "accelerator", given.Accelerator, "kvm, emulation, or auto for KVM where it works")
	flags.IntVar(&given.ControlPlanes, "controlplanes", given.ControlPlanes, "the `NUMBER` of control planes: 1, 3 or 5")
	flags.IntVar(&given.Workers, "workers", given.Workers, "the `NUMBER` of workers")
	flags.IntVar(&given.Size.CPUs, "cpus", 0, "the `NUMBER` of each machine's CPUs (default 2)")
	flags.IntVar(&given.Size.MemoryMiB, "memory", 0, "each machine's memory in `MIB` (default 2560, and 1536 for a worker)")
	flags.IntVar(&given.Size.DiskGiB, "disk", 0, "enlarge each machine's disk to `GIB`")
	flags.StringVar(&given.Blueprint, "blueprint", "", "a blueprint `FILE` to merge over each role's default blueprint")
	addArchFlag(command, &given.Arch)
	flags.StringVar(&given.Lock, "lock", "", "the lock `FILE` (default imgbuild.lock)")
	flags.StringVar(&given.Cluster, "cluster", "", "run the settings, manifests and charts of a site's `DIR`, on the lab's own addresses and keys")
	_ = command.MarkFlagDirname("cluster")
	flags.StringArrayVar(&given.Images, "image", nil, "boot this `FILE` in place of building its role (repeatable)")
	flags.Var(configFiles{&given.Configs}, "butane", "give every node a Butane `FILE` (repeatable)")
	flags.Var(configFiles{&given.Configs}, "ignition", "give every node an Ignition `FILE` (repeatable, in one order with --butane)")
	flags.StringArrayVar(&given.Labels, "label", nil, "label every node with `KEY=VALUE` (repeatable)")
	_ = command.RegisterFlagCompletionFunc("provider", cobra.FixedCompletions([]string{lab.QEMU, lab.Libvirt, lab.Namespace}, cobra.ShellCompDirectiveNoFileComp))

	return func() (func(*lab.Settings), error) {
		if err := given.Check(); err != nil {
			return nil, usageError{err}
		}
		paths := []*string{&given.Blueprint, &given.Lock, &given.Cluster}
		for _, list := range [][]string{given.Images, given.Configs} {
			for i := range list {
				paths = append(paths, &list[i])
			}
		}
		for _, path := range paths {
			if absolute, err := filepath.Abs(*path); *path != "" && err == nil {
				*path = absolute
			}
		}
		return func(s *lab.Settings) {
			take(flags, "provider", &s.Provider, given.Provider)
			take(flags, "uri", &s.URI, given.URI)
			take(flags, "accelerator", &s.Accelerator, given.Accelerator)
			take(flags, "controlplanes", &s.ControlPlanes, given.ControlPlanes)
			take(flags, "workers", &s.Workers, given.Workers)
			take(flags, "cpus", &s.Size.CPUs, given.Size.CPUs)
			take(flags, "memory", &s.Size.MemoryMiB, given.Size.MemoryMiB)
			take(flags, "disk", &s.Size.DiskGiB, given.Size.DiskGiB)
			take(flags, "blueprint", &s.Blueprint, given.Blueprint)
			take(flags, "arch", &s.Arch, given.Arch)
			take(flags, "lock", &s.Lock, given.Lock)
			take(flags, "cluster", &s.Cluster, given.Cluster)
			take(flags, "image", &s.Images, given.Images)
			take(flags, "butane", &s.Configs, given.Configs)
			take(flags, "ignition", &s.Configs, given.Configs)
			take(flags, "label", &s.Labels, given.Labels)
		}, nil
	}
}

func take[T any](flags *pflag.FlagSet, name string, setting *T, value T) {
	if flags.Changed(name) {
		*setting = value
	}
}

func addWaitFlags(command *cobra.Command) (timeout *time.Duration, asJSON *bool) {
	return command.Flags().Duration("timeout", labTimeout, "how long to wait for the nodes to be Ready"),
		command.Flags().Bool("json", false, "print the result as JSON")
}

func newLabUpCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "up",
		Short: "Make a lab, or start what is missing of it, and wait until every node is Ready",
		Example: `  imgbuild lab up
  imgbuild lab up --provider=libvirt --controlplanes 3 --workers 2 --blueprint shop.toml
  imgbuild lab up --name trial --image out/worker.qcow2`,
	}
	readFlags := addLabFlags(command)
	var allow removal.Allow
	addLossFlags(command, &allow)
	timeout, asJSON := addWaitFlags(command)
	return onLab(command, func(command *cobra.Command, l *lab.Lab, _ []string) error {
		l.Allow = allow
		edit, err := readFlags()
		if err == nil {
			err = l.Up(command.Context(), edit, *timeout)
		}
		if err != nil {
			return err
		}
		return printLab(command, l, *asJSON)
	})
}

func newLabScaleCommand() *cobra.Command {
	command := &cobra.Command{Use: "scale --workers N", Short: "Add workers to a lab, or drain and remove its last ones"}
	settings := lab.Defaults()
	command.Flags().IntVar(&settings.Workers, "workers", 0, "the `NUMBER` of workers")
	_ = command.MarkFlagRequired("workers")
	var allow removal.Allow
	addLossFlags(command, &allow)
	timeout, asJSON := addWaitFlags(command)
	return onLab(command, func(command *cobra.Command, l *lab.Lab, _ []string) error {
		if err := settings.Check(); err != nil {
			return usageError{err}
		}
		l.Allow = allow
		if err := l.Scale(command.Context(), settings.Workers, *timeout); err != nil {
			return err
		}
		return printLab(command, l, *asJSON)
	})
}
