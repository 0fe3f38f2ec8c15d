package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"imgbuild/internal/sys/blockdev"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/image"
	"imgbuild/pkg/internal/image/flash"
	"imgbuild/pkg/internal/image/personalize"
	"imgbuild/pkg/internal/output"
	"imgbuild/pkg/internal/progress"
	"imgbuild/pkg/nodeconfig"
)

type flashOptions struct {
	site                      *personalize.Options
	consent                   consent
	nextRow, noVerify, asJSON bool
}

// flashed is what became of one device.
type flashed struct {
	Device   string `json:"device"`
	Name     string `json:"name,omitempty"`
	Written  int64  `json:"written"`
	Verified bool   `json:"verified"`
	Error    string `json:"error,omitempty"`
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
	ctx, display := command.Context(), progress.New(command.ErrOrStderr())
	image, err := flash.Open(ctx, path, display)
	if err != nil {
		return err
	}
	defer image.Close()
	info, embedded, imageErr := readImageToFlash(image, path)
	targets, err := flash.OpenTargets(devices, image)
	defer flash.CloseAll(targets)
	if err := errors.Join(imageErr, err); err != nil {
		return err
	}
	batch, err := o.newBatch(ctx, image, info, embedded, len(targets))
	if err != nil {
		return err
	}
	if err := prepareFileTargets(command, info, targets, batch.nodes); err != nil {
		return err
	}
	for _, notice := range batch.notices {
		display.Notice(notice)
	}
	summary := describeFlash(ctx, path, info, image, targets, batch.nodes)
	if o.consent.yes {
		fmt.Fprintln(command.ErrOrStderr(), summary)
	} else if err := o.consent.get(command, summary); err != nil {
		return err
	}
	for _, target := range exposedFiles(path, batch, targets) {
		display.Notice("other users can read " + target.Path + ", and the image may hold a secret: the file gets mode 0600")
		if err := os.Chmod(target.Path, 0o600); err != nil {
			return problem.Errorf("%w", err).WithRemedy("flash to a file of your own")
		}
	}
	if err := batch.reserve(); err != nil {
		return err
	}
	errs := flash.Run(ctx, image, targets, batch.patches, !o.noVerify, display)
	var results []flashed
	for i, target := range targets {
		result := flashed{Device: target.Path, Name: batch.nodes[i].Name, Written: image.Used(), Verified: !o.noVerify}
		if errs[i] != nil {
			result.Written, result.Verified, result.Error = 0, false, errs[i].Error()
		}
		results = append(results, result)
	}
	return errors.Join(o.print(command, results), errors.Join(errs...), batch.release(errs))
}

// prepareFileTargets applies the rule for outputs to the files among the disks.
func prepareFileTargets(command *cobra.Command, info image.Info, targets []*flash.Target, nodes []nodeconfig.Config) error {
	var errs []error
	for i, target := range targets {
		switch {
		case !target.IsFile():
		case output.IsImageFile(target.Path) && !isForced(command):
			errs = append(errs, problem.Problem{File: target.Path, Cause: "this would overwrite an image, as all names after the first are disks",
				Remedy: "flash one image at a time, or give --force to replace it"})
		default:
			errs = append(errs, prepareOutput(command, target.Path, output.Image(info.Image.Role, info.Format, nodes[i])))
		}
	}
	return errors.Join(errs...)
}

func readImageToFlash(source *flash.Image, path string) (image.Info, []byte, error) {
	info, embedded, err := image.Read(source.Path())
	if plain := (image.NoAreaError{}); errors.As(err, &plain) && !source.IsQCOW2() {
		return image.Info{Format: plain.Format}, nil, nil
	} else if err != nil {
		return info, nil, errors.New(strings.ReplaceAll(err.Error(), source.Path(), path))
	}
	if info.Format != image.ISO && info.Format != image.Raw {
		return info, nil, problem.Errorf("%s has the format %s, which only a virtual machine can boot", path, info.Format).
			WithRemedy("build it with --format=raw or --format=iso")
	}
	return info, embedded, nil
}

// exposedFiles returns the files among the disks that would show a secret to other users.
func exposedFiles(image string, batch *batch, targets []*flash.Target) []*flash.Target {
	othersRead := func(path string) bool {
		info, err := os.Stat(path)
		return err == nil && info.Mode()&0o044 != 0
	}
	if !batch.secret && othersRead(image) {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(targets), func(target *flash.Target) bool { return !target.IsFile() || !othersRead(target.Path) })
}

func describeFlash(ctx context.Context, path string, info image.Info, source *flash.Image, targets []*flash.Target, nodes []nodeconfig.Config) string {
	what := "an image that does not describe itself"
	if !info.Foreign() {
		what = fmt.Sprintf("a %s image (%s %s)", info.Image.Role, info.Image.Name, info.Image.Release)
	}
	text := fmt.Sprintf("%s is %s, with %s to write. All data is lost on:", path, what, blockdev.Size(source.Used()))
	for i, target := range targets {
		effect := "It runs live, and touches no disk."
		switch install := nodes[i].Install; {
		case info.Format == image.Raw:
			effect = "It is the system itself: the machine runs from this disk."
		case install.Wipe:
			effect = fmt.Sprintf("It installs unattended to the disk that matches %q, and ERASES what that holds.", install.To)
		case install.To != "":
			effect = fmt.Sprintf("It installs unattended to the disk that matches %q, unless that holds other data or a system that has run.", install.To)
		case info.Foreign():
			effect = "Whether it runs live or installs cannot be told."
		}
		if text += "\n  " + target.String(); nodes[i].Name != "" {
			text += ", as " + nodes[i].Name
		}
		text += "\n    " + target.Contents(ctx) + "\n    " + effect
	}
	return text
}

type flashResult struct {
	Devices []flashed `json:"devices"`
}

func (o *flashOptions) print(command *cobra.Command, results []flashed) error {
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
