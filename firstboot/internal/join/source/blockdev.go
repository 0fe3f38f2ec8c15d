package source

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"

	"imgbuild/firstboot/internal/host/hardware"
	"imgbuild/internal/osimage/bootlayout"
	"imgbuild/internal/sys/fileio"
	"imgbuild/pkg/nodeconfig"
)

// volume is a whole disk or a partition that may hold a credential.
type volume struct {
	name string
	// medium changes when the device is plugged in again or its medium is changed.
	medium string
	// mount is set if the volume is mounted already.
	mount *mount
	// booted marks the live medium.
	booted bool
}

type mount struct{ point, fsType string }

type blockDevice struct {
	name, dir string
	// disk is the name of the whole disk, which may be the device itself.
	disk   string
	mounts []mount
}

// listVolumes reads sysfs, which needs no udev and does not wake a drive.
func listVolumes(root string) []volume {
	links, _ := filepath.Glob(filepath.Join(root, "sys/class/block/*"))
	// This runs every second, and most nodes have nothing plugged in and many mounts.
	if !slices.ContainsFunc(links, func(link string) bool { return hardware.Removable(root, link) }) {
		return nil
	}
	devices := listBlockDevices(root, links)
	configPartition, _ := filepath.EvalSymlinks(filepath.Join(root, nodeconfig.ConfigPartitionPath))
	esp, _ := filepath.EvalSymlinks(filepath.Join(root, bootlayout.ESPPath))
	installed, live, mounted := map[string]bool{}, map[string]bool{}, map[string]bool{}
	for _, device := range devices {
		mounted[device.name] = len(device.mounts) > 0
		if device.name == filepath.Base(configPartition) || device.name == filepath.Base(esp) {
			installed[device.disk] = true
		}
		for _, m := range device.mounts {
			switch {
			case slices.Contains([]string{"/", "/sysroot", "/boot", "/var"}, m.point):
				installed[device.disk] = true
			case strings.HasPrefix(m.point, "/run/initramfs/"), strings.HasPrefix(m.point, "/run/imgbuild/"):
				live[device.disk] = true
			}
		}
	}
	var volumes []volume
	for _, device := range devices {
		disk := filepath.Join(root, "sys/class/block", device.disk)
		size := fileio.Text(device.dir, "size")
		v := volume{name: device.name, booted: live[device.disk], medium: fileio.Text(disk, "diskseq") + " " + size}
		if mounted[device.name] {
			v.mount = &device.mounts[0]
		}
		// The partitions of a disk that is mounted whole cannot be mounted as well.
		unavailable := v.mount == nil && (v.booted || mounted[device.disk])
		if hardware.Removable(root, disk) && !installed[device.disk] && !unavailable && size != "0" {
			volumes = append(volumes, v)
		}
	}
	return volumes
}

func listBlockDevices(root string, links []string) []blockDevice {
	mounts := readMounts(root)
	var devices []blockDevice
	for _, link := range links {
		dir, err := filepath.EvalSymlinks(link)
		if err != nil {
			continue // It was unplugged just now.
		}
		device := blockDevice{name: filepath.Base(link), disk: filepath.Base(link), dir: dir, mounts: mounts[fileio.Text(dir, "dev")]}
		if fileio.Exists(dir, "partition") {
			device.disk = filepath.Base(filepath.Dir(dir))
		}
		devices = append(devices, device)
	}
	return devices
}

// readMounts returns the mounts of each device by MAJOR:MINOR, but for the agent's own.
// Mounts of a whole file system come before those of a folder in it.
func readMounts(root string) map[string][]mount {
	mounts := map[string][]mount{}
	all, _ := mountinfo.GetMountsFromReader(strings.NewReader(fileio.Text(root, "proc/self/mountinfo")), nil) // The kernel's text is well formed.
	for _, info := range all {
		if strings.HasPrefix(info.Mountpoint, mountPoint) {
			continue
		}
		device, m := fmt.Sprintf("%d:%d", info.Major, info.Minor), mount{point: info.Mountpoint, fsType: info.FSType}
		if info.Root == "/" {
			mounts[device] = slices.Insert(mounts[device], 0, m)
		} else {
			mounts[device] = append(mounts[device], m)
		}
	}
	return mounts
}
