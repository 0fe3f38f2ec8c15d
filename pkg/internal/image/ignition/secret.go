package ignition

import (
	"path"
	"slices"
	"strings"

	"github.com/coreos/ignition/v2/config/v3_5/types"

	"imgbuild/internal/text/scrub"
	"imgbuild/pkg/internal/input/field"
)

// HoldsSecret is narrower than MayHoldSecret. The text of a file or a unit counts only if it looks like a secret,
// or if the file's mode keeps it from other users.
func (c *Config) HoldsSecret() bool {
	raw, err := Encode(c.Spec()) // The masker changes what it is given, so it gets a copy.
	if err != nil {
		return true
	}
	spec, err := Decode(raw)
	if err != nil {
		return true
	}
	spec.Storage.Files = slices.DeleteFunc(spec.Storage.Files, isPublicFile)
	spec.Systemd.Units = slices.DeleteFunc(spec.Systemd.Units, isPublicUnit)
	var m masker
	m.mask(&spec)
	return m.hid
}

func isPublicFile(file types.File) bool {
	if strings.HasPrefix(file.Path, "/etc/sudoers") {
		return true // sudo asks for a private mode, and the file holds rules.
	}
	const othersMayRead = 0o004
	if file.Mode != nil && *file.Mode&othersMayRead == 0 {
		return false
	}
	for _, resource := range append([]types.Resource{file.Contents}, file.Append...) {
		if Value(resource.Source) == "" {
			continue
		}
		// A file that the node fetches has no text here, and the masker judges its URL.
		if text, err := Contents(resource); err != nil || scrub.LooksSecret(text) {
			return false
		}
	}
	return true
}

func isPublicUnit(unit types.Unit) bool {
	text := Value(unit.Contents)
	for _, dropin := range unit.Dropins {
		text += "\n" + Value(dropin.Contents)
	}
	return !scrub.LooksSecret([]byte(text))
}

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
