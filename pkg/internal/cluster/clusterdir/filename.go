package clusterdir

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strings"

	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/input/field"
	"imgbuild/pkg/internal/input/tomlfile"
)

// fileName is a value in cluster.toml that names a file or a folder of the directory.
type fileName struct {
	name string
	// settings is the path of cluster.toml.
	settings string
	place    tomlfile.Place
}

func fileNameAt(d *tomlfile.Decoder, name *string) fileName {
	return fileName{*name, d.File, d.Places[name]}
}

func (f fileName) problem(err error) error {
	return problem.At(f.settings, f.place.Line, f.place.Field, err)
}

func (f fileName) isSecret() bool { return strings.HasPrefix(filepath.Clean(f.name), secretsDir+"/") }

// pastedContent matches what is in a key or a certificate, which may be a secret and is no file's name.
var pastedContent = regexp.MustCompile(`\n|-----BEGIN|^[A-Za-z0-9+/= ]{64,}$`)

// path refuses a file that other checkouts would lack. secrets/ may be a link to a safer place.
func (f fileName) path() (string, error) {
	dir := filepath.Dir(f.settings)
	path := filepath.Join(dir, f.name)
	if pastedContent.MatchString(f.name) && !fileio.Exists(path) {
		return "", f.problem(problem.New("this is the content of a file, and not its name", "save it in the cluster directory, and name that file"))
	}
	if !filepath.IsLocal(f.name) || !f.isSecret() && leadsOutside(path, dir) {
		return "", f.problem(problem.New(fmt.Sprintf("%.200q is not a path inside the cluster directory", f.name),
			"copy the file there and give its name, so that every checkout has it"))
	}
	return path, nil
}

func leadsOutside(path, dir string) bool {
	realPath, pathErr := filepath.EvalSymlinks(absolute(path))
	realDir, dirErr := filepath.EvalSymlinks(absolute(dir))
	return pathErr == nil && dirErr == nil && !field.Within(realPath, realDir)
}
