package ignition

import (
	"bytes"
	"regexp"

	"imgbuild/internal/text/problem"
)

var (
	cloudConfigHeader = regexp.MustCompile(`^(\s*(#|---).*\n)*?\s*#cloud-config`)
	cloudConfigKey    = regexp.MustCompile(`(?m)^(runcmd|bootcmd|write_files|ssh_authorized_keys|ssh_pwauth|package_update|chpasswd|autoinstall)[ \t]*:`)
)

// CheckOtherUserData names the formats that other systems take at first boot.
func CheckOtherUserData(text []byte) error {
	switch {
	case butaneVariant.Match(text) || looksLikeJSON(text):
	case bytes.HasPrefix(text, []byte("#!")):
		return problem.New("this is a script, and a node reads only Butane and Ignition",
			"put it under storage.files of a Butane file, and run it with a unit under systemd.units")
	case cloudConfigHeader.Match(text) || cloudConfigKey.Match(text):
		return problem.New("this is a cloud-config for cloud-init, and a node reads only Butane and Ignition",
			"write it as Butane: users go under passwd.users, write_files under storage.files, and runcmd in a unit; packages go in the blueprint")
	}
	return nil
}

var butaneVariant = regexp.MustCompile(`(?m)^variant[ \t]*:`)
