package admin

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"golang.org/x/crypto/ssh"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/pkg/internal/input/field"
)

func (c *changes) hosts(old, next clusterspec.Hosts) {
	c.host("all nodes", old.All, next.All)
	for _, pool := range unionOfKeys(old.Pools, next.Pools) {
		c.host("pool "+pool, old.Pools[pool], next.Pools[pool])
	}
}

func (c *changes) host(whose string, old, next clusterspec.Host) {
	keyed(c, whose+", SSH key ", sshKeys(old), sshKeys(next), nil)
	c.value(whose+", name servers", cmp.Or(list(old.DNS), "the node's own"), cmp.Or(list(next.DNS), "the node's own"))
	c.value(whose+", time servers", cmp.Or(list(old.NTP), "the node's own"), cmp.Or(list(next.NTP), "the node's own"))
	keyed(c, whose+", sysctl ", old.Sysctl, next.Sysctl, fromTo)
}

// sshKeys has each line by the key's fingerprint and comment.
func sshKeys(host clusterspec.Host) map[string]string {
	lines := map[string]string{}
	for _, line := range host.SSHKeys {
		name := line
		if key, comment, _, _, err := ssh.ParseAuthorizedKey([]byte(line)); err == nil {
			name = strings.TrimSpace(ssh.FingerprintSHA256(key) + " " + comment)
		}
		lines[name] = line
	}
	return lines
}

func (c *changes) backups(old, next clusterspec.Backups) {
	old, next = old.WithDefaults(), next.WithDefaults()
	every := func(b clusterspec.Backups) string {
		if b.Off {
			return "off"
		}
		return field.FormatDuration(b.Every)
	}
	c.value("backups, every", every(old), every(next))
	c.value("backups, keep", strconv.Itoa(old.Keep), strconv.Itoa(next.Keep))
	c.value("backups, max_size", humanize.IBytes(uint64(old.MaxSize)), humanize.IBytes(uint64(next.MaxSize)))
	c.value("backups, folder", cmp.Or(old.Folder, "none"), cmp.Or(next.Folder, "none"))
	c.value("backups, S3", cmp.Or(old.S3.URL, "none"), cmp.Or(next.S3.URL, "none"))
	c.value("backups, S3 region", cmp.Or(old.S3.Region, "none"), cmp.Or(next.S3.Region, "none"))
	if old.S3.AccessKey != next.S3.AccessKey || old.S3.SecretKey != next.S3.SecretKey {
		c.add(Modify, "backups, S3 credentials", "")
	}
}
