package flash

import (
	"cmp"
	"context"
	"fmt"
	"os/exec"
	"strconv"
	"strings"

	"imgbuild/internal/sys/blockdev"
	"imgbuild/internal/sys/command"
)

// blkid is named by its path, as a plain user's PATH lacks /sbin on Debian.
const blkid = "/sbin/blkid"

// Contents says what the disk holds now, so that the user can tell it from another of the same model.
func (t *Target) Contents(ctx context.Context) string {
	whole, err := probe(ctx, t.Path, 0, t.Disk.Size)
	if err != nil {
		return fmt.Sprintf("What it holds cannot be read: %v", err)
	}
	var volumes []string
	if whole["TYPE"] != "" {
		volumes = append(volumes, describeVolume(whole, t.Disk.Size))
	}
	// The table is read from the disk itself, as the kernel shows no partitions for a file.
	table, _ := command.Output(exec.CommandContext(ctx, "partx", "--raw", "--noheadings", "--output", "START,SECTORS", "-", "--", t.Path))
	for line := range strings.Lines(table) {
		var start, sectors int64
		if _, err := fmt.Sscan(line, &start, &sectors); err == nil {
			tags, _ := probe(ctx, t.Path, start*sectorSize, sectors*sectorSize)
			volumes = append(volumes, describeVolume(tags, sectors*sectorSize))
		}
	}
	if len(volumes) == 0 {
		return "No partition and no known file system was found on it."
	}
	return "It holds " + strings.Join(volumes, ", ") + "."
}

// probe returns blkid's tags for a part of a disk.
func probe(ctx context.Context, path string, offset, size int64) (map[string]string, error) {
	return blockdev.Probe(ctx, blkid, "--offset", strconv.FormatInt(offset, 10), "--size", strconv.FormatInt(size, 10), "--", path)
}

func describeVolume(tags map[string]string, size int64) string {
	what := cmp.Or(tags["TYPE"], "a partition")
	if tags["LABEL"] != "" {
		what += " " + strconv.Quote(tags["LABEL"])
	}
	return fmt.Sprintf("%s (%s)", what, blockdev.Size(size))
}
