// Package machinefiles knows the names and keys that packages make for one machine while they are installed.
// The builder takes them out of the image, each node makes its own, and a copied disk sets them aside.
package machinefiles

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"strings"

	"github.com/google/uuid"

	"imgbuild/internal/sys/command"
	"imgbuild/internal/sys/fileio"
)

const (
	nvmeHostID  = "/etc/nvme/hostid"
	snakeoilKey = "/etc/ssl/private/ssl-cert-snakeoil.key"
)

type file struct {
	path string
	// program is in the OS if the package that needs the file is.
	program string
	mode    fs.FileMode
	// group may read the file. Empty means root.
	group   string
	content func(ctx context.Context) (string, error)
}

// files lists each file after those that it is made from.
var files = []file{
	{path: "/etc/iscsi/initiatorname.iscsi", program: "/usr/sbin/iscsi-iname", mode: 0o600, content: initiatorName},
	{path: nvmeHostID, program: "/usr/sbin/nvme", mode: 0o644, content: newHostID},
	{path: "/etc/nvme/hostnqn", program: "/usr/sbin/nvme", mode: 0o644, content: hostNQN},
	{path: snakeoilKey, program: "/usr/sbin/make-ssl-cert", mode: 0o640, group: "ssl-cert", content: newKey},
	{path: "/etc/ssl/certs/ssl-cert-snakeoil.pem", program: "/usr/sbin/make-ssl-cert", mode: 0o644, content: selfSignedCertificate},
}

// Paths returns the paths of all such files.
func Paths() []string {
	var paths []string
	for _, f := range files {
		paths = append(paths, f.path)
	}
	return paths
}

// Make makes the files that this machine's packages need and that it does not have yet.
func Make(ctx context.Context) error {
	var errs []error
	for _, f := range files {
		if !hasContent(f.program) || hasContent(f.path) {
			continue
		}
		if err := f.write(ctx); err != nil {
			errs = append(errs, fmt.Errorf("cannot make %s: %w", f.path, err))
		}
	}
	return errors.Join(errs...)
}

func hasContent(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Size() > 0
}

func (f file) write(ctx context.Context) error {
	content, err := f.content(ctx)
	if err != nil {
		return err
	}
	if _, err := fileio.Keep(f.path, []byte(strings.TrimSpace(content)+"\n"), f.mode); err != nil || f.group == "" {
		return err
	}
	return command.Run(ctx, "chgrp", f.group, f.path)
}

func initiatorName(ctx context.Context) (string, error) {
	name, err := command.Output(exec.CommandContext(ctx, "iscsi-iname", "-p", "iqn.1993-08.org.debian:01"))
	return "InitiatorName=" + name, err
}

func newHostID(context.Context) (string, error) { return uuid.NewString(), nil }

// hostNQN does not come from 'nvme gen-hostnqn', which takes the firmware's UUID: cheap boards all have the same.
func hostNQN(context.Context) (string, error) {
	id, err := os.ReadFile(nvmeHostID)
	return "nqn.2014-08.org.nvmexpress:uuid:" + string(id), err
}

func newKey(ctx context.Context) (string, error) {
	return command.Output(exec.CommandContext(ctx, "openssl", "genpkey", "-quiet", "-algorithm", "RSA"))
}

func selfSignedCertificate(ctx context.Context) (string, error) {
	return command.Output(exec.CommandContext(ctx, "openssl", "req", "-x509", "-key", snakeoilKey, "-subj", "/CN=localhost", "-days", "3650"))
}
