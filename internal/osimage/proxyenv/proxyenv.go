// Package proxyenv is the file by which a blueprint's proxy reaches a node's programs.
package proxyenv

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

const (
	// Path is an EnvironmentFile of systemd's. It may hold a password.
	Path = "/etc/imgbuild/proxy.env"
	// Marker has the file's format version. It tells this proxy from one that a machine's owner has set.
	Marker = "IMGBUILD_PROXY"
)

// Text returns the file. No value may hold a space, a quote or a backslash.
func Text(url string, exempt []string) []byte {
	text := []byte(Marker + "=1\n")
	for _, pair := range [][2]string{{"http_proxy", url}, {"https_proxy", url}, {"no_proxy", strings.Join(exempt, ",")}} {
		text = fmt.Appendf(text, "%s=%s\n%s=%[2]s\n", pair[0], pair[1], strings.ToUpper(pair[0])) // Programs differ in which they read.
	}
	return text
}

// Load puts the file, if there is one, into the environment of this process and its children. Go reads
// that only once, so it must come before any request.
func Load(root string) error {
	text, err := os.ReadFile(filepath.Join(root, Path))
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) { // Only root's commands use the network.
		return nil
	}
	for line := range strings.Lines(string(text)) {
		if key, value, found := strings.Cut(strings.TrimSpace(line), "="); found && key != "" && key[0] != '#' {
			err = errors.Join(err, os.Setenv(key, value))
		}
	}
	return err
}
