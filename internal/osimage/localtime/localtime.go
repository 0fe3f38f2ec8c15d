// Package localtime lets an Ignition config set the time zone as it would on Fedora CoreOS, which has no
// /etc/localtime. Ignition refuses to replace a link unless the config says "overwrite".
package localtime

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// WithoutDefault runs ignition while root has no /etc/localtime, and puts the link back if no other was written.
func WithoutDefault(root string, ignition func() error) error {
	path := filepath.Join(root, "/etc/localtime")
	zone, err := os.Readlink(path)
	if err != nil {
		return ignition() // The OS has no link there.
	}
	if err := os.Remove(path); err != nil {
		return err
	}
	err = ignition()
	if restoreErr := os.Symlink(zone, path); !errors.Is(restoreErr, fs.ErrExist) {
		return errors.Join(err, restoreErr)
	}
	return err
}
