package install

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os/exec"
	"path"

	"github.com/google/uuid"

	"imgbuild/boot/firmware"
	"imgbuild/internal/osimage/bootlayout"
	"imgbuild/internal/osimage/cpuarch"
	"imgbuild/internal/sys/blockdev"
	"imgbuild/internal/sys/command"
)

// espOf describes a disk's ESP as the firmware knows it, and makes the firmware's variables readable.
func espOf(ctx context.Context, disk blockdev.Disk) (firmware.Partition, error) {
	var listing struct {
		PartitionTable struct {
			Partitions []struct {
				Start, Size uint64
				UUID        uuid.UUID
				Name        string
			}
		}
	}
	// The kernel may not have read a new table yet.
	text, err := command.Output(exec.CommandContext(ctx, "sfdisk", "--json", disk.Path()))
	if err := cmp.Or(err, json.Unmarshal([]byte(text), &listing), firmware.Mount()); err != nil {
		return firmware.Partition{}, err
	}
	for _, p := range listing.PartitionTable.Partitions {
		if p.Name == bootlayout.ESPName {
			return firmware.Partition{Number: bootlayout.ESPPartition, Start: p.Start, Size: p.Size, ID: p.UUID}, nil
		}
	}
	return firmware.Partition{}, fmt.Errorf("%s has no ESP", disk)
}

// AddBootEntry is for UEFI firmware that does not look at a disk by itself.
func AddBootEntry(ctx context.Context, disk blockdev.Disk) error {
	if !firmware.IsUEFI() {
		return nil
	}
	partition, err := espOf(ctx, disk)
	if err != nil {
		return err
	}
	return firmware.AddToBootOrder(partition, path.Join(bootlayout.LoaderDir, bootlayout.ShimFile(cpuarch.Host)))
}
