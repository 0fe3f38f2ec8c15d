package initrd

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"imgbuild/internal/osimage/bootlayout"
	"imgbuild/internal/sys/atomicfile"
	"imgbuild/internal/sys/command"
	"imgbuild/internal/sys/jsonfile"
)

// Ignition cannot run twice. These files in /boot tell a first boot how far the last one came.
const (
	// disksStarted lists the partitions that the disk had before Ignition.
	disksStarted = bootDir + "/ignition.disks-started"
	disksDone    = bootDir + "/ignition.disks-done"
	// filesStarted lists the paths that Ignition was about to create.
	filesStarted = bootDir + "/ignition.files-started"
)

// systemDisk is how a first boot differs between a plain and a sealed disk.
type systemDisk interface {
	readConfig() ([]byte, error)
	// copyIgnition takes that program off the disk.
	copyIgnition(context.Context, cmdline) error
	// release takes the disk out of use, so that Ignition can partition it. After resume, bootDir is back.
	release(context.Context) error
	resume(context.Context) error
}

// prepareFirstBoot does the part of a first boot that comes before the root grows.
func prepareFirstBoot(ctx context.Context, args cmdline, disk disk, system systemDisk) (ignition, error) {
	if err := disk.renewTable(ctx); err != nil {
		return ignition{}, err
	}
	embedded, err := system.readConfig()
	if err != nil {
		return ignition{}, err
	}
	if err := system.copyIgnition(ctx, args); err != nil {
		return ignition{}, err
	}
	run, err := fetchConfig(ctx, args, bootlayout.IgnitionInInitramfs, embedded)
	if err != nil {
		return ignition{}, err
	}
	if err := run.run(ctx, "kargs"); err != nil {
		return ignition{}, err
	}
	if exists(rebootRequest) {
		say("restarting with the kernel arguments of the Ignition config")
		return ignition{}, restart()
	}
	if run.isIdle("disks") {
		return run, nil
	}
	if err := disk.linkAsCoreOSBootDisk(ctx); err != nil {
		return ignition{}, err
	}
	return run, setUpDisks(ctx, run, disk, system)
}

// setUpDisks runs Ignition's disks stage, which would add a partition without a number
// again at each try.
func setUpDisks(ctx context.Context, ignition ignition, disk disk, system systemDisk) error {
	if ignition.hasLUKS() {
		settle(ctx)
		if err := markNewVolumes(ctx); err != nil {
			return err
		}
	} else if exists(disksDone) {
		return nil
	}
	var numbers []int
	err := jsonfile.Read(disksStarted, &numbers)
	if errors.Is(err, fs.ErrNotExist) {
		err = jsonfile.Write(disksStarted, slices.Sorted(maps.Keys(disk.partitions)), 0o600)
	} else if err == nil {
		err = disk.keepOnlyPartitions(ctx, numbers)
	}
	if err != nil {
		return err
	}
	// On a disk that is in use, Ignition cannot add a partition without a number.
	if err := system.release(ctx); err != nil {
		return err
	}
	if err := ignition.run(ctx, "disks"); err != nil {
		return err
	}
	unix.Sync()
	settle(ctx)
	if err := system.resume(ctx); err != nil {
		return err
	}
	return atomicfile.Write(disksDone, nil, 0o600)
}

// finishFirstBoot clears the first-boot flag once all that Ignition wrote is on the disk.
func finishFirstBoot(ctx context.Context, ignition ignition) error {
	// A system that has ever run has a machine ID, and nothing of it is ever taken back.
	id, _ := os.ReadFile(sysroot + "/etc/machine-id")
	again := len(id) == 0 && exists(filesStarted)
	if again {
		say("the last first boot was cut short: starting it again")
		if err := resetDeployment(ctx); err != nil {
			return err
		}
	}
	err := provision(ctx, ignition, func() error {
		if again {
			if err := removeCreatedFiles(); err != nil {
				return err
			}
		}
		return listFilesToCreate(ignition)
	})
	if err != nil {
		return err
	}
	unix.Sync()
	for _, file := range []string{filepath.Join(bootDir, bootlayout.FirstBootFlag), filesStarted, disksStarted, disksDone, volumesStarted} {
		if err := errors.Join(os.RemoveAll(file), atomicfile.Sync(bootDir)); err != nil {
			return err
		}
	}
	return nil
}

// resetDeployment puts /etc and the root partition's /var back as the image had them.
func resetDeployment(ctx context.Context) error {
	for _, dir := range []string{sysroot + "/etc", sysroot + sysroot + stateVar} {
		entries, err := os.ReadDir(dir)
		if err != nil {
			return err
		}
		for _, entry := range entries {
			if err := os.RemoveAll(filepath.Join(dir, entry.Name())); err != nil {
				return err
			}
		}
	}
	return command.Run(ctx, "cp", "--archive", sysroot+"/usr/etc/.", sysroot+"/etc")
}

// listFilesToCreate and removeCreatedFiles look after the config's other filesystems,
// which may hold older data and so cannot be emptied.
func listFilesToCreate(ignition ignition) error {
	paths, err := ignition.filePaths()
	if err != nil {
		return err
	}
	absent := []string{}
	for _, path := range paths {
		if _, err := os.Lstat(sysroot + path); errors.Is(err, fs.ErrNotExist) {
			absent = append(absent, path)
		}
	}
	return jsonfile.Write(filesStarted, absent, 0o600)
}

func removeCreatedFiles() error {
	var paths []string
	if err := jsonfile.Read(filesStarted, &paths); err != nil {
		return err
	}
	for _, path := range paths {
		_ = os.Remove(sysroot + path) // Ignition may not have come that far
	}
	return nil
}
