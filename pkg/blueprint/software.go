package blueprint

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"

	"imgbuild/internal/osimage/distro"
	"imgbuild/internal/stack"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/input/tomlfile"
)

func (r *reader) checkPackages(packages []Package) {
	// apt reads a '-' at the end of a name as an order to remove the package.
	nameRule := matching(`^[a-z0-9][a-z0-9+.-]{0,126}[a-z0-9+]$`, "the name of a Debian package",
		"use the name that Debian gives it, in lower-case letters, digits, '+', '-' and '.'")
	if distro.Of(r.distro).RPM {
		nameRule = matching(`^[A-Za-z0-9][\w+.-]{0,127}$`, "the name of an RPM package", "use the name that 'dnf search' shows")
	}
	versionRule := matching(`^[0-9*?][0-9A-Za-z.+~:*?-]{0,127}$`, "a version or a glob", `write it as in "3.5*", or "*" for any`)
	first := map[string]*Package{}
	for i := range packages {
		p := &packages[i]
		if r.Optional(&p.Version, versionRule) && p.Version == "*" {
			p.Version = ""
		}
		if !r.Required(p, "name", &p.Name, nameRule) {
			continue
		}
		if earlier := first[p.Name]; earlier == nil {
			first[p.Name] = p
		} else if earlier.Version != p.Version {
			r.Fail(&p.Name, fmt.Sprintf("%s is also on line %d, with another version", p.Name, r.Places[&earlier.Name].Line), "keep one of the two")
		}
	}
}

func (r *reader) checkContainers(containers []Container) {
	seen := tomlfile.Seen{}
	for i := range containers {
		c := &containers[i]
		r.Optional(&c.Name, imageReference)
		if _, _, local := localImage(c.Source); local && c.Name == "" {
			r.Fail(c, "an image from a file or a folder has no name that pods could use", `add one, as in name = "example.com/app:1.0"`)
		}
		if r.Required(c, "source", &c.Source, r.containerSource) {
			r.Unique(seen, cmp.Or(c.Name, c.Source), c)
		}
	}
}

func localImage(source string) (transport, path string, ok bool) {
	transport, path, _ = strings.Cut(strings.TrimSpace(source), ":")
	return transport, path, transport == "oci" || transport == "oci-archive" || transport == "docker-archive"
}

func (r *reader) containerSource(text string) (string, error) {
	transport, path, local := localImage(text)
	if !local {
		return imageReference(strings.TrimPrefix(text, "docker://"))
	}
	path = r.absolute(path)
	if info, err := os.Stat(path); err != nil || info.IsDir() != (transport == "oci") {
		return "", problem.New("there is no image of that kind at "+path,
			"write oci:FOLDER, oci-archive:FILE or docker-archive:FILE; a relative path starts at the blueprint's folder")
	}
	return transport + ":" + path, nil
}

func imageReference(text string) (string, error) {
	text = strings.TrimSpace(text)
	// The library takes "./app.tar" for a repository on the registry ".".
	if _, err := name.ParseReference(text); err != nil || strings.IndexAny(text, "./") == 0 || strings.Contains(text, "://") {
		// The text is not repeated: a password in front of the registry is one way to get here.
		return "", problem.New("this is not a container image reference",
			"write REGISTRY/NAME:TAG in lower case; a source may also be oci:FOLDER, oci-archive:FILE or docker-archive:FILE")
	}
	return text, nil
}

func (r *reader) absolute(path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(r.dir, path)
}

func (r *reader) checkKubernetes(k *Kubernetes) {
	r.Optional(&k.Version, func(text string) (string, error) {
		version, err := stack.ParseKubernetes(text)
		// The patch that goes with a minor version changes with imgbuild, and a blueprint's meaning must not.
		if err == nil && strings.Count(text, ".") == 1 {
			return "", problem.Errorf("%.100q is not a Kubernetes release", text).WithRemedy("give all three numbers, as in %q", version)
		}
		return version, err
	})
	r.Optional(&k.Source, func(text string) (string, error) {
		if text == "upstream" || text == "conda-forge" {
			return text, nil
		}
		dir := r.absolute(text)
		if info, err := os.Stat(dir); err != nil || !info.IsDir() {
			return "", problem.New(dir+" is not a folder", `use "upstream", "conda-forge" or a folder that holds the programs`)
		}
		return dir, nil
	})
}
