package blueprint

import (
	"cmp"

	"imgbuild/internal/osimage/cpuarch"
	"imgbuild/internal/osimage/distro"
	"imgbuild/internal/text/problem"
)

// Arch returns Go's name for the architecture that the blueprint is built for: its own, its board's, or this machine's.
func (b *Blueprint) Arch() string {
	if name, err := cpuarch.Parse(b.Architecture); err == nil {
		return name
	} else if b.Board != "" {
		return cpuarch.ARM64
	}
	return cpuarch.Host
}

// CheckArch fails if the blueprint's board or base does not have its architecture.
func (b *Blueprint) CheckArch() error {
	switch arch := b.Arch(); {
	case b.Board != "" && arch != cpuarch.ARM64:
		file, line := b.Where("board", "")
		return problem.Problem{File: file, Line: line, Field: "board", Cause: "the " + b.Board + " is an arm64 machine, and this build is for " + arch,
			Remedy: "remove the key, or build for arm64"}
	case distro.Of(cmp.Or(b.Distro, distro.Debian)).RPM && arch != cpuarch.AMD64:
		return problem.New("imgbuild builds "+b.Distro+" only for amd64", "use "+distro.Debian+" for "+arch)
	}
	return nil
}
