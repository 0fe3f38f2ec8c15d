package ignition

import (
	"slices"
	"strings"

	"github.com/coreos/ignition/v2/config/v3_5/types"

	"imgbuild/internal/text/problem"
)

// checkLUKS refuses the volumes that not even a sealed node can set up.
func (c *Config) checkLUKS() {
	const remedy = "remove it, and the volume's key is kept on the root, which the TPM unlocks"
	for i, volume := range c.spec.Storage.Luks {
		at := location{"storage", "luks", i}
		switch clevis := volume.Clevis; {
		case holdsOS(Value(volume.Device)):
			c.fail(at.with("device"), Value(volume.Device)+" holds the OS", "remove the volume; --sealed encrypts the OS")
		case len(clevis.Tang) > 0 || clevis.Custom.Pin != nil || Value(clevis.Threshold) > 1:
			c.fail(at.with("clevis"), "the node has no Clevis", remedy)
		case Value(volume.Cex.Enabled):
			c.fail(at.with("cex"), "the node has no CEX card", remedy)
		}
	}
}

// CheckPlain refuses what only a sealed image honours.
func (c *Config) CheckPlain() error {
	var problems problem.List
	if c.base == Debian {
		problems.Add(c.checkNoLUKS("build the image with --sealed"))
	}
	for _, child := range c.children {
		problems.Add(child.CheckPlain())
	}
	return problems.Err()
}

func (c *Config) checkNoLUKS(remedy string) error {
	if len(c.spec.Storage.Luks) == 0 {
		return nil
	}
	return c.problemAt(location{"storage", "luks"}, "a node that is not sealed cannot set up LUKS, as it has no safe place for the key", remedy)
}

// CheckSealed refuses what a sealed image cannot honour, and what would leave data in the clear.
func (c *Config) CheckSealed() error {
	var problems problem.List
	problems.Add(c.checkFixedArguments("a sealed image"))
	for i, disk := range c.spec.Storage.Disks {
		for p, partition := range disk.Partitions {
			if disk.Device == bootDisk && partition.Number == 0 {
				problems.Add(c.problemAt(location{"storage", "disks", i, "partitions", p},
					"without a number, this would take that of a partition which a sealed disk does not have", "give it a number from 6 up"))
			}
		}
	}
	for i, filesystem := range c.spec.Storage.Filesystems {
		isOn := func(volume types.Luks) bool { return strings.HasSuffix(filesystem.Device, volume.Name) }
		encrypted := strings.HasPrefix(filesystem.Device, "/dev/mapper/") || strings.Contains(filesystem.Device, "/dm-") && slices.ContainsFunc(c.spec.Storage.Luks, isOn)
		if !encrypted && Value(filesystem.Format) != "none" {
			problems.Add(c.problemAt(location{"storage", "filesystems", i, "device"}, "this file system would not be encrypted on a sealed machine",
				"add the device to storage.luks with a name, and put the file system on /dev/mapper/NAME"))
		}
	}
	for _, child := range c.children {
		problems.Add(child.CheckSealed())
	}
	return problems.Err()
}
