package sbom

import (
	"debug/buildinfo"
	"os"
	"path"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/package-url/packageurl-go"
	spdx "github.com/spdx/tools-golang/spdx/v2/v2_3"
)

// goModules returns what the linker has noted in a program, the standard library first.
func goModules(program string) ([]*spdx.Package, error) {
	file, err := os.Open(program)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := buildinfo.Read(file)
	if err != nil {
		return nil, nil // It is no Go program, or has been stripped of its notes.
	}
	toolchain, _, _ := strings.Cut(strings.TrimPrefix(info.GoVersion, "go"), " ")
	var modules []*spdx.Package
	for _, module := range slices.Concat([]*debug.Module{{Path: "stdlib", Version: "v" + toolchain}, &info.Main}, info.Deps) {
		// A folder in place of a module has no version, and its path is the builder's.
		if module.Replace != nil && isVersion(module.Replace.Version) {
			module = module.Replace
		}
		if isVersion(module.Version) {
			namespace, name := path.Split(module.Path)
			modules = append(modules, &spdx.Package{PackageName: module.Path, PackageVersion: module.Version,
				PackageExternalReferences: packageURL(packageurl.TypeGolang, namespace, name, module.Version, nil)})
		}
	}
	return modules, nil
}

// isVersion does not hold for "(devel)", nor for what Kubernetes gives its own modules.
func isVersion(text string) bool { return strings.HasPrefix(text, "v") && text != "v0.0.0" }

var majorVersion = regexp.MustCompile(`/v\d+$`)

// versionOfNamesake finds the version of a program that is built from a module of its name, as Ignition is.
func versionOfNamesake(program string, modules []*spdx.Package) string {
	for _, module := range modules {
		if path.Base(majorVersion.ReplaceAllString(module.PackageName, "")) == program {
			return strings.TrimPrefix(module.PackageVersion, "v")
		}
	}
	return ""
}
