package install

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"

	"imgbuild/internal/osimage/bootlayout"
)

// The marker is one sector, which a disk writes whole or not at all. It lies between the
// partition table and the first partition.
const (
	markerOffset  = 512 << 10
	markerMagic   = "imgbuild-install\n"
	markerVersion = 1
)

// marker says that all on the disk is an installer's work.
type marker struct {
	Version      int    `json:"version"`
	Installation string `json:"installation"`
	// Written is set once only the partition table is missing. Whether the installation is
	// finished is for the table to say, so there is no moment at which the two disagree.
	Written bool `json:"written"`
}

func readMarker(device string) (m marker, found bool) {
	file, err := os.Open(device)
	if err != nil {
		return m, false
	}
	defer file.Close()
	sector := make([]byte, bootlayout.SectorSize)
	if _, err := file.ReadAt(sector, markerOffset); err != nil {
		return m, false
	}
	text, found := bytes.CutPrefix(bytes.TrimRight(sector, "\x00"), []byte(markerMagic))
	found = found && json.Unmarshal(text, &m) == nil
	return m, found
}

func writeMarker(disk *os.File, installation string, written bool) error {
	text, err := json.Marshal(marker{markerVersion, installation, written})
	if err != nil {
		return err
	}
	sector := make([]byte, bootlayout.SectorSize)
	copy(sector, markerMagic+string(text))
	_, err = disk.WriteAt(sector, markerOffset)
	return errors.Join(err, disk.Sync())
}
