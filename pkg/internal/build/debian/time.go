package debian

import (
	"context"
	"errors"
	"os"
	"regexp"
	"strings"

	"imgbuild/internal/sys/fileio"
	"imgbuild/pkg/blueprint"
)

const (
	localtime    = "/etc/localtime"
	chronyConfig = "/etc/chrony/chrony.conf"
)

var chronyPool = regexp.MustCompile(`(?m)^pool .*\n`)

// setTime sets the time zone, and sets up the time daemon that the tree has.
func setTime(ctx context.Context, zone blueprint.Timezone) error {
	if zone.Timezone != "" {
		if err := linkInTree(localtime, "../usr/share/zoneinfo/"+zone.Timezone); err != nil {
			return err
		}
	}
	if fileio.Exists(tree, chronyConfig) {
		return setUpChrony(ctx, zone.NTPServers)
	}
	return setUpTimesyncd(ctx, zone.NTPServers)
}

func setUpTimesyncd(ctx context.Context, servers []string) error {
	if err := systemctl(ctx, "enable", "systemd-timesyncd.service"); err != nil || len(servers) == 0 {
		return err
	}
	config := "[Time]\nNTP=" + strings.Join(servers, " ") + "\n"
	return writeInTree("/usr/lib/systemd/timesyncd.conf.d/05-imgbuild.conf", []byte(config), 0o644)
}

// setUpChrony puts the blueprint's servers in place of Debian's pool. Without any, chrony also asks those from DHCP.
func setUpChrony(ctx context.Context, servers []string) error {
	if len(servers) == 0 {
		return errors.Join(
			copyIntoTree(sources, "files/chrony", "/"),
			systemctl(ctx, "enable", "imgbuild-chrony-dhcp.service", "imgbuild-chrony-dhcp.path"),
		)
	}
	config, err := os.ReadFile(tree + chronyConfig)
	if err != nil {
		return err
	}
	config = chronyPool.ReplaceAll(config, nil)
	for _, server := range servers {
		config = append(config, "server "+server+" iburst\n"...)
	}
	return writeInTree(chronyConfig, config, 0o644)
}

// addDefaultTimezone gives pods an /etc/localtime to mount. It comes after the contents are listed, because a
// config may write that path without "overwrite": see package localtime.
func addDefaultTimezone() error {
	if fileio.Exists(tree, localtime) {
		return nil
	}
	return linkInTree(localtime, "../usr/share/zoneinfo/UTC")
}
