package hostconfig

import (
	"context"
	"strings"

	"imgbuild/internal/sys/fileio"
)

const (
	timesyncdUnit = "systemd-timesyncd.service"
	timesyncdFile = "/etc/systemd/timesyncd.conf.d/zz-imgbuild-cluster.conf"
	chronyProgram = "/usr/sbin/chronyd"
	// chronyFile is in the one folder of sources that chrony reads on every base.
	chronyFile = "/run/chrony-dhcp/imgbuild-cluster.sources"
)

func (k *Keeper) setTimeServers(ctx context.Context, servers []string) error {
	file, text := timesyncdFile, "[Time]\nNTP=\nNTP="+strings.Join(servers, " ")+"\n"
	unit, reload := timesyncdUnit, []string{"systemctl", "restart", "--no-block", timesyncdUnit}
	if fileio.Exists(k.path(chronyProgram)) {
		file, text = chronyFile, "server "+strings.Join(servers, " iburst prefer\nserver ")+" iburst prefer\n"
		unit, reload = "chronyd.service", []string{"chronyc", "reload", "sources"}
	}
	var content []byte
	if len(servers) > 0 {
		content = []byte(header + text)
	}
	if changed, err := k.keepFile(file, content, 0o644); err != nil || !changed {
		return err
	}
	if state, _ := k.Run(ctx, "systemctl", "is-active", unit); strings.TrimSpace(state) != "active" {
		return nil // It reads the file when it starts.
	}
	_, err := k.Run(ctx, reload[0], reload[1:]...)
	return err
}
