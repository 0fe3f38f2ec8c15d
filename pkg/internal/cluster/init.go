package cluster

import (
	"bytes"
	"cmp"
	"crypto/ed25519"
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"text/template"
	"time"

	"imgbuild/internal/atomicfile"
	"imgbuild/internal/enrol"
	"imgbuild/internal/problem"
	"imgbuild/pkg/nodeconfig"
)

//go:embed cluster.toml.tmpl
var settingsTemplate string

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
	if absolute, err := filepath.Abs(dir); err == nil {
		dir = absolute
	}
	name := regexp.MustCompile(`[^a-z0-9]+`).ReplaceAllString(strings.ToLower(filepath.Base(dir)), "-")
	return cmp.Or(strings.Trim(name[:min(len(name), 63)], "-"), "kubernetes")
}

// Init makes a cluster directory, offline, with settings from NewSettings. dir may exist
// and hold other files. Init replaces none, and leaves no part of a cluster if it fails.
func Init(dir string, settings nodeconfig.Cluster) (*Cluster, error) {
	dir = filepath.Clean(dir)
	if info, err := os.Stat(dir); err == nil && !info.IsDir() {
		return nil, fmt.Errorf("%s is a file: name a directory for the cluster", dir)
	}
	for _, name := range []string{settingsFile, secretsDir, publicCAFile, fleetKeysFile} {
		if path := filepath.Join(dir, name); exists(path) {
			return nil, fmt.Errorf("%s already exists, and a cluster's keys and settings are never overwritten: choose another directory", path)
		}
	}
	files, err := newFiles(settings, time.Now())
	if err != nil {
		return nil, err
	}
	if err := install(dir, files); err != nil {
		return nil, fmt.Errorf("cannot make the cluster directory %s: %w", dir, err)
	}
	return Open(dir)
}

// newFiles returns the content of a new directory, with paths relative to it.
func newFiles(settings nodeconfig.Cluster, now time.Time) ([]File, error) {
	var text bytes.Buffer
	err := template.Must(template.New(settingsFile).Parse(settingsTemplate)).Execute(&text, struct {
		nodeconfig.Cluster
		Version int
	}{settings, formatVersion})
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
	secrets[fleetKeyFile] = enrol.EncodeKey(fleetPrivate)
	files := []File{
		// This one also guards a directory that already has a .gitignore of its own.
		{Path: filepath.Join(secretsDir, ignoreFile), Data: []byte("*\n"), Mode: 0o600},
		{Path: ignoreFile, Data: []byte("/" + secretsDir + "/\n"), Mode: 0o644},
		{Path: settingsFile, Data: text.Bytes(), Mode: 0o644},
		{Path: publicCAFile, Data: secrets[publicCAFile], Mode: 0o644},
		{Path: fleetKeysFile, Data: encodeFleetKeys(fleetPublic), Mode: 0o644},
	}
	for name, data := range secrets {
		files = append(files, File{Path: filepath.Join(secretsDir, name), Data: data, Mode: 0o600})
	}
	return files, nil
}

// install writes files under a temporary name on dir's file system, then moves them in.
func install(dir string, files []File) error {
	merge := exists(dir)
	parent := dir
	if !merge {
		parent = filepath.Dir(dir)
	}
	if err := os.MkdirAll(parent, 0o755); err != nil {
		return err
	}
	temp, err := os.MkdirTemp(parent, ".imgbuild-init-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(temp) }()

	stage := filepath.Join(temp, "cluster")
	if err := errors.Join(os.Mkdir(stage, 0o755), os.Mkdir(filepath.Join(stage, secretsDir), 0o700)); err != nil {
		return err
	}
	for _, file := range files {
		if err := atomicfile.Write(filepath.Join(stage, file.Path), file.Data, file.Mode); err != nil {
			return err
		}
	}
	if merge {
		err = moveEntries(stage, dir)
	} else {
		err = os.Rename(stage, dir)
	}
	if err != nil {
		return err
	}
	return atomicfile.SyncDir(parent)
}

// moveEntries moves the secrets first: a rename onto a directory fails, so of two runs at
// once only one goes on. The settings go last, as they make the directory a cluster.
func moveEntries(stage, dir string) error {
	var moved []string
	for _, name := range []string{secretsDir, ignoreFile, publicCAFile, fleetKeysFile, settingsFile} {
		target := filepath.Join(dir, name)
		if name == ignoreFile && exists(target) {
			continue
		}
		if err := os.Rename(filepath.Join(stage, name), target); err != nil {
			for _, path := range moved {
				_ = os.RemoveAll(path)
			}
			return err
		}
		moved = append(moved, target)
	}
	return nil
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// File is a file to write.
type File struct {
	Path string
	Data []byte
	Mode fs.FileMode
}
