package debian

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// adjustPackageDefaults changes what Debian's packages bring, where it does not suit a node.
func adjustPackageDefaults() error {
	return errors.Join(sortSysctlDefaultsFirst(), removeDesktopProfiles(), routeDotLocal())
}

// sortSysctlDefaultsFirst lets every file in /etc/sysctl.d win, whatever its number.
func sortSysctlDefaultsFirst() error {
	const dir = "/usr/lib/sysctl.d"
	files, _ := filepath.Glob(tree + dir + "/*.conf")
	var errs []error
	for _, file := range files {
		errs = append(errs, os.Rename(file, filepath.Join(tree, dir, "00-"+filepath.Base(file))))
	}
	return errors.Join(errs...)
}

// removeDesktopProfiles removes the hundred profiles of the apparmor package, which every boot would compile.
// Nearly all are for programs that a node lacks, and the one for unix_chkpwd breaks PAM in privileged pods.
// containerd loads its own profile.
func removeDesktopProfiles() error {
	list, err := os.ReadFile(tree + "/var/lib/dpkg/info/apparmor.list")
	if errors.Is(err, fs.ErrNotExist) {
		return nil // A frozen lock may lack the package.
	}
	errs := []error{err}
	for path := range strings.FieldsSeq(string(list)) {
		info, err := os.Lstat(tree + path)
		if err == nil && info.Mode().IsRegular() && filepath.Dir(path) == "/etc/apparmor.d" {
			errs = append(errs, os.Remove(tree+path))
		}
	}
	return errors.Join(errs...)
}

// routeDotLocal adds a drop-in to imgbuild's own network files. It is in /usr, so it also reaches a file that an
// earlier release wrote into /etc.
func routeDotLocal() error {
	var errs []error
	for _, network := range []string{"10-imgbuild-static.network", "80-imgbuild-dhcp.network"} {
		errs = append(errs, linkInTree("/usr/lib/systemd/network/"+network+".d/05-imgbuild-dot-local.conf", "../../../imgbuild/dot-local.conf"))
	}
	return errors.Join(errs...)
}
