package clusterdir

import (
	"strings"
	"testing"
)

func TestKubeletValuesThatBreakPodsAreRefused(t *testing.T) {
	for text, want := range map[string]string{
		"resolvConf: /etc/resolv.conf":                      "pods cannot reach",
		"resolvConf: /run/systemd/resolve/stub-resolv.conf": "pods cannot reach",
		"cgroupDriver: cgroupfs":                            "the systemd driver",
		"address: 127.0.0.1":                                "could not reach the kubelet",
		"podLogsDir: /usr/logs":                             "read-only",

		"resolvConf: /run/systemd/resolve/resolv.conf\ncgroupDriver: systemd\naddress: 0.0.0.0": "",
		"resolvConf: ''\nvolumePluginDir: /usr/local/plugins":                                   "",
	} {
		_, _, err := ParsePool("p.yaml", []byte(text))
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}
