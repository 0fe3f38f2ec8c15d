// Package nodetest gives tests a machine in a folder and a cluster on a network in memory.
package nodetest

import (
	"context"
	"crypto/rand"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/testutil/testneed"
)

// Machine is the file tree of a node, with its /sys, /proc and /dev.
type Machine struct {
	Root string
	t    testing.TB

	mutex   sync.Mutex
	devices int
	volumes map[string]Volume
	mounts  [][]string
	// writable has the volume on each folder that is mounted for writing.
	writable map[string]Volume
}

// Volume is a file system on a block device.
type Volume struct {
	Type  string
	Files map[string]string
	// WriteProtected refuses a mount for writing.
	WriteProtected bool
}

// NewMachine returns an empty machine.
func NewMachine(t testing.TB) *Machine {
	return &Machine{Root: t.TempDir(), t: t, volumes: map[string]Volume{}, writable: map[string]Volume{}}
}

// Eventually waits for a condition, in a test that Simulate runs. The limit only keeps a failing test from hanging.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for start := time.Now(); !holds(); time.Sleep(max(2*time.Millisecond, time.Since(start)/20)) {
		if time.Since(start) > time.Hour {
			t.Fatal("never saw: " + what)
		}
	}
}

// Path returns where a path of the machine really is.
func (m *Machine) Path(path string) string { return filepath.Join(m.Root, path) }

// Write makes a file and its folders. No reader sees it half written.
func (m *Machine) Write(path, content string) {
	m.t.Helper()
	testneed.Must(m.t, os.MkdirAll(filepath.Dir(m.Path(path)), 0o755))
	temp := m.Path(".write" + rand.Text())
	testneed.Must(m.t, os.WriteFile(temp, []byte(content), 0o600))
	testneed.Must(m.t, os.Rename(temp, m.Path(path)))
}

// Read returns a file's content, or "" if it is absent.
func (m *Machine) Read(path string) string {
	data, _ := os.ReadFile(m.Path(path))
	return string(data)
}

// Has reports whether a path exists.
func (m *Machine) Has(path string) bool { return fileio.Exists(m.Root, path) }

// Remove deletes a path and all below it.
func (m *Machine) Remove(path string) { testneed.Must(m.t, os.RemoveAll(m.Path(path))) }

// Link makes path a symbolic link to another path of the machine.
func (m *Machine) Link(path, target string) {
	m.t.Helper()
	testneed.Must(m.t, os.MkdirAll(filepath.Dir(m.Path(path)), 0o755))
	m.Remove(path)
	testneed.Must(m.t, os.Symlink(m.Path(target), m.Path(path)))
}

// SetDMI sets a firmware string.
func (m *Machine) SetDMI(name, value string) { m.Write("sys/class/dmi/id/"+name, value+"\n") }

// AddNIC adds a network interface with a permanent address, on the bus "pci" or "usb".
func (m *Machine) AddNIC(name, bus, mac string) {
	device := "sys/devices/" + bus + "1/" + name
	m.Write(device+"/uevent", "")
	m.Write("sys/class/net/"+name+"/address", mac+"\n")
	m.Write("sys/class/net/"+name+"/addr_assign_type", "0\n")
	m.Link("sys/class/net/"+name+"/device", device)
}

// Plug adds a disk, or changes its medium. Volumes are keyed by device, as "sdb" or
// "sdb1". It returns the MAJOR:MINOR of each device.
func (m *Machine) Plug(disk, bus string, volumes map[string]Volume) map[string]string {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	numbers := map[string]string{}
	diskDir := "sys/devices/" + bus + "1/block/" + disk
	add := func(name, dir string) {
		m.devices++
		numbers[name] = fmt.Sprint("8:", m.devices)
		m.volumes[name] = volumes[name]
		m.Write("dev/"+name, "")
		m.Write(dir+"/dev", numbers[name])
		m.Write(dir+"/size", "2048")
	}
	add(disk, diskDir)
	for name := range volumes {
		if name != disk {
			add(name, diskDir+"/"+name)
			m.Write(diskDir+"/"+name+"/partition", "1")
		}
	}
	m.Write(diskDir+"/device/uevent", "")
	m.Write(diskDir+"/removable", "0")
	if strings.HasPrefix(disk, "sr") {
		m.Write(diskDir+"/removable", "1")
	}
	m.Write(diskDir+"/diskseq", fmt.Sprint(m.devices))
	for name := range numbers {
		if name != disk {
			m.Link("sys/class/block/"+name, diskDir+"/"+name)
		}
	}
	m.Link("sys/class/block/"+disk, diskDir)
	return numbers
}

// PlugStick adds a USB stick with one FAT partition.
func (m *Machine) PlugStick(disk string, files map[string]string) {
	m.Plug(disk, "usb", map[string]Volume{disk + "1": {Type: "vfat", Files: files}})
}

// Unplug removes a disk and its partitions.
func (m *Machine) Unplug(disk string) {
	links, _ := filepath.Glob(m.Path("sys/class/block/" + disk + "*"))
	for _, link := range links {
		testneed.Must(m.t, os.Remove(link))
	}
}

// Files returns what a volume holds, as of its last unmount.
func (m *Machine) Files(volume string) map[string]string {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	return maps.Clone(m.volumes[volume].Files)
}

// Mounts returns the arguments of each mount so far.
func (m *Machine) Mounts() [][]string {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	return slices.Clone(m.mounts)
}

// Run stands in for blkid, mount and umount. A mount copies the volume's files, and one for
// writing copies them back.
func (m *Machine) Run(_ context.Context, program string, args ...string) (string, error) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	last := args[len(args)-1]
	switch program {
	case "blkid":
		return m.volumes[filepath.Base(last)].Type + "\n", nil
	case "mount":
		m.mounts = append(m.mounts, args)
		if volume := m.volumes[filepath.Base(args[len(args)-2])]; slices.Contains(args, "--read-write") {
			if volume.WriteProtected {
				return "", fs.ErrPermission
			}
			m.writable[last] = volume
		}
		target, err := filepath.Rel(m.Root, last)
		for name, content := range m.volumes[filepath.Base(args[len(args)-2])].Files {
			m.Write(filepath.Join(target, name), content)
		}
		return "", err
	case "networkctl":
		return "", nil
	case "umount":
		if volume, written := m.writable[last]; written {
			delete(m.writable, last)
			_ = fs.WalkDir(os.DirFS(last), ".", func(name string, _ fs.DirEntry, _ error) error {
				if data, err := os.ReadFile(filepath.Join(last, name)); err == nil {
					volume.Files[name] = string(data)
				}
				return nil
			})
		}
		return "", os.RemoveAll(last)
	}
	return "", fmt.Errorf("%s: no such program", program)
}
