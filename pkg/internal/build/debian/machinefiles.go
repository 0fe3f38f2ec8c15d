package debian

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/blueprint"
)

// removeMachineFiles takes out what packages made for one machine, and has each node make its own.
func removeMachineFiles(ctx context.Context, paths []string) error {
	if !slices.ContainsFunc(paths, func(path string) bool { return fileio.Exists(tree, path) }) {
		return nil
	}
	errs := []error{removeInTree(paths...), systemctl(ctx, "enable", "imgbuild-machine-files.service")}
	// ssl-cert links to its certificate by a hash of the subject.
	links, _ := filepath.Glob(tree + "/etc/ssl/certs/*.0")
	for _, link := range links {
		if target, _ := os.Readlink(link); slices.Contains(paths, filepath.Join("/etc/ssl/certs", target)) {
			errs = append(errs, os.Remove(link))
		}
	}
	return errors.Join(errs...)
}

// checkNoGeneratedKeys fails on a secret key that a package made while it was installed. Every node, and
// everyone who can fetch a release, would have it. A key that the blueprint replaces does not count.
func checkNoGeneratedKeys(root string, replaced []blueprint.File, machineFiles []string) error {
	known := map[string]bool{}
	for _, path := range machineFiles {
		known[path] = true
	}
	for _, file := range replaced {
		known[file.Path] = true
	}
	lists, _ := filepath.Glob(root + "/var/lib/dpkg/info/*.list")
	for _, list := range lists {
		shipped, err := os.ReadFile(list)
		if err != nil {
			return err
		}
		for path := range strings.Lines(string(shipped)) {
			known[strings.TrimSuffix(path, "\n")] = true
		}
	}
	var keys []string
	for _, dir := range []string{"/etc", "/var"} {
		err := filepath.WalkDir(root+dir, func(path string, entry fs.DirEntry, err error) error {
			name := strings.TrimPrefix(path, root)
			if err != nil || known[name] || !entry.Type().IsRegular() || strings.HasPrefix(name, "/var/lib/dpkg/") {
				return err
			}
			secret, err := isSecretKey(path)
			if secret {
				keys = append(keys, name)
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	if len(keys) == 0 {
		return nil
	}
	return problem.Errorf("packages: a package made the secret key %s while it was installed, and every node would have it", strings.Join(keys, ", ")).
		WithRemedy("remove that package, or replace the key by an empty file in customizations.files and give each machine its own with --butane")
}

func isSecretKey(path string) (bool, error) {
	info, err := os.Stat(path)
	if err != nil {
		return false, err
	}
	const readableByAll = 0o004
	if strings.HasSuffix(path, "key") && info.Mode()&readableByAll == 0 && info.Size() > 0 {
		return true, nil
	}
	content, err := os.ReadFile(path)
	return bytes.Contains(content, []byte("PRIVATE KEY-----")), err
}
