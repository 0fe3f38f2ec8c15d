package clusterdir

import (
	"bytes"
	"cmp"
	"crypto/ed25519"
	_ "embed"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"text/template"
	"time"

	"imgbuild/internal/api/enrol"
	"imgbuild/internal/api/release"
	"imgbuild/internal/sys/atomicfile"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/cluster/inventory"
	"imgbuild/pkg/internal/image/sealingkey"
	"imgbuild/pkg/internal/input/field"
	"imgbuild/pkg/nodeconfig"
)

//go:embed cluster.toml.tmpl
var settingsTemplate string

// manifestsReadme makes git keep the folder.
//
//go:embed manifests-readme.md
var manifestsReadme []byte

// NewSettings completes and checks the settings for a new cluster in dir. Only the
// endpoint must be given. Problems name the flag, which is the key with hyphens.
func NewSettings(dir string, given nodeconfig.Cluster) (nodeconfig.Cluster, error) {
	endpoint, _ := parseEndpoint(given.Endpoint) // checkSettings reports a bad one
	address := endpointAddress(endpoint)
	given.Name = cmp.Or(given.Name, nameOf(dir))
	given.DNSDomain = cmp.Or(given.DNSDomain, "cluster.local")
	given.PodSubnet = cmp.Or(given.PodSubnet, defaultSubnet(address, "10.244.0.0/16", "172.28.0.0/16", "fd00:10:244::/56"))
	given.ServiceSubnet = cmp.Or(given.ServiceSubnet, defaultSubnet(address, "10.96.0.0/12", "172.29.0.0/16", "fd00:10:96::/112"))

	var problems problem.List
	settings := checkSettings(given, func(key string, err error) {
		problems.Add(problem.At("", 0, "--"+strings.ReplaceAll(key, "_", "-"), err))
	})
	if err := checkPortIsFree(settings.Endpoint); err != nil {
		problems.Add(problem.At("", 0, "--"+keyEndpoint, err))
	}
	return settings, problems.Err()
}

func defaultSubnet(endpoint netip.Addr, usual, spare, ipv6 string) string {
	switch {
	case endpoint.Is6():
		return ipv6
	case netip.MustParsePrefix(usual).Contains(endpoint):
		return spare
	}
	return usual
}

func nameOf(dir string) string {
	name := regexp.MustCompile(`[^a-z0-9]+`).ReplaceAllString(strings.ToLower(filepath.Base(absolute(dir))), "-")
	return cmp.Or(strings.Trim(name[:min(len(name), 63)], "-"), "kubernetes")
}

// Init makes a cluster directory, offline, with settings from NewSettings. dir may exist
// and hold other files. Init replaces none, and leaves no part of a cluster if it fails.
func Init(dir string, settings nodeconfig.Cluster) (*Cluster, error) {
	return InitWith(dir, settings, Options{})
}

// Options are the keys of cluster.toml that a new directory may start with.
type Options struct {
	Schedulable  bool `json:"schedulable,omitempty"`
	LoadBalancer bool `json:"loadBalancer,omitempty"`
	// Shared is the path of the folder that the site shares with others. Init makes it if need be.
	Shared string `json:"shared,omitempty"`
}

// InitWith is Init with options.
func InitWith(dir string, settings nodeconfig.Cluster, options Options) (*Cluster, error) {
	dir = filepath.Clean(dir)
	if info, err := os.Stat(dir); err == nil && !info.IsDir() {
		return nil, problem.Errorf("%s is a file", dir).WithRemedy("name a directory for the cluster")
	}
	for _, name := range []string{settingsFile, secretsDir, publicCAFile, fleetKeysFile, releaseKeysFile, sealingKeyIDFile} {
		if path := filepath.Join(dir, name); fileio.Exists(path) {
			return nil, problem.Errorf("%s already exists, and a cluster's keys and settings are never overwritten", path).
				WithRemedy("choose another directory")
		}
	}
	var sharedKey ed25519.PublicKey
	if options.Shared != "" {
		var err error
		if sharedKey, options.Shared, err = joinShared(dir, options.Shared); err != nil {
			return nil, problem.At("", 0, "--shared", err)
		}
	}
	files, err := newFiles(settings, options, sharedKey, time.Now())
	if err != nil {
		return nil, err
	}
	if err := install(dir, files); err != nil {
		return nil, fmt.Errorf("cannot make the cluster directory %s: %w", dir, err)
	}
	return Open(dir)
}

// joinShared returns the shared release key, and the way from dir to the shared folder.
func joinShared(dir, shared string) (key ed25519.PublicKey, relative string, err error) {
	if field.Within(absolute(shared), absolute(dir)) {
		return nil, "", problem.Errorf("%s is inside the site's own directory", shared).WithRemedy("name a folder beside the sites")
	}
	if key, err = prepareShared(shared); err == nil {
		err = os.MkdirAll(filepath.Dir(dir), 0o755)
	}
	if err == nil {
		realDir := filepath.Join(atomicfile.Follow(absolute(filepath.Dir(dir))), filepath.Base(dir))
		relative, err = filepath.Rel(atomicfile.Follow(realDir), atomicfile.Follow(absolute(shared)))
	}
	return key, relative, err
}

// newFiles returns the content of a new directory, with paths relative to it. sharedKey may be nil.
func newFiles(settings nodeconfig.Cluster, options Options, sharedKey ed25519.PublicKey, now time.Time) ([]File, error) {
	var text bytes.Buffer
	err := template.Must(template.New(settingsFile).Parse(settingsTemplate)).Execute(&text, struct {
		nodeconfig.Cluster
		Options
		Version int
	}{settings, options, formatVersion})
	if err != nil {
		return nil, err
	}
	secrets, err := newSecrets(settings, now)
	if err != nil {
		return nil, err
	}
	fleetPublic, fleetPrivate, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	releasePublic, releasePrivate, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	sealingKey, err := sealingkey.New(settings.Name)
	if err != nil {
		return nil, err
	}
	secrets[sealingKeyFile] = sealingKey.Encode()
	secrets[fleetKeyFile], secrets[releaseKeyFile] = enrol.EncodeKey(fleetPrivate), enrol.EncodeKey(releasePrivate)
	if sharedKey != nil {
		releasePublic = sharedKey
		delete(secrets, releaseKeyFile)
	}
	files := []File{
		// This one also guards a directory that already has a .gitignore of its own.
		{Path: filepath.Join(secretsDir, ignoreFile), Data: []byte("*\n"), Mode: 0o600},
		{Path: ignoreFile, Data: ignoreText(), Mode: 0o644},
		{Path: settingsFile, Data: text.Bytes(), Mode: 0o644},
		{Path: publicCAFile, Data: secrets[publicCAFile], Mode: 0o644},
		{Path: fleetKeysFile, Data: encodeFleetKeys(fleetPublic), Mode: 0o644},
		{Path: releaseKeysFile, Data: release.EncodeKeys(releasePublic), Mode: 0o644},
		{Path: sealingKeyIDFile, Data: []byte(sealingKey.ID() + "\n"), Mode: 0o644},
		{Path: inventory.CSVName, Data: []byte(inventory.Header), Mode: 0o644},
		{Path: filepath.Join(manifestsDir, "README.md"), Data: manifestsReadme, Mode: 0o644},
	}
	for name, data := range secrets {
		files = append(files, File{Path: filepath.Join(secretsDir, name), Data: data, Mode: 0o600})
	}
	return files, nil
}
