// Package registries gives containerd the cluster's mirrors, CAs and credentials.
package registries

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/osimage/containerdconf"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/text/problem"
)

const (
	// hostsDir is read at each pull.
	hostsDir  = "/etc/containerd/certs.d"
	hostsFile = "hosts.toml"
	caFile    = "imgbuild-ca.pem"
	// loginsPath is read when containerd starts. A login there goes to one host only. One that the kubelet
	// passes on would also go to the mirrors.
	loginsPath = containerdconf.DropInDir + "/imgbuild-registries.toml"
	// restartDuePath exists from a change of the logins until containerd has restarted.
	restartDuePath = "/run/imgbuild/containerd-restart-due"
	// header tells the agent's files from the user's.
	header = "# imgbuild-firstboot writes this file from [[registries]] in cluster.toml.\n"
)

// Files are containerd's, on the system at Root.
type Files struct {
	Root string
	// Restart restarts containerd. Containers go on running.
	Restart func(ctx context.Context) error
}

// Sync makes the files match registries. It leaves a file of the user's alone, and says so.
func (f Files) Sync(ctx context.Context, registries []clusterspec.Registry) (err error) {
	kept := map[string]bool{}
	for _, registry := range registries {
		if len(registry.Mirrors) > 0 || registry.CA != "" {
			kept[folderOf(registry)] = true
			err = errors.Join(err, f.writeHosts(registry, registries))
		}
	}
	folders, _ := os.ReadDir(filepath.Join(f.Root, hostsDir)) // Without it, there are none.
	for _, folder := range folders {
		if dir := filepath.Join(f.Root, hostsDir, folder.Name()); !kept[folder.Name()] && isOurs(filepath.Join(dir, hostsFile)) {
			err = errors.Join(err, fileio.Remove(filepath.Join(dir, caFile)), fileio.Remove(filepath.Join(dir, hostsFile)))
			// An empty folder would hide the one for all registries. One with the user's files stays.
			_ = os.Remove(dir)
		}
	}
	return errors.Join(err, f.writeLogins(ctx, registries))
}

func isOurs(file string) bool { return strings.HasPrefix(fileio.Text(file)+"\n", header) }

func folderOf(registry clusterspec.Registry) string {
	if registry.Name == clusterspec.AllRegistries {
		return "_default"
	}
	return path.Base(registry.Name)
}

type host struct {
	Capabilities []string `toml:"capabilities,omitempty"`
	CA           []string `toml:"ca,omitempty"`
	OverridePath bool     `toml:"override_path,omitempty"`
}

func (f Files) writeHosts(registry clusterspec.Registry, all []clusterspec.Registry) error {
	dir := path.Join(hostsDir, folderOf(registry))
	file := filepath.Join(f.Root, dir, hostsFile)
	if fileio.Exists(file) && !isOurs(file) {
		return problem.Errorf("the node has its own %s/%s", dir, hostsFile).WithRemedy("delete that file, or take %s out of cluster.toml", registry.Name)
	}
	caOf := func(names ...string) (files []string) {
		for _, other := range all {
			if other.CA != "" && slices.Contains(names, other.Name) {
				files = append(files, path.Join(hostsDir, folderOf(other), caFile))
			}
		}
		return files
	}
	top, err := toml.Marshal(host{CA: caOf(registry.Name)})
	text := header + string(top)
	// containerd tries the mirrors in the order of their tables, which one map would lose.
	for _, mirror := range registry.Mirrors {
		parsed, parseErr := url.Parse(mirror)
		if parseErr != nil {
			return parseErr
		}
		table, tableErr := toml.Marshal(host{[]string{"pull", "resolve"}, caOf(registry.Name, parsed.Host), strings.HasPrefix(parsed.Path, "/v2/")})
		text, err = text+fmt.Sprintf("\n[host.%q]\n%s", parsed, table), errors.Join(err, tableErr)
	}
	if registry.CA == "" {
		err = errors.Join(err, fileio.Remove(filepath.Join(f.Root, dir, caFile)))
	} else if err == nil {
		_, err = fileio.Keep(filepath.Join(f.Root, dir, caFile), []byte(registry.CA), 0o644)
	}
	if err == nil {
		_, err = fileio.Keep(file, []byte(text), 0o644)
	}
	return err
}

type login struct {
	Auth struct {
		Username string `toml:"username"`
		Password string `toml:"password"`
	} `toml:"auth"`
}

type loginsFile struct {
	Version int `toml:"version"`
	Plugins struct {
		CRI struct {
			Registry struct {
				Configs map[string]login `toml:"configs"`
			} `toml:"registry"`
		} `toml:"io.containerd.grpc.v1.cri"`
	} `toml:"plugins"`
}

func (f Files) writeLogins(ctx context.Context, registries []clusterspec.Registry) (err error) {
	logins := map[string]login{}
	for _, registry := range registries {
		if registry.User != "" {
			var l login
			l.Auth.Username, l.Auth.Password = registry.User, registry.Password
			logins[serverOf(registry.Name)] = l
		}
	}
	var text []byte
	if len(logins) > 0 {
		config := loginsFile{Version: 2}
		config.Plugins.CRI.Registry.Configs = logins
		if text, err = toml.Marshal(config); err != nil {
			return err
		}
		text = append([]byte(header), text...)
	}
	file, due := filepath.Join(f.Root, loginsPath), filepath.Join(f.Root, restartDuePath)
	if fileio.Text(file) != strings.TrimSpace(string(text)) {
		if _, err = fileio.Keep(due, nil, 0o644); err == nil && text == nil {
			err = fileio.Remove(file)
		} else if err == nil {
			_, err = fileio.Keep(file, text, 0o600)
		}
	}
	if err == nil && fileio.Exists(due) {
		if err = f.Restart(ctx); err == nil {
			err = fileio.Remove(due)
		}
	}
	if err == nil && text != nil && !containerdconf.ReadsDropIns(fileio.Text(f.Root, containerdconf.Path)) {
		return problem.Errorf("%s does not import %s, so containerd has no credentials", containerdconf.Path, loginsPath).WithRemedy("add that file to its imports")
	}
	return err
}

// serverOf returns the host that containerd connects to for a registry.
func serverOf(name string) string {
	if name == "docker.io" {
		return "registry-1." + name
	}
	return name
}
