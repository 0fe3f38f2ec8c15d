package clusterdir

import (
	"cmp"
	"crypto/ed25519"
	_ "embed"
	"errors"
	"os"
	"path/filepath"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/enrol"
	"imgbuild/internal/api/release"
	"imgbuild/internal/sys/atomicfile"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/text/problem"
	"imgbuild/internal/text/textfile"
	"imgbuild/pkg/internal/cluster/chart"
	"imgbuild/pkg/internal/cluster/manifest"
	"imgbuild/pkg/internal/input/tomlfile"
)

// sharedChartsFile is in the folder that several sites share, beside manifests/, secrets/release.key and releases/.
const sharedChartsFile = "charts.toml"

type sharedChartsDocument struct {
	Charts []chartTable `toml:"charts"`
}

// sharedDir returns "" for a directory that shares nothing.
func (s settings) sharedDir() string {
	if s.shared.name == "" || filepath.IsAbs(s.shared.name) {
		return s.shared.name
	}
	// The path goes by where the directory really is, as the kernel reads "..".
	return filepath.Join(atomicfile.Follow(filepath.Dir(s.path)), s.shared.name)
}

// addShared adds the shared manifests and charts to set. It returns their lock, or nil.
func (s settings) addShared(set *manifest.Set, registries []clusterspec.Registry) (*chart.Lock, error) {
	dir := s.sharedDir()
	if dir == "" {
		return nil, nil
	}
	if !IsShared(dir) {
		return nil, s.shared.problem(problem.Errorf("%s is not a shared folder, as it has no %s", dir, sharedChartsFile).
			WithRemedy("give its path from this directory, and check that it is in the same git repository"))
	}
	set.AddSharedDir(filepath.Join(dir, manifestsDir))
	shared, err := readSharedCharts(filepath.Join(dir, sharedChartsFile))
	if err != nil {
		return nil, err
	}
	for i, c := range shared.charts {
		for _, name := range c.siteValues {
			if !absent(s.beside(name)) {
				shared.charts[i].values = append(shared.charts[i].values, fileName{name, s.path, s.shared.place})
			}
		}
	}
	return shared.renderCharts(set, registries)
}

func readSharedCharts(path string) (settings, error) {
	text, err := textfile.Read(path, maxFileSize)
	if err != nil {
		return settings{}, err
	}
	tree, err := tomlfile.Parse(path, text, settingsLimits)
	if err != nil {
		return settings{}, err
	}
	d := &tomlfile.Decoder{File: path}
	var file sharedChartsDocument
	d.Decode(tree, &file)
	return settings{path: path, charts: checkCharts(d, file.Charts)}, d.Problems.Err()
}

// IsShared reports whether a path is a folder that sites share, or its list of charts.
func IsShared(path string) bool {
	return filepath.Base(path) == sharedChartsFile || fileio.Exists(path, sharedChartsFile) && !fileio.Exists(path, settingsFile)
}

// CheckShared checks as much of such a path as needs no site.
func CheckShared(path string) (notices problem.List, err error) {
	if filepath.Base(path) == sharedChartsFile {
		_, err := readSharedCharts(path)
		return nil, err
	}
	var problems problem.List
	_, err = readSharedCharts(filepath.Join(path, sharedChartsFile))
	problems.Add(err)
	set := manifest.NewSet()
	set.AddSharedDir(filepath.Join(path, manifestsDir))
	_, notices, err = set.Manifests()
	problems.Add(err)
	return notices, problems.Err()
}

//go:embed charts.toml
var sharedChartsText []byte

// prepareShared makes what a shared folder lacks, and returns the public half of its release key.
func prepareShared(dir string) (ed25519.PublicKey, error) {
	if fileio.Exists(dir, settingsFile) {
		return nil, problem.Errorf("%s is a cluster's directory", dir).WithRemedy("name a folder of its own for what the sites share")
	}
	keyPath := filepath.Join(dir, secretsDir, releaseKeyFile)
	if fileio.Exists(dir, releaseKeysFile) && absent(keyPath) {
		return nil, problem.Errorf("%s does not exist, as git leaves it out", keyPath).WithRemedy("copy it from where the first site was made")
	}
	if err := errors.Join(os.MkdirAll(filepath.Join(dir, manifestsDir), 0o755), os.MkdirAll(filepath.Dir(keyPath), 0o700)); err != nil {
		return nil, err
	}
	// Sites may be made side by side.
	unlock, err := (&Cluster{dir: dir}).lock()
	if err != nil {
		return nil, err
	}
	defer unlock()
	for _, file := range []File{
		{Path: filepath.Join(secretsDir, ignoreFile), Data: []byte("*\n"), Mode: 0o600},
		{Path: sharedChartsFile, Data: sharedChartsText, Mode: 0o644},
		{Path: filepath.Join(manifestsDir, "README.md"), Data: manifestsReadme, Mode: 0o644},
	} {
		if path := filepath.Join(dir, file.Path); absent(path) {
			if err := atomicfile.Write(path, file.Data, file.Mode); err != nil {
				return nil, err
			}
		}
	}
	if absent(keyPath) {
		return newSharedKey(dir)
	}
	return readSharedKey(dir)
}

func newSharedKey(dir string) (ed25519.PublicKey, error) {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	if _, err := fileio.Keep(filepath.Join(dir, secretsDir, ignoreFile), []byte("*\n"), 0o600); err != nil {
		return nil, err
	}
	if err := atomicfile.Write(filepath.Join(dir, secretsDir, releaseKeyFile), enrol.EncodeKey(private), 0o600); err != nil {
		return nil, err
	}
	return public, atomicfile.Write(filepath.Join(dir, releaseKeysFile), release.EncodeKeys(public), 0o644)
}

func readSharedKey(dir string) (ed25519.PublicKey, error) {
	path := filepath.Join(dir, secretsDir, releaseKeyFile)
	text, err := textfile.Read(path, maxFileSize)
	if err != nil {
		return nil, err
	}
	key, err := enrol.ParseKey(text)
	if err != nil {
		return nil, problem.Problem{File: path, Cause: err.Error(), Remedy: restoreRemedy}
	}
	return key.Public().(ed25519.PublicKey), nil
}

// sharedReleases returns the shared folder, unless the directory has a release key of its own.
func (c *Cluster) sharedReleases() string {
	if c.settings.isTrial || c.hasSecret(releaseKeyFile) {
		return ""
	}
	return c.settings.sharedDir()
}

// ReleasesHome returns the folder that has the repository of the directory at dir.
func ReleasesHome(dir string) string {
	if dir == "" {
		return dir
	}
	if c, _ := open(dir); c != nil { // A command that needs the directory reports its faults.
		return cmp.Or(c.sharedReleases(), dir)
	}
	return dir
}
