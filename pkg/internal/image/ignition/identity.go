package ignition

import (
	"path"
	"strings"

	"github.com/coreos/ignition/v2/config/v3_5/types"

	"imgbuild/pkg/internal/input/field"
)

func isIdentity(realPath string) bool {
	return realPath == "/etc/machine-id" || strings.HasPrefix(realPath, "/etc/ssh/ssh_host_") && strings.HasSuffix(realPath, "_key")
}

// Identities returns the paths of the machine ID and the SSH host keys that a config holds.
// An empty file is none, and a URL may give each machine its own.
func Identities(spec types.Config) (paths []string) {
	for _, file := range spec.Storage.Files {
		if !isIdentity(field.RealPath(path.Clean(file.Path))) {
			continue
		}
		if data, err := Contents(file.Contents); err == nil && strings.TrimSpace(string(data)) != "" {
			paths = append(paths, file.Path)
		}
	}
	return paths
}
