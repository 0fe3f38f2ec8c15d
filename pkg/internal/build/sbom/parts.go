package sbom

import (
	"cmp"
	"fmt"
	"path"
	"strings"

	"github.com/distribution/reference"
	"github.com/package-url/packageurl-go"
	spdx "github.com/spdx/tools-golang/spdx/v2/v2_3"

	"imgbuild/pkg/nodeconfig"
)

// The types of a Package.
const (
	Deb = "deb"
	RPM = "rpm"
)

// Package is a distribution's package.
type Package struct {
	Type string
	// Distro is a base's name, such as debian-13. Empty means imgbuild's own package.
	Distro              string
	Name, Version, Arch string
	// Epoch is an RPM's epoch. Debian has it in the version.
	Epoch uint
	// Checksum is the digest of the package file, as ALGORITHM:HEX.
	Checksum string
	// Source and SourceVersion name the source package, by which Debian lists its advisories.
	Source, SourceVersion string
	// Partial says that the package is not installed, and the image has some of its files.
	Partial bool
}

func (p Package) describe() *spdx.Package {
	vendor, _, _ := strings.Cut(p.Distro, "-")
	described := &spdx.Package{PackageName: p.Name, PackageVersion: p.Version, PackageChecksums: checksum(p.Checksum)}
	qualifiers := map[string]string{"arch": p.Arch, "distro": p.Distro}
	if p.Epoch > 0 {
		qualifiers["epoch"], described.PackageVersion = fmt.Sprint(p.Epoch), fmt.Sprintf("%d:%s", p.Epoch, p.Version)
	}
	if p.Source != "" {
		qualifiers["upstream"] = strings.TrimSuffix(p.Source+"@"+p.SourceVersion, "@")
		described.PackageSourceInfo = "built package from: " + p.Source + " " + cmp.Or(p.SourceVersion, p.Version)
	}
	if p.Partial {
		described.PackageComment = "Not installed: the image holds some of its files"
	}
	described.PackageExternalReferences = packageURL(p.Type, cmp.Or(vendor, "imgbuild"), p.Name, p.Version, qualifiers)
	return described
}

// Program is an executable that no package of the distribution brings.
type Program struct {
	Name, Version, SHA256 string
	// Path is its file on the host, whose Go modules are read.
	Path string
	// Kubernetes says that it is built from that project's tree.
	Kubernetes bool
}

func (p Program) describe() *spdx.Package {
	url := packageURL(packageurl.TypeGeneric, "", p.Name, p.Version, map[string]string{"checksum": "sha256:" + p.SHA256})
	if p.Kubernetes {
		url[0].Locator = packageurl.NewPackageURL(packageurl.TypeGolang, "k8s.io", "kubernetes", "v"+p.Version, nil, "cmd/"+p.Name).ToString()
	}
	return &spdx.Package{PackageName: p.Name, PackageVersion: p.Version, PrimaryPackagePurpose: "APPLICATION",
		PackageChecksums: checksum("sha256:" + p.SHA256), PackageExternalReferences: url}
}

func describeContainer(container nodeconfig.Container, arch string) *spdx.Package {
	repository, tag := container.Name, ""
	if name, err := reference.ParseNormalizedNamed(container.Name); err == nil {
		repository = name.Name()
		if tagged, ok := name.(reference.Tagged); ok {
			tag = tagged.Tag()
		}
	}
	return &spdx.Package{PackageName: repository, PackageVersion: cmp.Or(tag, container.Digest), PrimaryPackagePurpose: "CONTAINER",
		PackageChecksums: checksum(container.Digest),
		PackageExternalReferences: packageURL(packageurl.TypeOCI, "", path.Base(repository), container.Digest,
			map[string]string{"arch": arch, "repository_url": repository, "tag": tag})}
}
