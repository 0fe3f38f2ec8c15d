package debian

import (
	"bytes"
	"cmp"
	"context"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"
	"syscall"
	"text/template"

	"imgbuild/internal/sys/command"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/blueprint"
	"imgbuild/pkg/nodeconfig"
)

// partOfOS drops what reaches a node through Ignition, so that it stays out of the cache
// and a change to it composes nothing again.
func partOfOS(c blueprint.Customizations) blueprint.Customizations {
	c.Hostname, c.SSHKeys = "", nil
	c.Users = slices.Clone(c.Users)
	for index := range c.Users {
		c.Users[index].Password, c.Users[index].Key = "", ""
	}
	c.Files = slices.DeleteFunc(slices.Clone(c.Files), func(file blueprint.File) bool { return !file.InOS() })
	c.Directories = slices.DeleteFunc(slices.Clone(c.Directories), func(dir blueprint.Directory) bool { return !dir.InOS() })
	return c
}

// customize applies a blueprint to the tree. Its files come after ours, so they win, and
// before its services, which may be among them.
func customize(ctx context.Context, c blueprint.Customizations, role nodeconfig.Role) error {
	err := errors.Join(
		addAccounts(ctx, c.Groups, c.Users),
		setTime(ctx, c.Timezone),
		trustCertificates(ctx, c.CACerts.PEMCerts),
		setFirewall(ctx, c.Firewall, role),
	)
	if err != nil {
		return err
	}
	if err := addFiles(ctx, c.Directories, c.Files); err != nil {
		return err
	}
	return setServices(ctx, c.Services)
}

// trustCertificates ships the CAs in /usr, so that the store survives an upgrade and a
// later update-ca-certificates.
func trustCertificates(ctx context.Context, bundles []string) error {
	if len(bundles) == 0 {
		return nil
	}
	const list = "/etc/ca-certificates.conf"
	names, err := os.ReadFile(tree + list)
	if err != nil {
		return err
	}
	rest := []byte(strings.Join(bundles, "\n"))
	for number := 1; ; number++ {
		var block *pem.Block
		block, rest = pem.Decode(rest)
		if block == nil {
			break
		}
		name := fmt.Sprintf("imgbuild/blueprint-%d.crt", number)
		names = fmt.Appendln(names, name)
		if err := writeInTree("/usr/share/ca-certificates/"+name, pem.EncodeToMemory(block), 0o644); err != nil {
			return err
		}
	}
	if err := writeInTree(list, names, 0o644); err != nil {
		return err
	}
	return inTree(ctx, "update-ca-certificates")
}

func addFiles(ctx context.Context, dirs []blueprint.Directory, files []blueprint.File) error {
	// A parent sorts before its children.
	slices.SortFunc(dirs, func(a, b blueprint.Directory) int { return strings.Compare(a.Path, b.Path) })
	var errs []error
	for _, dir := range dirs {
		if _, err := os.Stat(tree + path.Dir(dir.Path)); err != nil && !dir.EnsureParents {
			errs = append(errs, problem.Errorf("customizations.directories: the parent of %s does not exist", dir.Path).WithRemedy("set ensure_parents = true"))
			continue
		}
		if err := os.MkdirAll(tree+dir.Path, 0o755); err != nil {
			errs = append(errs, problem.Errorf("customizations.directories: a file of the image is in the way of %s", dir.Path).
				WithRemedy("choose another path"))
			continue
		}
		errs = append(errs, setAccess(ctx, dir.Path, dir.User, dir.Group, dir.UnixMode()))
	}
	for _, file := range files {
		if info, err := os.Stat(tree + file.Path); err == nil && info.IsDir() {
			errs = append(errs, problem.Errorf("customizations.files: %s is a directory in the image", file.Path).WithRemedy("name a file in it"))
			continue
		}
		errs = append(errs, writeInTree(file.Path, []byte(file.Data), 0o600), setAccess(ctx, file.Path, file.User, file.Group, file.UnixMode()))
	}
	return errors.Join(errs...)
}

func setAccess(ctx context.Context, path string, user, group blueprint.Owner, mode uint32) error {
	if user != "" || group != "" {
		if err := inTree(ctx, "chown", "--", string(cmp.Or(user, "root")+":"+cmp.Or(group, "root")), path); err != nil {
			return err
		}
	}
	return syscall.Chmod(tree+path, mode)
}

func setServices(ctx context.Context, services blueprint.Services) error {
	services.Enabled = resolveAliases(services.Enabled)
	errs := []error{
		systemctl(ctx, "unmask", services.Enabled...),
		systemctl(ctx, "enable", services.Enabled...),
		systemctl(ctx, "disable", services.Disabled...),
		systemctl(ctx, "mask", services.Masked...),
	}
	// systemctl succeeds on a unit that has no way to be enabled.
	for _, unit := range services.Enabled {
		state, _ := command.Output(exec.CommandContext(ctx, "chroot", tree, "systemctl", "--root=/", "is-enabled", "--", unit))
		if strings.TrimSpace(state) == "static" {
			errs = append(errs, problem.Errorf("customizations.services.enabled: %s has no [Install] section, so enabling it does nothing", unit).
				WithRemedy("add one with WantedBy=multi-user.target"))
		}
	}
	return errors.Join(errs...)
}

// resolveAliases turns a name such as chronyd.service into the unit's own, as systemctl refuses to enable an alias.
func resolveAliases(units []string) []string {
	resolved := slices.Clone(units)
	for index, unit := range units {
		if target, _ := os.Readlink(tree + "/etc/systemd/system/" + unit); path.Ext(target) == path.Ext(unit) && target != "" {
			resolved[index] = path.Base(target)
		}
	}
	return resolved
}

func setFirewall(ctx context.Context, firewall *blueprint.Firewall, role nodeconfig.Role) error {
	if firewall == nil {
		return nil
	}
	var rules bytes.Buffer
	err := template.Must(template.ParseFS(sources, "files/nftables.conf.tmpl")).Execute(&rules, struct {
		ControlPlane bool
		Ports        []blueprint.PortRange
	}{role == nodeconfig.ControlPlane, firewall.OpenPorts()})
	if err != nil {
		return err
	}
	return errors.Join(writeInTree("/etc/nftables.conf", rules.Bytes(), 0o755), systemctl(ctx, "enable", "nftables.service"))
}
