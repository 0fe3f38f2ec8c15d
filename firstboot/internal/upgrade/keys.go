package upgrade

import (
	"imgbuild/internal/api/clusterkeys"
	"imgbuild/internal/sys/fileio"
)

// needsKeys reports whether the machine is a control plane whose data an OS can read only if it manages keys.
func (m *Machine) needsKeys() bool {
	return fileio.Exists(m.Root, clusterkeys.KeyringPath) || fileio.Exists(m.Root, clusterkeys.SigningCAPath)
}
