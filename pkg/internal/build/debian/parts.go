package debian

import (
	"context"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/build/lock"
	"imgbuild/pkg/internal/build/payload"
	"imgbuild/pkg/nodeconfig"
)

// nftPackages hold nft, its libraries and the names of protocols. The OS has them all, so
// kube-proxy's nft is the node's own version, and each can read the other's rules.
var nftPackages = []string{
	"nftables", "libnftables1", "libnftnl11", "libmnl0", "libxtables12", "libjansson4", "libgmp10",
	"libedit2", "libtinfo6", "libbsd0", "libmd0", "netbase",
}

// Parts returns the single files that Debian gives to a role's payload.
func (b *Builder) Parts(ctx context.Context, role nodeconfig.Role) (payload.Parts, error) {
	parts, err := b.ContainerParts(ctx)
	if err == nil && role == nodeconfig.ControlPlane {
		parts.Host, err = b.keepalivedFiles(ctx, architectures[b.Lock.Arch])
	}
	return parts, err
}

// ContainerParts returns the parts that go into container images, which another base borrows too.
func (b *Builder) ContainerParts(ctx context.Context) (payload.Parts, error) {
	packages := slices.Concat(WithoutReplaced(b.Lock.Debian).Parts,
		slices.DeleteFunc(slices.Clone(b.Lock.Debian.System), func(pkg lock.Package) bool { return !slices.Contains(nftPackages, pkg.Name) }))
	dir, err := b.unpacked(ctx, "Unpacking pause and nft", packages)
	if err != nil {
		return payload.Parts{}, err
	}
	arch := architectures[b.Lock.Arch]
	parts := payload.Parts{
		Pause:     filepath.Join(dir, "usr/bin/catatonit"),
		Libraries: map[string]string{arch.loader: filepath.Join(dir, arch.libraryDir, filepath.Base(arch.loader))},
	}
	for _, name := range []string{"libc.so.6", "libm.so.6", "libdl.so.2", "libpthread.so.0", "libresolv.so.2", "librt.so.1"} {
		parts.Libraries[filepath.Join(arch.libraryDir, name)] = filepath.Join(dir, arch.libraryDir, name)
	}
	if parts.NFT, err = nftFiles(dir, arch); err != nil {
		return parts, err
	}
	maps.DeleteFunc(parts.NFT, func(path, _ string) bool { return parts.Libraries[path] != "" })
	return parts, nil
}

func nftFiles(dir string, arch architecture) (map[string]string, error) {
	const program = "/usr/sbin/nft"
	files, absent, err := librariesOf(dir, program, arch)
	if len(absent) > 0 {
		return nil, problem.Errorf("the lock's nft needs %s, which this release does not pack", strings.Join(absent, ", ")).
			WithRemedy("use a newer imgbuild")
	}
	// Without the second, nft lists "tcp" as 6, and kube-proxy would not know its own rules.
	for _, path := range []string{program, "/etc/protocols"} {
		files[path] = filepath.Join(dir, path)
	}
	return files, err
}

// keepalivedFiles returns the program and those of its libraries that the OS lacks.
// Installing the package would bring Perl's modules, SNMP's tables and an enabled unit, and
// would keep the roles from sharing their packages.
func (b *Builder) keepalivedFiles(ctx context.Context, arch architecture) (map[string]string, error) {
	const program = "/usr/sbin/keepalived"
	if _, installed := find(b.Lock.Debian.System, keepalivedPackage); installed {
		return map[string]string{}, nil // the blueprint asked for it
	}
	dir, err := b.unpacked(ctx, "Unpacking keepalived", b.Lock.Debian.ControlPlane)
	if err != nil {
		return nil, err
	}
	files, _, err := librariesOf(dir, program, arch)
	// Debian's build reads the second for --version.
	for _, path := range []string{program, "/etc/keepalived/keepalived.config-opts"} {
		files[path] = filepath.Join(dir, path)
	}
	return files, err
}

// NetworkLoaders returns the folder that holds iPXE's programs.
func (b *Builder) NetworkLoaders(ctx context.Context) (string, error) {
	dir, err := b.unpacked(ctx, "Unpacking iPXE", b.Lock.Debian.Netboot)
	return filepath.Join(dir, "usr/lib/ipxe"), err
}

// unpacked returns a folder of the cache that holds the files of packages.
func (b *Builder) unpacked(ctx context.Context, step string, packages []lock.Package) (string, error) {
	return b.unpackStage(ctx, "parts", step, packages, unpack)
}

func find(packages []lock.Package, name string) (lock.Package, bool) {
	index := slices.IndexFunc(packages, func(pkg lock.Package) bool { return pkg.Name == name })
	if index < 0 {
		return lock.Package{}, false
	}
	return packages[index], true
}
