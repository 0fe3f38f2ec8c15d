package initrd

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"

	"github.com/google/uuid"

	"imgbuild/internal/sys/command"
	"imgbuild/internal/sys/jsonfile"
)

// volumesStarted lists the UUIDs of the LUKS volumes that Ignition was about to make with a key of its own.
const volumesStarted = bootDir + "/ignition.volumes-started"

// markNewVolumes lets a first boot start again. Ignition has a new volume's key only in memory until its files
// stage, and would refuse the volume after a power cut. So each gets a random UUID, by which the next try erases it.
// Nothing has been stored on it by then, and no other volume has that UUID.
func markNewVolumes(ctx context.Context) error {
	var earlier, marks []string
	if err := jsonfile.Read(volumesStarted, &earlier); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, id := range earlier {
		for _, device := range findVolumes(ctx, "UUID="+id) {
			if err := command.Run(ctx, "wipefs", "--all", device); err != nil {
				return err
			}
		}
	}
	data, err := os.ReadFile(fetchedConfig)
	if err != nil {
		return err
	}
	config, err := parseConfig(data)
	if err != nil {
		return err
	}
	for i := range config.Storage.Luks {
		if volume := &config.Storage.Luks[i]; volume.KeyFile.Source == nil && volume.UUID == nil {
			volume.UUID = new(uuid.NewString())
			marks = append(marks, *volume.UUID)
		}
	}
	if data, err = json.Marshal(config); err != nil {
		return err
	}
	// A disk that is slow to appear may still have an earlier mark.
	if err := jsonfile.Write(volumesStarted, append(earlier, marks...), 0o600); err != nil {
		return err
	}
	return os.WriteFile(fetchedConfig, data, 0o600)
}
