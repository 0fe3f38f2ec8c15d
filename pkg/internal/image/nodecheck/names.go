package nodecheck

import (
	"path"
	"regexp"
	"strings"

	"imgbuild/internal/osimage/containerdconf"
	"imgbuild/internal/osimage/distro"
)

// endings are the name endings of the only files that are read in each folder.
var endings = map[string]string{
	"/etc/sysctl.d":          ".conf",
	"/etc/modules-load.d":    ".conf",
	"/etc/modprobe.d":        ".conf",
	"/etc/tmpfiles.d":        ".conf",
	"/etc/sysusers.d":        ".conf",
	"/etc/ssh/sshd_config.d": ".conf",
	"/etc/udev/rules.d":      ".rules",
	"/etc/systemd/*.d":       ".conf",
	"/etc/systemd/*/*.d":     ".conf",
	kubeletDropInDir:         ".conf",
	containerdconf.DropInDir: ".toml",
	networkdDir:              ".network .netdev .link",
}

// checkNames refuses a file whose reader is there, and passes over it.
func (c *checker) checkNames() {
	for _, file := range c.Files {
		dir, name := path.Dir(file.Path), path.Base(file.Path)
		if strings.HasPrefix(name, "README") || strings.HasPrefix(name, ".") {
			continue
		}
		for pattern, read := range endings {
			inFolder, _ := path.Match(pattern, dir)
			if inFolder && !listed(read, path.Ext(name)) && !c.mentions(file.Path, file.Path) {
				c.refuse(file.Place, "nothing reads "+file.Path+", because of its name",
					"end the name in "+strings.ReplaceAll(read, " ", " or "))
			}
		}
		if dir == "/etc/sudoers.d" && strings.Contains(name, ".") {
			c.refuse(file.Place, "sudo skips "+file.Path+", because its name has a '.'", "leave the '.' out")
		}
	}
	c.checkCAs()
	c.checkTimeZone()
	c.checkSSHPasswords()
}

func (c *checker) checkCAs() {
	facts := distro.Of(c.image.Distro)
	for _, file := range c.matching(distro.Of(distro.Debian).CADir, distro.Of(distro.Fedora).CADir) {
		updated := file.isUnder(facts.CADir) && c.mentions(facts.UpdateCAs[0], file.Path)
		if !updated && !c.Incomplete && !c.mentions(file.Path, file.Path) {
			c.refuse(file.Place, "nothing adds "+file.Path+" to the node's trust store",
				"give the CA in the blueprint's customizations.cacerts, or as ca_bundle in cluster.toml")
		}
	}
}

var (
	passwordLogin = regexp.MustCompile(`(?mi)^\s*PasswordAuthentication\s+yes`)
	matchBlock    = regexp.MustCompile(`(?mi)^\s*Match\s`)
)

// checkSSHPasswords knows that sshd keeps the first value that it reads, and reads its drop-ins first.
func (c *checker) checkSSHPasswords() {
	own := "/etc/ssh/sshd_config.d/90-imgbuild.conf"
	if c.image.isRPM() {
		own = "/etc/ssh/sshd_config.d/40-imgbuild.conf"
	}
	if c.has(own) {
		return
	}
	for _, file := range c.matching("/etc/ssh/sshd_config", "/etc/ssh/sshd_config.d") {
		readLater := file.Path > own || file.Path == "/etc/ssh/sshd_config" && file.Appended
		if readLater && passwordLogin.MatchString(file.Text) && !matchBlock.MatchString(file.Text) {
			c.refuse(file.Place, "sshd reads "+own+" first, and that turns passwords off",
				"put PasswordAuthentication in /etc/ssh/sshd_config.d/20-passwords.conf")
		}
	}
}
