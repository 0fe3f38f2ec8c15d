package personalize

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"imgbuild/internal/osimage/containerdconf"
	"imgbuild/pkg/internal/image"
	"imgbuild/pkg/internal/image/ignition"
	"imgbuild/pkg/internal/image/nodecheck"
	"imgbuild/pkg/internal/input/field"
	"imgbuild/pkg/nodeconfig"
)

// builtWorker describes a small image with these packages.
func builtWorker(packages ...string) image.Info {
	info := image.Info{Version: image.InfoVersion, Format: image.Raw, Image: nodeconfig.Image{Role: nodeconfig.Worker},
		Units: []string{"ssh.service", "containerd.service"}, Paths: map[string]field.Entry{"/usr/bin": {Directory: true}}}
	for _, path := range []string{"/usr/bin/sh", "/usr/bin/tar", "/usr/sbin/ip", "/etc/containerd/config.toml", "/etc/containerd/conf.d/README",
		"/etc/systemd/system/multi-user.target.wants/imgbuild-firstboot.service"} {
		info.Paths[path] = field.Entry{}
	}
	for _, name := range append(packages, "systemd") {
		info.Packages = append(info.Packages, image.Package{Name: name})
	}
	return info
}

func TestConfigsAreHeldAgainstWhatTheImageHas(t *testing.T) {
	unit := func(name, text string) string {
		return fmt.Sprintf("systemd: {units: [{name: %s, contents: %q}]}\n", name, text)
	}
	runs := func(lines ...string) string { return unit("a.service", "[Service]\n"+strings.Join(lines, "\n")) }
	file := func(path, text string) string {
		return fmt.Sprintf("storage: {files: [{path: %s, mode: 0755, contents: {inline: %q}}]}\n", path, text)
	}
	current, earlier := builtWorker(), builtWorker()
	maps.DeleteFunc(earlier.Paths, func(path string, _ field.Entry) bool {
		return strings.HasPrefix(path, "/usr") || strings.HasSuffix(path, "README")
	})
	nfs, dropIn := unit("a.mount", "[Mount]\nType=nfs"), file("/etc/containerd/conf.d/a.toml", "oom_score = 1")
	enabled := func(name, text string) string {
		return fmt.Sprintf("systemd: {units: [{name: %s, enabled: true, contents: %q}]}\n", name, text+"\n[Install]\nWantedBy=multi-user.target")
	}
	replaced := builtWorker()
	replaced.Paths[containerdconf.UnreadNote] = replaced.Paths[containerdconf.Path]
	zone := func(name string) string {
		return "storage: {links: [{path: /etc/localtime, overwrite: true, target: ../usr/share/zoneinfo/" + name + "}]}"
	}
	for _, test := range []struct {
		image        image.Info
		config, want string
	}{
		{current, nfs, "add the package nfs-common"},
		{builtWorker("nfs-common"), nfs, ""},
		{builtWorker("cron"), file("/etc/cron.d/a", ""), ""},
		{builtWorker("chrony"), file("/etc/systemd/timesyncd.conf.d/a.conf", ""), "no systemd-timesyncd"},
		{current, runs("ExecStart=/usr/bin/htop"), "a.service needs /usr/bin/htop, which the image does not have"},
		{current, runs("ExecStart=htop"), "needs htop"},
		{current, runs("ExecStartPre=ip link", "ExecStart=/bin/sh -c true"), ""},
		{current, runs("ExecStart=/opt/bin/agent"), "neither the image nor a config has"},
		{current, runs("ExecStart=/opt/bin/agent") + file("/opt/bin/agent", "#!/bin/sh"), ""},
		{current, runs("ExecStartPre=tar -C /opt/bin -xf /var/a.tar", "ExecStart=/opt/bin/agent"), ""},
		{current, unit("a.service", "[Unit]\nConditionPathExists=/opt/a\n[Service]\nExecStart=/opt/a"), ""},
		{current, runs("ExecStart=/usr/bin/htop") + "ignition: {config: {merge: [{source: 'https://a.test/c'}]}}", ""},
		{current, file("/opt/a", "#!/usr/bin/ruby"), "/opt/a needs /usr/bin/ruby"},
		{current, "systemd: {units: [{name: shh.service, dropins: [{name: a.conf, contents: '[Unit]'}]}]}", "no unit shh.service"},
		{current, enabled("a.timer", "[Timer]\nOnCalendar=daily"), "a.timer starts a.service"},
		{current, enabled("a.path", "[Path]\nUnit=ssh.service"), ""},
		{current, enabled("ssh.socket", "[Socket]\nAccept=yes"), "starts ssh@.service"},
		{current, enabled("a.timer", "[Timer]\nUnit=b@c.service") + file("/etc/systemd/system/b@.service", "[Service]"), ""},
		{earlier, zone("US/Eastern"), "tzdata-legacy"},
		{earlier, zone("Asia/Calcutta"), "tzdata-legacy"},
		{earlier, zone("America/New_York"), ""},
		{earlier, zone("UTC"), ""},
		{builtWorker("tzdata-legacy"), zone("US/Eastern"), ""},
		{current, dropIn, ""},
		{replaced, dropIn, "blueprint replaces"},
		{earlier, dropIn, "build the image again"},
		{earlier, file("/etc/sysctl.conf", "a = 1"), "/etc/sysctl.d/90-site.conf"},
		{earlier, runs("ExecStart=/usr/bin/tar"), ""},
	} {
		loaded := must(Load(Options{Configs: []string{write(t, "a.bu", header+test.config)}}))
		_, err := loaded.RenderFor(test.image, nil)
		if (err == nil) != (test.want == "") || err != nil && !strings.Contains(err.Error(), test.want) {
			t.Errorf("%s\n got %v\nwant %q", test.config, err, test.want)
		}
	}
}

func TestWhatAnImageHoldsAlreadyIsNotJudgedAgain(t *testing.T) {
	embedded := `{"ignition": {"version": "3.5.0"}, "storage": {"files": [{"path": "/etc/netplan/a.yaml", "contents": {"source": "data:,a"}}]}}`
	_, err := must(Load(Options{Name: "a"})).RenderFor(builtWorker(), []byte(embedded))
	equal(t, err, nil)
}

func TestABuildRefusesBeforeItsSlowSteps(t *testing.T) {
	config := write(t, "a.bu", header+"storage: {files: [{path: /etc/netplan/a.yaml}]}")
	_, err := must(Load(Options{Configs: []string{config}})).Render(worker(t, "[customizations.services]\nmasked = ['containerd']"))
	equal(t, places(err), []string{"a.bu:3 storage.files[0].path", "bp.toml:2 customizations.services.masked"})
}

func TestOnAnRPMBaseThePackagesDecide(t *testing.T) {
	config := write(t, "a.bu", header+"storage: {files: [{path: /etc/cron.d/a}]}")
	result := must(must(Load(Options{Base: ignition.RPM, Configs: []string{config}})).Render(worker(t, "distro = 'fedora-43'")))
	equal(t, result.CheckPackages([]string{"cronie"}), nil)
	equal(t, places(result.CheckPackages([]string{"systemd"})), []string{"a.bu:3 storage.files[0].path"})
}

func TestANetworkFileGoesBeforeTheDefaultOfDHCP(t *testing.T) {
	config := write(t, "a.bu", header+`storage:
  files:
    - {path: /etc/systemd/network/static.network, contents: {inline: "[Match]\nName=eno1"}}
    - {path: /etc/systemd/network/static.network.d/mtu.conf}
    - {path: /etc/systemd/network/20-early.network}
    - {path: /etc/systemd/network/80-imgbuild-dhcp.network.d/mtu.conf}
`)
	result := must(must(Load(Options{Configs: []string{config}})).RenderFor(builtWorker(), nil))
	var links []string
	for _, link := range must(ignition.Decode(result.Ignition)).Storage.Links {
		links = append(links, strings.ReplaceAll(link.Path+" "+*link.Target, "/etc/systemd/network/", ""))
	}
	equal(t, links, []string{"79-static.network static.network", "79-static.network.d/mtu.conf static.network.d/mtu.conf"})

	_, err := must(Load(Options{Configs: []string{config}, DNS: []string{"192.0.2.53"}})).RenderFor(builtWorker(), nil)
	equal(t, places(err), []string{"a.bu:5 storage.files[0].path", "a.bu:7 storage.files[2].path"})

	bp := worker(t, "[[customizations.files]]\npath = '/etc/systemd/network/static.network'\ndata = 'text'").Blueprint
	nodecheck.AddCopies(bp)
	equal(t, bp.Customizations.Files[1].Path+" "+bp.Customizations.Files[1].Data, "/etc/systemd/network/79-static.network text")
}
