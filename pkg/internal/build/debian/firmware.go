package debian

import (
	"context"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"imgbuild/internal/sys/command"
	"imgbuild/internal/sys/jsonfile"
	"imgbuild/pkg/internal/build/lock"
	"imgbuild/pkg/internal/build/sandbox"
)

// noFirmwareFile, in the packages stage, lists the drivers that have none of their firmware.
const noFirmwareFile = "without-firmware.json"

const firmwareDir = "usr/lib/firmware"

// driver is a kernel module, with the files below firmwareDir that it may ask for.
type driver struct {
	path     string
	firmware []string
}

func (d driver) name() string {
	name, _, _ := strings.Cut(filepath.Base(d.path), ".")
	return name
}

func (d driver) isWired() bool {
	return slices.ContainsFunc([]string{"ethernet", "usb", "phy"}, func(kind string) bool { return strings.Contains(d.path, "/drivers/net/"+kind+"/") })
}

// firmwareIn returns those of its files that root has, from the top of that.
func (d driver) firmwareIn(root string) (found []string) {
	for _, pattern := range d.firmware {
		matches, _ := fs.Glob(os.DirFS(root), path.Join(firmwareDir, pattern))
		found = append(found, matches...)
	}
	return found
}

// driversWithFirmware reads the modules below root.
func driversWithFirmware(ctx context.Context, root string) ([]driver, error) {
	text, err := command.Output(exec.CommandContext(ctx, "find", root+"/usr/lib/modules", "-path", "*/drivers/*.ko*", "-exec", "modinfo", "{}", "+"))
	return parseModinfo(text), err
}

func parseModinfo(text string) (drivers []driver) {
	for line := range strings.Lines(text) {
		switch key, value, _ := strings.Cut(line, ":"); {
		case key == "filename":
			drivers = append(drivers, driver{path: strings.TrimSpace(value)})
		case key == "firmware" && len(drivers) > 0:
			last := &drivers[len(drivers)-1]
			last.firmware = append(last.firmware, strings.TrimSpace(value))
		}
	}
	return slices.DeleteFunc(drivers, func(d driver) bool { return len(d.firmware) == 0 })
}

// addFirmware takes from the packages only what the drivers of wired cards load, and notes which drivers stay without.
func addFirmware(ctx context.Context, packages []lock.Package, drivers []driver) error {
	const dir = sandbox.WorkDir + "/firmware"
	for _, deb := range inputDebs(packages) {
		if err := command.Run(ctx, "dpkg-deb", "--extract", deb, dir); err != nil {
			return err
		}
	}
	files, _ := fs.Glob(os.DirFS(dir), "usr/share/doc/*/copyright")
	for _, d := range drivers {
		if d.isWired() {
			files = append(files, d.firmwareIn(dir)...)
		}
	}
	slices.Sort(files)
	copyOver := exec.CommandContext(ctx, "cp", slices.Concat([]string{"--dereference", "--parents", "--update=none"}, slices.Compact(files), []string{tree})...)
	copyOver.Dir = dir
	if _, err := command.Output(copyOver); err != nil {
		return err
	}
	var without []string
	for _, d := range drivers {
		if len(d.firmwareIn(tree)) == 0 {
			without = append(without, d.name())
		}
	}
	slices.Sort(without)
	return jsonfile.Write(filepath.Join(sandbox.OutputDir, noFirmwareFile), without, 0o644)
}
