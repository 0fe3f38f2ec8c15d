package nodecheck

import (
	"path"
	"regexp"
	"slices"
)

var (
	// podRouting matches a line that turns off what the pod network needs.
	podRouting = regexp.MustCompile(`(?m)^[ \t-]*(net[./]ipv4[./](?:ip_forward|conf[./]all[./]forwarding)|` +
		`net[./]bridge[./]bridge-nf-call-iptables)\s*=\s*0\s*$`)
	// blockedModule matches a line that keeps one of the modules for containers from loading.
	blockedModule = regexp.MustCompile(`(?m)^\s*(?:blacklist|install)\s+(overlay|br[_-]netfilter)(?:\s+\S*/(?:true|false))?\s*$`)
)

func (c *checker) checkKernel() {
	sysctls := c.matching("/etc/sysctl.conf", "/etc/sysctl.d", "/usr/lib/sysctl.d")
	for _, file := range sysctls {
		for _, match := range podRouting.FindAllStringSubmatch(file.Text, -1) {
			if !isTurnedOnLater(match[1], file, sysctls) {
				c.refuse(file.Place, file.Path+" turns "+match[1]+" off, and pods need it to reach Services and other nodes", "remove that line")
			}
		}
		if file.Path == "/etc/sysctl.conf" && c.image.predatesDropIns() && !c.mentions("sysctl.conf", file.Path) {
			c.refuse(file.Place, "this image is of an earlier release, and does not read /etc/sysctl.conf",
				"name the file /etc/sysctl.d/90-site.conf")
		}
	}
	for _, file := range c.matching("/etc/modprobe.d", "/usr/lib/modprobe.d") {
		if match := blockedModule.FindStringSubmatch(file.Text); match != nil {
			c.refuse(file.Place, file.Path+" blocks the module "+match[1]+", which containers need", "remove that line")
		}
	}
}

// isTurnedOnLater reports whether a file that systemd reads after this one sets the parameter to 1.
func isTurnedOnLater(parameter string, file File, all []File) bool {
	on := regexp.MustCompile(`(?m)^[ \t-]*` + regexp.QuoteMeta(parameter) + `\s*=\s*1\s*$`)
	return slices.ContainsFunc(all, func(later File) bool {
		return path.Base(later.Path) > path.Base(file.Path) && on.MatchString(later.Text)
	})
}
