package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"imgbuild/internal/sys/blockdev"
	"imgbuild/pkg/internal/image/flash"
	"imgbuild/pkg/internal/image/flash/batch"
	"imgbuild/pkg/internal/image/personalize"
	"imgbuild/pkg/internal/progress"
)

type flashOptions struct {
	site                      *personalize.Options
	consent                   consent
	nextRow, noVerify, asJSON bool
}

func newFlashCommand() *cobra.Command {
	var options flashOptions
	command := &cobra.Command{
		Use:   "flash IMAGE DEVICE...",
		Short: "Write an image to disks or sticks",
		Long: "Write an ISO or a raw disk, which may be compressed, to one or more devices, and read it back.\n" +
			"The config flags personalise each copy. With no device, list the removable ones.",
		Example: "  imgbuild flash\n  sudo imgbuild flash out/worker.raw /dev/sdb --cluster shop --name till-3\n" +
			"  sudo imgbuild flash out/worker.raw.zst /dev/sdb /dev/sdc --cluster shop --next-row",
		RunE: func(command *cobra.Command, args []string) error {
			if len(args) == 1 && options.consent.yes {
				return usageErrorf("no device is named, so nothing was written: run 'imgbuild flash IMAGE DEVICE'")
			} else if len(args) < 2 {
				return listRemovable(command, options.asJSON)
			}
			return options.run(command, args[0], args[1:])
		},
	}
	options.site = addConfigFlags(command)
	options.consent.add(command)
	addForceFlag(command)
	flags := command.Flags()
	flags.BoolVar(&options.nextRow, "next-row", false, "give each device the next unused row of the cluster's inventory")
	flags.BoolVar(&options.noVerify, "no-verify", false, "do not read back")
	flags.BoolVar(&options.asJSON, "json", false, "print the result as JSON")
	command.MarkFlagsMutuallyExclusive("next-row", "name")
	command.MarkFlagsMutuallyExclusive("next-row", "address")
	return command
}

type removableDisk struct {
	Device string `json:"device"`
	blockdev.Disk
	Mounts []string `json:"mounts,omitempty"`
}

type removableResult struct {
	Devices []removableDisk `json:"devices"`
}

func listRemovable(command *cobra.Command, asJSON bool) error {
	devices, rows := []removableDisk{}, [][]string{{"DEVICE", "SIZE", "BUS", "MODEL", "SERIAL", "MOUNTED"}}
	for _, disk := range flash.Removable() {
		mounts := disk.Use().Mounts
		devices = append(devices, removableDisk{disk.Path(), disk, mounts})
		rows = append(rows, []string{disk.Path(), blockdev.Size(disk.Size), disk.Bus, disk.Model, disk.Serial, strings.Join(mounts, " ")})
	}
	switch {
	case asJSON:
		return printJSON(command, removableResult{devices})
	case len(devices) == 0:
		fmt.Fprintln(command.ErrOrStderr(), "No removable disk is plugged in.")
		return nil
	}
	defer fmt.Fprintln(command.ErrOrStderr(), "Nothing was written. Run 'imgbuild flash IMAGE DEVICE'.")
	return printTable(command.OutOrStdout(), rows)
}

func (o *flashOptions) run(command *cobra.Command, path string, devices []string) error {
	switch {
	case o.nextRow && o.site.Cluster == "":
		return usageErrorf("--next-row needs an inventory: give --cluster DIR")
	case len(devices) > 1 && (o.site.Name != "" || o.site.Address != ""):
		return usageErrorf("--name and --address are for one machine, and %d devices are given: flash them one by one, or use --next-row", len(devices))
	}
	request := batch.Request{Image: path, Devices: devices, Config: *o.site, NextRow: o.nextRow, Verify: !o.noVerify, Force: isForced(command)}
	request.Confirm = func(summary string) error {
		if o.consent.yes {
			fmt.Fprintln(command.ErrOrStderr(), summary)
		}
		return o.consent.get(command, summary)
	}
	results, err := batch.Flash(command.Context(), request, progress.New(command.ErrOrStderr()))
	if results == nil {
		return err
	}
	return errors.Join(o.print(command, results), err)
}

type flashResult struct {
	Devices []batch.Result `json:"devices"`
}

func (o *flashOptions) print(command *cobra.Command, results []batch.Result) error {
	if o.asJSON {
		return printJSON(command, flashResult{results})
	}
	rows := [][]string{{"DEVICE", "NAME", "RESULT"}}
	for _, result := range results {
		word := "written"
		if result.Error != "" {
			word = "FAILED"
		} else if result.Verified {
			word = "verified"
		}
		rows = append(rows, []string{result.Device, result.Name, word})
	}
	return printTable(command.OutOrStdout(), rows)
}
