package vm

import (
	"bytes"

	"github.com/kdomanski/iso9660"
)

// ConfigDrive returns the image of a CD that hands an Ignition config to a machine.
func ConfigDrive(ignition []byte) ([]byte, error) {
	writer, err := iso9660.NewWriter() // It works in a folder that only this user can open.
	if err != nil {
		return nil, err
	}
	defer func() { _ = writer.Cleanup() }()
	if err := writer.AddFile(bytes.NewReader(ignition), "openstack/latest/user_data"); err != nil {
		return nil, err
	}
	var image bytes.Buffer
	err = writer.WriteTo(&image, "config-2")
	return image.Bytes(), err
}
