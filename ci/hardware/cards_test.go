//go:build integration && e2e

package hardware

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/qemu"
	"imgbuild/ci/internal/testnet"
)

// bmcCard is how a BMC shows up: a USB card with a link and a DHCP server, that leads nowhere.
var bmcCard = []string{"-netdev", "user,id=bmc,restrict=on,ipv6=off", "-device", "usb-net,netdev=bmc"}

// bmcBlueprint keeps a second driver from racing cdc_ether for that card. It claims QEMU's USB IDs, and cannot drive the card.
const bmcBlueprint = "[customizations.kernel]\nappend = 'modprobe.blacklist=cdc_subset'\n"

// The machine also has a BMC, whose lease comes first, and an empty floppy drive.
func TestABondByNameFetchesARemoteConfig(t *testing.T) {
	s := newSite(t)
	url := s.lan.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"ignition": {"version": "3.4.0"}, "storage": {"files": [{"path": "/etc/fetched", "contents": {"source": "data:,yes"}}]}}`)
	}))
	iso := s.build(t, "iso", "--blueprint", writeTemp(t, "bond.toml", bmcBlueprint+"[network]\nbond = ['enp0s16', 'enp0s17']"),
		"--butane", writeTemp(t, "remote.bu", "variant: fcos\nversion: 1.6.0\nignition: {config: {merge: [{source: '"+url+"'}]}}"))
	vm := qemu.Start(t, s.lan, qemu.Machine{CDROM: iso, Card: "e1000e,addr=0x10", MoreCards: []string{"e1000e,addr=0x11"}, MemoryMiB: 2048,
		More: append([]string{"-device", "isa-fdc", "-device", "floppy"}, bmcCard...)})
	s.login(t, vm).Expect(t, map[string]string{
		"cat /etc/fetched": "yes", "xargs -n1 </sys/class/net/uplink/bonding/slaves | sort | xargs": "enp0s16 enp0s17",
		"journalctl -k | grep -c 'I/O error, dev fd0'": "0",
	})
}

func TestAUSBCardIsPassedOver(t *testing.T) {
	s := newSite(t)
	const mac, address = "52:54:00:00:22:01", "192.168.77.21"
	disk := s.build(t, "qcow2", "--blueprint", writeTemp(t, "bmc.toml", bmcBlueprint), "--address", address+testnet.PrefixLength, "--gateway", testnet.Host)
	vm := qemu.Start(t, s.lan, qemu.Machine{Disk: disk, MAC: mac, More: bmcCard})
	// At first only the BMC has a link.
	vm.Command(t, "set_link lan off")
	t.Log(vm.WaitConsole(t, `there is no link on enp\S+`)[0])
	vm.Command(t, "set_link lan on")
	shell := s.login(t, vm)
	shell.Expect(t, map[string]string{
		"grep MACAddress /etc/systemd/network/10-imgbuild-static.network":             "PermanentMACAddress=" + mac,
		"networkctl status 'enx*' | grep -o 'Required For Online.*\\|Network File.*'": ".*-bmc.network.*",
		"ip -4 -brief address | grep -c ^enx":                                         "1",
	})

	must(t, os.WriteFile(filepath.Join(s.dir, "inventory.csv"), []byte("name,address,gateway,bond\nbox,"+address+"/24,"+testnet.Host+",all\n"), 0o600))
	s.run(t, "cluster", "apply", "--yes")
	shell = s.login(t, vm)
	shell.Expect(t, map[string]string{"cat /sys/class/net/uplink/bonding/slaves": `enp\w+`})

	vm.Command(t, "set_link lan off")
	vm.WaitConsole(t, `(?s)Ready.*there is no link on`)
}

// The access point is a second radio of the same guest. It has the guest's only cable, in a namespace of its own.
const wifiBlueprint = `
packages = [{name = "hostapd"}, {name = "iw"}]

[network]
wifi_ssid = 'Shop "1"'
wifi_password = '` + wifiPassword + `'
wifi_country = "DE"

[customizations.services]
enabled = ["access-point"]
masked = ["hostapd"]

[[customizations.files]]
path = "/etc/systemd/system/access-point.service"
data = """
[Unit]
DefaultDependencies=no
After=systemd-udev-trigger.service
Before=network-pre.target
Wants=network-pre.target
[Service]
ExecStartPre=sh -ec 'modprobe mac80211_hwsim; udevadm settle; ip netns add ap; ip link set enp0s16 netns ap; iw phy phy1 set netns name ap'
ExecStartPre=ip netns exec ap sh -ec 'ip link add lan up type bridge; ip link set enp0s16 up master lan'
ExecStart=ip netns exec ap hostapd /etc/access-point.conf
[Install]
WantedBy=multi-user.target
"""

[[customizations.files]]
path = "/etc/access-point.conf"
data = """
interface=wlan1
bridge=lan
ssid=Shop "1"
channel=6
wpa=2
rsn_pairwise=CCMP
wpa_key_mgmt=WPA-PSK
"""
`

const wifiPassword = `a "planted" #key`

func TestANodeJoinsOverWiFi(t *testing.T) {
	s := newSite(t)
	butane := writeTemp(t, "ap.bu", "variant: fcos\nversion: 1.6.0\nstorage: {files: [{path: /etc/access-point.conf, append: [{inline: 'wpa_passphrase="+wifiPassword+"'}]}]}")
	disk := s.build(t, "qcow2", "--blueprint", writeTemp(t, "wifi.toml", wifiBlueprint), "--butane", butane)
	vm := qemu.Start(t, s.lan, qemu.Machine{Disk: disk, Card: "virtio-net-pci,addr=0x10"})
	shell := s.login(t, vm)
	const keyManagement = "wpa_cli -i wlan0 status | grep ^key_mgmt"
	shell.Expect(t, map[string]string{keyManagement: "key_mgmt=WPA2-PSK", "ip route show default": "default via .* dev wlan0 [^\n]*", "stat -c %a /etc/imgbuild/wifi.conf": "600"})

	before := s.api.WaitNode(t, boxName)
	shell.Run(t, `sed -i 's/^wpa_key_mgmt=.*/wpa_key_mgmt=SAE\nieee80211w=2/' /etc/access-point.conf && sync`)
	vm.PowerOff()
	vm.PowerOn(t)
	s.api.WaitNode(t, boxName, kube.RebootedSince(before), kube.Ready)
	shell = s.login(t, vm)
	shell.Expect(t, map[string]string{keyManagement: "key_mgmt=SAE"})

	archive := filepath.Join(t.TempDir(), "logs.tar.gz")
	s.run(t, "nodes", "gather", "--no-ssh", "-o", archive)
	for place, text := range map[string]string{
		"the console": vm.Console(), "the journal": shell.Run(t, "journalctl"), "inspect": need.Run(t, "inspect", disk, "--json"),
		"gather":               need.Output(t, exec.Command("tar", "-xzOf", archive)),
		"what others can read": shell.Run(t, "find /etc /run/imgbuild /var/lib/imgbuild -type f -perm -o=r ! -name access-point.conf -exec grep -h planted {} + || true"),
	} {
		if strings.Contains(text, "planted") {
			t.Errorf("the password is in %s", place)
		}
	}
}

func TestTwoCardsAreRankedAndOneWithoutFirmwareIsNamed(t *testing.T) {
	s := newSite(t)
	// The third card's driver waits until its firmware is hidden, since the kernel keeps what it has once read.
	blueprint := writeTemp(t, "late.toml", "[customizations.kernel]\nappend = 'modprobe.blacklist=e100'\n")
	vm := qemu.Start(t, s.lan, qemu.Machine{
		Disk: s.build(t, "qcow2", "--blueprint", blueprint), MAC: "52:54:00:00:22:02", Card: "virtio-net-pci,addr=0x10",
		MoreCards: []string{"e1000,addr=0x11,romfile=,mac=52:54:00:00:22:03", "i82551,addr=0x12,romfile="},
	})
	shell := s.login(t, vm)
	s.api.Expect(t, shell.Try, "ip -4 route show default | awk '{print $5, $NF}' | xargs", "enp0s16 1000 enp0s17 1001")
	shell.Run(t, "mount -t tmpfs none /usr/lib/firmware/e100 && modprobe e100")
	s.api.Expect(t, shell.Try, "dmesg", "e100/d102e_ucode.bin")
	shell.Run(t, "systemctl restart imgbuild-firstboot")
	t.Log(vm.WaitConsole(t, `the card 0000:00:12.0 \(e100\) has no firmware e100/.*`)[0])
}
