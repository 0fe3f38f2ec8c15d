package validate

import (
	"fmt"
	"strings"
	"testing"
)

const butaneHeader = "variant: fcos\nversion: 1.6.0\n"

// nodeFile is a file as a Butane config and a blueprint can both give it.
type nodeFile struct{ path, text string }

func (f nodeFile) mode() string {
	if strings.Contains(f.path, "/bin/") {
		return "0755"
	}
	return "0644"
}

func asButane(files []nodeFile) string {
	text := butaneHeader + "storage:\n  files:\n"
	for _, f := range files {
		text += fmt.Sprintf("    - {path: %s, mode: %s, overwrite: true, contents: {inline: %q}}\n", f.path, f.mode(), f.text)
	}
	return text
}

func asBlueprint(files []nodeFile) (text string) {
	for _, f := range files {
		text += fmt.Sprintf("[[customizations.files]]\npath = %q\nmode = %q\ndata = %q\n", f.path, f.mode(), f.text)
	}
	return text
}

func wantProblem(t *testing.T, name string, report Report, want string) {
	t.Helper()
	switch problems := report.Problems; {
	case want == "" && len(problems) == 0:
	case want == "" || len(problems) != 1 || !strings.Contains(problems.Error(), want):
		t.Errorf("%s:\n got %v\nwant %q", name, problems, want)
	case problems[0].Line == 0 || problems[0].Remedy == "" || strings.Contains(problems.Error(), "SECRET"):
		t.Errorf("%s: %+v lacks a line or a remedy, or has a secret", name, problems[0])
	}
}

func TestFilesAreJudgedAlikeInButaneAndInABlueprint(t *testing.T) {
	const (
		cri         = "[plugins.\"io.containerd.grpc.v1.cri\""
		config      = "/etc/containerd/config.toml"
		dropIn      = "/etc/containerd/conf.d/50-site.toml"
		service     = "/etc/systemd/system/a.service"
		script      = "/usr/local/bin/a"
		flags       = "/etc/default/kubelet"
		kubeletUnit = "/etc/systemd/system/kubelet.service.d/a.conf"
		twice       = "[Service]\nExecStart=/bin/true\nExecStart=/bin/true\n"
		kubelet     = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"
		mirror      = cri + ".registry.mirrors.'docker.io']\nendpoint = ['https://mirror.example.com']\n"
		complete    = "version = 2\n" + cri + "]\nsandbox_image = 'a.test/pause'\n" + cri + ".containerd.runtimes.runc]\n" +
			"runtime_type = 'io.containerd.runc.v2'\noptions.SystemdCgroup = true\n"
	)
	type files = []nodeFile
	for _, test := range []struct {
		files files
		want  string
	}{
		{files{{"/etc/netplan/50-site.yaml", "network: {}"}}, "no netplan: use --address"},
		{files{{"/etc/network/interfaces", "auto eth0"}}, "no ifupdown"},
		{files{{"/etc/NetworkManager/system-connections/a.nmconnection", ""}}, "no NetworkManager"},
		{files{{"/etc/sysconfig/network-scripts/ifcfg-eth0", ""}}, "ifcfg"},
		{files{{"/etc/containers/systemd/a.container", ""}}, "run the container as a pod"},
		{files{{"/etc/containers/registries.conf.d/a.conf", ""}}, "hosts.toml"},
		{files{{"/etc/docker/daemon.json", "{}"}}, "no Docker"},
		{files{{"/etc/crio/crio.conf.d/a.conf", ""}}, "no CRI-O"},
		{files{{"/etc/cron.d/a", ""}}, "write a systemd timer; or add the package cron"},
		{files{{"/etc/zincati/config.d/a.toml", "[updates]\nstrategy = 'periodic'"}}, "imgbuild upgrade"},
		{files{{"/etc/zincati/config.d/a.toml", "[updates]\nenabled = false"}}, ""},
		{files{{"/etc/chrony.conf", "server a"}}, "ntpservers"},
		{files{{"/etc/haproxy/haproxy.cfg", ""}, {"/etc/kubernetes/manifests/a.yaml", "path: /etc/haproxy"}}, ""},
		{files{{"/etc/docker/daemon.json", "{}"}, {"/opt/bin/dockerd", "binary"}}, ""},

		{files{{"/etc/audit/rules.d/a.rules", ""}}, "no auditd"},
		{files{{"/etc/audit/policy.yaml", "kind: Policy"}}, ""},
		{files{{"/etc/multipath.conf", "# Longhorn\nblacklist {\n  devnode \"^sd[a-z]{1,2}\"\n  device {\n vendor A\n }\n}\n"}}, ""},
		{files{{"/etc/multipath.conf", "defaults {\n user_friendly_names yes\n}\nblacklist {\n}\n"}}, "no multipathd"},
		{files{{"/etc/multipath.conf", "blacklist {\n}\ndefaults {\n user_friendly_names yes\n}\n"}}, "no multipathd"},
		{files{{"/etc/nftables.conf", "table inet a {}"}}, "nothing loads"},
		{files{{"/etc/nftables.d/a.nft", "table inet a {}"}}, "customizations.firewall"},
		{files{{"/etc/sysctl.d/60-cis.conf", "net.ipv4.ip_forward = 0\n"}, {"/etc/sysctl.d/99-k8s.conf", "net.ipv4.ip_forward=1\n"}}, ""},
		{files{{"/etc/sysctl.d/99-cis.conf", "net.ipv4.ip_forward = 0\n"}, {"/etc/sysctl.d/60-k8s.conf", "net.ipv4.ip_forward=1\n"}}, "pods need it"},
		{files{{"/etc/sysctl.d/90-a", "a = 1"}}, "end the name in .conf"},
		{files{{"/etc/sudoers.d/jo.smith", ""}}, "sudo skips"},
		{files{{"/etc/ssh/sshd_config.d/99-a.conf", "PasswordAuthentication yes"}}, "20-passwords.conf"},
		{files{{"/etc/ssh/sshd_config.d/20-a.conf", "PasswordAuthentication yes"}}, ""},
		{files{{"/etc/pki/ca-trust/source/anchors/a.pem", ""}}, "customizations.cacerts"},
		{files{{"/etc/systemd/network/a.network", "[Match]\nName=*\n"}}, "interfaces of pods"},
		{files{{"/etc/systemd/network/static.network", "[Match]\nName=eno1\n"}}, ""},
		{files{{"/etc/sysctl.conf", "vm.max_map_count = 262144"}}, ""},
		{files{{"/etc/sysctl.d/99-cis.conf", "net.ipv4.ip_forward = 0\n"}}, "pods need it"},
		{files{{"/etc/modprobe.d/cis.conf", "install overlay /bin/false\n"}}, "blocks the module overlay"},

		{files{{dropIn, "version = 2\n" + cri + "]\ndevice_ownership_from_security_context = true"}}, ""},
		{files{{dropIn, cri + ".registry.configs.'a.test'.auth]\npassword = 'SECRET'"}}, ""},
		{files{{dropIn, cri + "]\npassword = SECRET"}}, "line 2 is not valid TOML"},
		{files{{dropIn, mirror}}, "hosts.toml"},
		{files{{dropIn, "version = 5"}}, "no config of version 5"},
		{files{{dropIn, "version = 3\n[plugins.'io.containerd.cri.v1.runtime']\nenable_unprivileged_ports = false"}}, ""},
		{files{{dropIn, "version = 3\n[plugins.'io.containerd.cri.v1.runtime'.containerd]\ndefault_runtime_name = 'nvidia'"}}, "runtime_type"},
		{files{{dropIn, "version = 3\n[plugins.'io.containerd.cri.v1.images'.pinned_images]\nsandbox = ''"}}, "without sandbox_image"},
		{files{{dropIn, cri + ".containerd.runtimes.runc]\nruntime_type = 'io.containerd.runc.v1'"}}, "no longer has the runtime"},
		{files{{dropIn, cri + ".registry.configs.'a.test'.tls]\ninsecure_skip_verify = true"}}, "hosts.toml"},
		{files{{dropIn, "[plugins.cri]\na = 1"}}, `no plugin "cri"`},
		{files{{dropIn, "disabled_plugins = ['cri']"}}, "needs containerd's CRI plugin"},
		{files{{dropIn, cri + ".containerd]\ndefault_runtime_name = 'nvidia'"}}, "runtime_type"},
		{files{{config, "version = 2\n" + cri + ".registry.configs.'a.test'.auth]\npassword = 'SECRET'"}}, "conf.d/NAME.toml"},
		{files{{config, complete + mirror}}, ""},
		{files{{config, complete}, {dropIn, "oom_score = 1"}}, ""},
		{files{{config, "imports = []\n" + complete}, {dropIn, "oom_score = 1"}}, "replaces the one that imports it"},
		{files{{config, "imports = ['conf.d/*.toml']\n" + complete}, {dropIn, cri + "]\nenable_cdi = true"}}, ""},
		{files{{"/etc/containerd/certs.d/docker.io/hosts.toml", "[host.'https://a.test']"}}, ""},
		{files{{"/etc/containerd/certs.d/docker.io/host.toml", ""}}, "containerd does not read"},

		{files{{"/etc/kubernetes/kubelet.conf.d/60-a.conf", kubelet + "maxPods: 200"}}, ""},
		{files{{"/etc/kubernetes/kubelet.conf.d/60-a.conf", "maxPods: 200"}}, "does not start"},
		{files{{"/etc/kubernetes/kubelet.conf.d/60-a.conf", kubelet + "resolvConf: /etc/resolv.conf"}}, "pods cannot reach"},
		{files{{"/etc/kubernetes/kubelet.conf.d/60-a.yaml", kubelet}}, "end the name in .conf"},
		{files{{"/etc/kubernetes/kubelet.yaml", kubelet}}, "the kubelet does not read"},
		{files{{"/var/lib/kubelet/config.yaml", kubelet}}, "imgbuild-firstboot replaces"},
		{files{{"/etc/systemd/system/kubelet.service.d/a.conf", "[Service]\nExecStart=\nExecStart=/usr/bin/kubelet"}}, "KUBELET_EXTRA_ARGS"},
		{files{{flags, "KUBELET_EXTRA_ARGS=--cgroup-driver=cgroupfs"}}, "systemd driver"},
		{files{{flags, "KUBELET_EXTRA_ARGS=\"--v=2 \\\n  --resolv-conf /etc/resolv.conf\"\n"}}, "remove the flag"},
		{files{{"/etc/sysconfig/kubelet", "KUBELET_EXTRA_ARGS='--node-labels=a=b,node-role.kubernetes.io/worker='"}}, "labels column"},
		{files{{flags, "KUBELET_EXTRA_ARGS=--container-runtime=remote"}}, "no longer has"},
		{files{{"/etc/systemd/system/kubelet.service.d/a.conf", "[Service]\nEnvironment=\"KUBELET_EXTRA_ARGS=--network-plugin=cni\""}}, "no longer has"},
		{files{{flags, "#KUBELET_EXTRA_ARGS=--network-plugin=cni\nKUBELET_EXTRA_ARGS=--no-such-flag --cgroup-driver systemd"}}, ""},
		{files{{flags, "KUBELET_EXTRA_ARGS=--node-labels=\"a=b,node.kubernetes.io/c=\" --container-runtime-endpoint=unix:///a"}}, ""},
		{files{{flags, `export KUBELET_EXTRA_ARGS="--max-pods=200"`}}, "leave out export"},
		{files{{kubeletUnit, "[Service]\nEnvironment=KUBELET_EXTRA_ARGS=--max-pods=200 --v=2"}}, "in double quotes"},
		{files{{kubeletUnit, "[Service]\nEnvironment=KUBELET_EXTRA_ARGS=--max-pods=200 A=b"}}, ""},
		{files{{kubeletUnit, "[Service]\nEnvironment=\"KUBELET_KUBEADM_ARGS=--v=2\""}}, "does not read KUBELET_KUBEADM_ARGS"},
		{files{{"/etc/kubernetes/kubelet.conf.d/60-a.conf", kubelet + "maxpods: 200"}}, "did you mean maxPods?"},

		{files{{"/etc/systemd/system/containerd.service.d/a.conf", "Environment=HTTPS_PROXY=http://a.test"}}, "in no section"},
		{files{{service, "[Unit]\nRequires=docker.service\n[Service]\nExecStart=/bin/true"}}, "requires docker.service"},
		{files{{service, "[Unit]\nRequires=afterburn.service\n[Service]\nExecStart=/bin/true"}}, "no Afterburn"},
		{files{{service, "[Unit]\nAfter=docker.service\nRequires=containerd.service\n[Service]\nExecStart=/bin/true"}}, ""},
		{files{{"/etc/systemd/system/mnt-data.mount", "[Mount]\nWhere=/mnt/data"}}, "write /var/mnt/data"},
		{files{{"/etc/systemd/system/var-my-data.mount", "[Mount]\nWhere=/var/my-data"}}, `name it var-my\x2ddata.mount`},
		{files{{"/etc/systemd/system/data.automount", "[Automount]\nWhere=/var/data"}}, "name it var-data.automount"},
		{files{{"/etc/systemd/system/var-data.mount", "[Mount]\nWhere=/var/data/"}}, ""},
		{files{{service, twice}}, "Type=oneshot"},
		{files{{service, twice + "Type=oneshot"}}, ""},
		{files{{service, twice}, {service + ".d/a.conf", "[Service]\nExecStart=\nExecStart=/bin/true"}}, ""},
		{files{{"/etc/systemd/system/containerd.service.d/a.conf", "[Service]\nExecStart=/usr/bin/containerd"}}, "empty ExecStart="},

		{files{{service, "[Service]\nExecStart=/bin/bash -e /etc/a.sh"}, {"/etc/a.sh", "set -e\r\necho\r\n"}}, "Windows line ends"},
		{files{{service, "[Service]\nExecStart=/bin/sh -c 'cat /etc/a.txt'"}, {"/etc/a.txt", "a\r\n"}}, ""},
		{files{{script, "#!/bin/sh\r\necho hello\r\n"}}, "Windows line ends"},
		{files{{script, "#!/usr/bin/env python3\n"}}, "add the package python3"},
		{files{{script, "#!/bin/sh\ncurl -f https://a.test/SECRET\n"}}, "add the package curl"},
		{files{{script, "#!/bin/sh\ncommand -v curl || exit\ncurl a.test\n"}}, ""},
		{files{{service, "[Service]\nExecStart=/usr/bin/podman run a"}}, "a.service needs /usr/bin/podman"},
		{files{{service, "[Service]\nExecStart=/bin/sh -c 'docker run a'"}}, "no Docker"},
		{files{{service, "[Service]\nExecStartPre=-/usr/bin/podman rm a\nExecStart=/bin/true"}}, ""},
		{files{{service, "[Service]\nExecStart=/etc/a.sh"}, {"/etc/a.sh", "#!/bin/sh\n"}}, "set its mode to 0755"},
		{files{{service, "[Service]\nExecStart=" + script}, {script, "echo hello\n"}}, "does not name its interpreter"},
		{files{{"/etc/systemd/system/docker.service.d/a.conf", "[Service]\nEnvironment=A=b"}}, "no Docker"},
		{files{{"/etc/systemd/system/var-a.mount", "[Mount]\nType=nfs4\n"}}, "add the package nfs-common"},
		{files{{"/etc/systemd/system/var-a.mount", "[Mount]\nType=nfs4\nOptions=vers=4,addr=192.0.2.9"}}, ""},
	} {
		wantProblem(t, "Butane "+fmt.Sprint(test.files), validate(t, asButane(test.files)), test.want)
		wantProblem(t, "blueprint "+fmt.Sprint(test.files), validate(t, asBlueprint(test.files)), test.want)
	}
}

func TestUnitsLinksAndAppendedText(t *testing.T) {
	const pin = " --token abcdef.0123456789abcdef --discovery-token-ca-cert-hash sha256:aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa"
	unit := func(keys string) string { return butaneHeader + "systemd: {units: [{" + keys + "}]}" }
	storage := func(keys string) string { return butaneHeader + "storage: {" + keys + "}" }
	appended := func(path, text string) string {
		return storage(fmt.Sprintf("files: [{path: %s, append: [{inline: %q}]}]", path, text))
	}
	for text, want := range map[string]string{
		unit("name: containerd.service, mask: true"):                 "the node needs containerd.service to run pods",
		unit("name: systemd-resolved.service, enabled: false"):       "give pods their name servers",
		unit("name: imgbuild-firstboot.service, mask: true"):         "join its cluster",
		unit("name: kubelet.service, enabled: false"):                "",
		unit("name: docker.service, mask: true"):                     "",
		unit("name: docker.service, enabled: true"):                  "no unit docker.service",
		unit("name: a.service, enabled: true, contents: '[Unit]'"):   "no [Install] section",
		"[customizations.services]\nmasked = ['containerd']":         "the node needs containerd.service",
		"[customizations.services]\ndisabled = ['systemd-networkd']": "set up its network",

		storage("links: [{path: /etc/systemd/system/kubelet.service, target: /dev/null}]"):                            "the node needs kubelet.service",
		storage("links: [{path: /etc/localtime, target: ../usr/share/zoneinfo/Europe/Lisboa}]"):                       "would use UTC",
		storage("links: [{path: /etc/localtime, target: ../usr/share/zoneinfo/US/Eastern}]"):                          "",
		storage("files: [{path: /etc/timezone}], links: [{path: /etc/localtime, target: ../usr/share/zoneinfo/UTC}]"): "",
		storage("files: [{path: /data/a}]"): "outside /etc and /var",

		storage("files: [{path: /etc/systemd/network/a.network, mode: 0600}]"):                                "cannot read",
		storage("files: [{path: /etc/systemd/network/a.netdev, mode: 0640, group: {name: systemd-network}}]"): "",
		storage("files: [{path: /etc/systemd/network/a.link, mode: 0600}]"):                                   "",

		appended("/etc/containerd/config.toml", "[plugins.'io.containerd.grpc.v1.cri'.registry.mirrors.'docker.io']\nendpoint = ['a']"): "hosts.toml",
		appended("/etc/containerd/config.toml", "[plugins.'io.containerd.grpc.v1.cri']\nenable_cdi = true"):                             "repeats a key or a table",
		appended("/etc/containerd/config.toml", "[metrics]\naddress = '0.0.0.0:1338'"):                                                  "",
		appended("/etc/fstab", "nas:/a /var/a nfs defaults 0 0\n"):                                                                      "cannot mount nfs",
		appended("/etc/imgbuild/bootstrap.kubeconfig", "kubeadm join 127.0.0.1:6443"+pin):                                               "on itself",
		appended("/etc/imgbuild/bootstrap.kubeconfig", "kubeadm join 192.0.2.1:6443"+pin):                                               "",

		"[customizations.firewall]\nports = ['80:tcp']\n" + asBlueprint([]nodeFile{{"/etc/nftables.d/a.nft", ""}}):            "",
		unit("name: nftables.service, enabled: true") + "\nstorage: {files: [{path: /etc/nftables.conf}]}":                    "",
		"[[packages]]\nname = 'nfs-common'\n" + asBlueprint([]nodeFile{{"/etc/systemd/system/a.mount", "[Mount]\nType=nfs"}}): "",
		"distro = 'fedora-43'\n" + asBlueprint([]nodeFile{{"/etc/containers/systemd/a.container", ""}}):                       "",
		"distro = 'fedora-43'\n" + asBlueprint([]nodeFile{{"/etc/netplan/a.yaml", ""}}):                                       "no netplan",
		"distro = 'fedora-43'\n" + asBlueprint([]nodeFile{{"/etc/systemd/network/a.network", ""}}):                            "no systemd-networkd",
		"distro = 'fedora-43'\n" + asBlueprint([]nodeFile{{"/etc/NetworkManager/system-connections/a", ""}}):                  "mode to 0600",
	} {
		wantProblem(t, text, validate(t, text), want)
	}
	for _, host := range []string{"127.0.0.1", "localhost", "[::1]", "0.0.0.0"} {
		if report := validate(t, "kubeadm join "+host+":6443"+pin); !strings.Contains(report.Problems.Error(), "on itself") {
			t.Errorf("%s: %v", host, report.Problems)
		}
	}
}

func TestADiskIsNotMountedThroughALink(t *testing.T) {
	const config = "variant: fcos\nversion: 1.5.0\nstorage: {filesystems: [{device: /dev/sdb, format: xfs, path: /mnt/a, with_mount_unit: true}]}"
	if report := validate(t, config); !strings.Contains(report.Problems.Error(), "write /var/mnt/a") {
		t.Error(report.Problems)
	}
}

func TestOtherFormatsOfUserDataAreNamed(t *testing.T) {
	for text, want := range map[string]string{
		"#cloud-config\nusers:\n  - name: a\n":                    "a cloud-config",
		"## template: jinja\n#cloud-config\nstorage:\n  a: b\n":   "a cloud-config",
		"hostname: a\nruncmd:\n  - kubeadm join 192.0.2.1:6443\n": "a cloud-config",
		"#!/bin/sh\necho hello\n":                                 "a script",
	} {
		if report := validate(t, text); !strings.Contains(report.Problems.Error(), want) {
			t.Errorf("%q: %v", text, report.Problems)
		}
	}
}

func TestAFileOfNoKnownKindIsToldWherePoolsGo(t *testing.T) {
	if report := validate(t, "maxPods: 200\n"); !strings.Contains(report.Problems.Error(), "pools/") {
		t.Error(report.Problems)
	}
}

func TestARemovedKubeletFlagIsRefusedFromItsVersionOn(t *testing.T) {
	for _, test := range []struct{ kubernetes, flag, want string }{
		{"1.34.3", "pod-infra-container-image", ""},
		{"1.35.0", "pod-infra-container-image", "no longer has"},
		{"1.36.8", "containerd", ""},
		{"1.37.3", "containerd", "no longer has"},
	} {
		text := fmt.Sprintf("[kubernetes]\nversion = %q\n", test.kubernetes) + asBlueprint([]nodeFile{{"/etc/default/kubelet", "KUBELET_EXTRA_ARGS=--" + test.flag + "=a"}})
		wantProblem(t, text, validate(t, text), test.want)
	}
}
