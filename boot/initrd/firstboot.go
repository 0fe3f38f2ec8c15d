package initrd

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"imgbuild/internal/atomicfile"
	"imgbuild/internal/bootlayout"
	"imgbuild/internal/command"
	"imgbuild/internal/configarea"
)

// Ignition cannot run twice. These files in /boot tell a first boot how far the last one came.
const (
	disksDone = bootDir + "/ignition.disks-done"
	// filesStarted lists the paths that Ignition was about to create.
	filesStarted = bootDir + "/ignition.files-started"
)

// prepareFirstBoot does the part of a first boot that comes before the root grows.
func prepareFirstBoot(ctx context.Context, args cmdline, disk disk) (ignition, error) {
	if err := disk.renewTable(ctx); err != nil {
		return ignition{}, err
	}
	embedded, err := configarea.ReadPartition(disk.device(bootlayout.ConfigPartition))
	if err != nil {
		return ignition{}, err
	}
	run, err := fetchConfig(ctx, args, embedded)
	if err != nil {
		return ignition{}, err
	}
	if err := run.run(ctx, "kargs"); err != nil {
		return ignition{}, err
	}
	if exists(rebootRequest) {
		say("restarting with the kernel arguments of the Ignition config")
		unix.Sync()
		return ignition{}, unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART)
	}
	if err := disk.linkAsCoreOSBootDisk(ctx); err != nil {
		return ignition{}, err
	}
	// A second run would add every partition without a number again.
	if exists(disksDone) {
		return run, nil
	}
	if err := run.run(ctx, "disks"); err != nil {
		return ignition{}, err
	}
	unix.Sync()
	return run, atomicfile.Write(disksDone, nil, 0o644)
}

// finishFirstBoot clears the first-boot flag once all that Ignition wrote is on the disk.
func finishFirstBoot(ctx context.Context, ignition ignition, disk disk) error {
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
	for _, file := range []string{filepath.Join(bootDir, bootlayout.FirstBootFlag), filesStarted, disksDone} {
		if err := errors.Join(os.RemoveAll(file), atomicfile.SyncDir(bootDir)); err != nil {
			return err
		}
	}
	return configarea.MarkApplied(disk.device(bootlayout.ConfigPartition))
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
	list, err := json.Marshal(absent)
	if err != nil {
		return err
	}
	return atomicfile.Write(filesStarted, list, 0o600)
}

func removeCreatedFiles() error {
	list, err := os.ReadFile(filesStarted)
	if err != nil {
		return err
	}
	var paths []string
	if err := json.Unmarshal(list, &paths); err != nil {
		return err
	}
	for _, path := range paths {
		_ = os.Remove(sysroot + path) // Ignition may not have come that far
	}
	return nil
}
