package debian

import (
	"slices"

	"imgbuild/pkg/internal/build/lock"
)

// BootLoaders returns those of a lock's tools whose files go onto media.
func BootLoaders(pinned lock.Lock) []lock.Package {
	return slices.DeleteFunc(slices.Clone(pinned.Debian.Tools), func(pkg lock.Package) bool {
		return !slices.Contains(architectures[pinned.Arch].bootLoaders, pkg.Name)
	})
}

// IsEtcd holds for the one of a lock's parts that a worker has nothing of.
func IsEtcd(pkg lock.Package) bool { return pkg.Name == etcdPackage }
