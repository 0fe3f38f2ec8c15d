package nodecheck

import "imgbuild/internal/osimage/distro"

// software is something that people's files count on, and that some or all bases lack.
// Its lists are words with spaces between them.
type software struct {
	name string
	// paths are patterns for the files that it reads, and for their folders.
	paths string
	// units, programs and mountTypes come with it.
	units, programs, mountTypes string
	// debian and rpm are the packages that bring it. The first is the one to suggest.
	debian, rpm string
	// builtIn are the bases that have it by default.
	builtIn string
	// instead is the way that works without it.
	instead string
	// harmless is a pattern for a file that only turns the software off.
	harmless string
}

const (
	rpmBases = distro.Fedora + " " + distro.CentOS

	useNetwork = "use --address or the blueprint's [network], or " +
		"write the network manager's own files (systemd-networkd on Debian, else NetworkManager)"
	usePod      = "run the container as a pod"
	useRegistry = "pods run in containerd, whose mirrors and CAs go in /etc/containerd/certs.d/REGISTRY/hosts.toml, " +
		"and other settings in /etc/containerd/conf.d"
	useUpgrade  = "remove it; a node changes its release only by 'imgbuild upgrade'"
	usePackages = "list packages in the blueprint"
	useNTP      = "set customizations.timezone.ntpservers in the blueprint"
	useFirewall = "list the open ports under customizations.firewall in the blueprint"

	// onlyBlacklist matches a multipath.conf with that one section, whose braces may be one deep.
	onlyBlacklist = `\A(\s|#.*\n)*blacklist\s*\{([^{}]|\{[^{}]*\})*\}(\s|#.*)*\z`
)

// table is all the software that a file, a unit or a mount is checked for.
var table = []software{
	// Networks
	{name: "NetworkManager", paths: "/etc/NetworkManager", units: "NetworkManager.service NetworkManager-wait-online.service",
		programs: "nmcli",
		debian:   "network-manager", rpm: "NetworkManager", builtIn: rpmBases, instead: useNetwork, harmless: `(?m)^unmanaged-devices\s*=`},
	{name: "systemd-networkd", paths: "/etc/systemd/network/*.network* /etc/systemd/network/*.netdev*", programs: "networkctl",
		units: "systemd-networkd.service", builtIn: distro.Debian, instead: useNetwork},
	{name: "reader of ifcfg files", paths: "/etc/sysconfig/network-scripts", builtIn: distro.CentOS, instead: useNetwork},
	{name: "netplan", paths: "/etc/netplan", programs: "netplan", debian: "netplan.io netplan-generator", instead: useNetwork},
	{name: "ifupdown", paths: "/etc/network/interfaces /etc/network/interfaces.d", programs: "ifup",
		debian: "ifupdown ifupdown2 ifupdown-ng", instead: useNetwork},
	{name: "Nmstate", paths: "/etc/nmstate", programs: "nmstatectl", rpm: "nmstate", instead: useNetwork},
	{name: "dhclient", paths: "/etc/dhcp/dhclient*", programs: "dhclient", debian: "isc-dhcp-client", rpm: "dhcp-client",
		instead: useNetwork},
	{name: "dhcpcd", paths: "/etc/dhcpcd.conf", programs: "dhcpcd", debian: "dhcpcd dhcpcd-base", rpm: "dhcpcd", instead: useNetwork},
	{name: "resolvconf", paths: "/etc/resolvconf /etc/resolvconf.conf",
		instead: "use --dns, or dns and search in the blueprint's [network]"},
	{name: "wpa_supplicant", paths: "/etc/wpa_supplicant", programs: "wpa_supplicant", debian: "wpasupplicant", rpm: "wpa_supplicant"},
	{name: "wg-quick", paths: "/etc/wireguard/*.conf", programs: "wg wg-quick", debian: "wireguard-tools", rpm: "wireguard-tools"},
	{name: "keepalived service", paths: "/etc/keepalived", units: "keepalived.service", debian: "keepalived", rpm: "keepalived",
		builtIn: rpmBases},
	{name: "HAProxy", paths: "/etc/haproxy", units: "haproxy.service", programs: "haproxy", debian: "haproxy", rpm: "haproxy"},
	{name: "firewalld", paths: "/etc/firewalld", units: "firewalld.service", programs: "firewall-cmd",
		debian: "firewalld", rpm: "firewalld", builtIn: rpmBases, instead: useFirewall},
	{name: "ufw", paths: "/etc/ufw", units: "ufw.service", programs: "ufw", debian: "ufw", rpm: "ufw", instead: useFirewall},
	{name: "service that loads saved iptables rules", paths: "/etc/iptables /etc/sysconfig/iptables /var/lib/iptables",
		debian: "iptables-persistent", rpm: "iptables-services iptables-nft-services", instead: useFirewall},

	// Containers
	{name: "Podman", paths: "/etc/containers/systemd /etc/containers/networks",
		units:    "podman.service podman.socket podman-auto-update.timer",
		programs: "podman", debian: "podman", rpm: "podman", builtIn: rpmBases, instead: usePod},
	{name: "Podman", paths: "/etc/containers/registries* /etc/containers/*.conf /etc/containers/*.conf.d /etc/containers/*.json /etc/containers/certs.d",
		debian: "podman skopeo buildah", rpm: "podman skopeo buildah", builtIn: rpmBases, instead: useRegistry},
	{name: "Docker", units: "docker.service docker.socket", programs: "docker dockerd docker-compose",
		debian: "docker.io docker-cli podman-docker", rpm: "moby-engine docker-ce docker-cli podman-docker", instead: usePod},
	{name: "Docker", paths: "/etc/docker /etc/sysconfig/docker /etc/default/docker", programs: "dockerd",
		debian: "docker.io", rpm: "moby-engine docker-ce", instead: useRegistry},
	{name: "CRI-O", paths: "/etc/crio", units: "crio.service", programs: "crio", instead: useRegistry},
	{name: "k3s or RKE2", paths: "/etc/rancher", programs: "k3s rke2", instead: "join with --cluster; " + useRegistry},

	// Updates and provisioning
	{name: "Zincati", paths: "/etc/zincati", units: "zincati.service", instead: useUpgrade,
		harmless: `(?m)^\s*(updates\.)?enabled\s*=\s*false`},
	{name: "Flatcar updater", paths: "/etc/flatcar/update.conf /etc/coreos/update.conf",
		units:   "update-engine.service locksmithd.service",
		instead: useUpgrade, harmless: `(?m)^(REBOOT_STRATEGY="?off|SERVER="?disabled)`},
	{name: "rpm-ostree", paths: "/etc/yum.repos.d /etc/rpm-ostreed.conf", programs: "rpm-ostree", builtIn: rpmBases,
		instead: usePackages},
	{name: "apt", paths: "/etc/apt/sources.list* /etc/apt/preferences*", programs: "apt apt-get", debian: "apt", instead: usePackages},
	{name: "dnf", programs: "dnf yum", rpm: "dnf dnf5", instead: usePackages},
	{name: "cloud-init", paths: "/etc/cloud/cloud.cfg*", programs: "cloud-init", debian: "cloud-init", rpm: "cloud-init",
		instead: "write it as Butane", harmless: `config: *disabled`},
	{name: "Afterburn", units: "afterburn.service coreos-metadata.service", programs: "afterburn", rpm: "afterburn",
		instead: "remove that; the node takes its name from the platform by itself"},
	{name: "reader of GRUB's defaults", paths: "/etc/default/grub /etc/default/grub.d", programs: "update-grub",
		instead: "set customizations.kernel.append in the blueprint"},

	// The system's own services
	{name: "chrony", paths: "/etc/chrony", units: "chrony.service", debian: "chrony", instead: useNTP},
	{name: "chrony", units: "chronyd.service", programs: "chronyc chronyd", debian: "chrony", rpm: "chrony", builtIn: rpmBases,
		instead: useNTP},
	{name: "chrony that looks there", paths: "/etc/chrony.conf /etc/chrony.d", rpm: "chrony", builtIn: rpmBases,
		instead: useNTP + "; Debian's package chrony reads /etc/chrony/conf.d"},
	{name: "ntpd", paths: "/etc/ntp.conf", units: "ntpd.service", instead: useNTP},
	{name: "systemd-timesyncd", paths: "/etc/systemd/timesyncd.conf*", debian: "systemd-timesyncd", rpm: "systemd-udev",
		builtIn: distro.Debian, instead: useNTP},
	{name: "reader of that file", paths: "/etc/timezone",
		instead: "set customizations.timezone.timezone in the blueprint, or link /etc/localtime"},
	{name: "systemd-vconsole-setup", paths: "/etc/vconsole.conf", builtIn: rpmBases, harmless: `(?m)^KEYMAP="?us"?$`,
		instead: "add the package console-setup to the blueprint, and write /etc/default/keyboard"},
	{name: "cron", paths: "/etc/crontab /etc/cron.d /etc/cron.*ly /var/spool/cron", units: "cron.service crond.service",
		programs: "crontab",
		debian:   "cron cronie systemd-cron bcron", rpm: "cronie", instead: "write a systemd timer"},
	{name: "logrotate", paths: "/etc/logrotate.*", programs: "logrotate", debian: "logrotate", rpm: "logrotate"},
	{name: "rsyslog", paths: "/etc/rsyslog.*", units: "rsyslog.service", programs: "rsyslogd", debian: "rsyslog", rpm: "rsyslog"},
	{name: "auditd", paths: "/etc/audit/*.conf /etc/audit/*.rules /etc/audit/rules.d /etc/audit/plugins.d",
		units: "auditd.service", programs: "auditctl augenrules", debian: "auditd",
		rpm: "audit audit-rules"},
	{name: "SELinux", paths: "/etc/selinux", programs: "setenforce setsebool restorecon", builtIn: rpmBases,
		instead: "remove it, or use an RPM base", harmless: `(?m)^SELINUX=(disabled|permissive)`},
	{name: "TuneD", paths: "/etc/tuned", units: "tuned.service", programs: "tuned-adm", debian: "tuned", rpm: "tuned"},
	{name: "kdump that looks there", paths: "/etc/kdump.conf", units: "kdump.service", rpm: "kdump-utils kexec-tools",
		instead: "remove it"},

	// Storage
	{name: "zram-generator", paths: "/etc/systemd/zram-generator.conf*", debian: "systemd-zram-generator", rpm: "zram-generator"},
	{name: "mount.nfs", programs: "mount.nfs mount.nfs4", mountTypes: "nfs nfs4", debian: "nfs-common", rpm: "nfs-utils"},
	{name: "mount.cifs", programs: "mount.cifs", mountTypes: "cifs smb3", debian: "cifs-utils", rpm: "cifs-utils"},
	{name: "mount.glusterfs", programs: "mount.glusterfs", mountTypes: "glusterfs", debian: "glusterfs-client", rpm: "glusterfs-fuse"},
	{name: "sshfs", programs: "sshfs", mountTypes: "sshfs fuse.sshfs", debian: "sshfs", rpm: "fuse-sshfs"},
	{name: "mount.davfs", programs: "mount.davfs", mountTypes: "davfs", debian: "davfs2", rpm: "davfs2"},
	{name: "iSCSI initiator", paths: "/etc/iscsi", units: "iscsid.service iscsid.socket", programs: "iscsiadm",
		debian: "open-iscsi", rpm: "iscsi-initiator-utils"},
	{name: "multipathd", paths: "/etc/multipath /etc/multipath.conf", units: "multipathd.service", programs: "multipath",
		debian: "multipath-tools", rpm: "device-mapper-multipath", harmless: onlyBlacklist},
	{name: "LVM", programs: "lvm pvcreate vgcreate vgchange lvcreate", debian: "lvm2", rpm: "lvm2"},
	{name: "cryptsetup", paths: "/etc/crypttab", debian: "systemd-cryptsetup", rpm: "cryptsetup-libs", builtIn: rpmBases},

	// Programs that scripts count on
	{name: "Python", programs: "python3", debian: "python3 python3-minimal", rpm: "python3"},
	{name: "python", programs: "python", debian: "python-is-python3", rpm: "python-unversioned-command"},
	{name: "curl", programs: "curl", debian: "curl", rpm: "curl curl-minimal"},
	{name: "wget", programs: "wget", debian: "wget", rpm: "wget wget1-wget wget2-wget"},
	{name: "jq", programs: "jq", debian: "jq", rpm: "jq"},
	{name: "git", programs: "git", debian: "git", rpm: "git-core"},
}
