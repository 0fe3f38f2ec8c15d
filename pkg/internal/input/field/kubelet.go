package field

import (
	_ "embed"
	"net/netip"
	"path"
	"slices"
	"strings"

	"imgbuild/internal/text/problem"
)

// stubResolvConfs name systemd-resolved's listener on 127.0.0.53.
var stubResolvConfs = []string{"/etc/resolv.conf", "/run/systemd/resolve/stub-resolv.conf", "/usr/lib/systemd/resolv.conf"}

// kubeletKeys lists the top-level keys of a KubeletConfiguration.
//
//go:embed kubelet-keys.txt
var kubeletKeys string

// IsKubeletKey is false also for a key that only a newer kubelet has.
func IsKubeletKey(key string) bool { return slices.Contains(strings.Fields(kubeletKeys), key) }

// checkKubeletSpelling is needed because the kubelet passes over a key that it does not know.
func checkKubeletSpelling(key string) error {
	if IsKubeletKey(key) {
		return nil
	}
	bare := strings.ToLower(strings.NewReplacer("-", "", "_", "").Replace(key))
	if meant, near := problem.Nearest(key, strings.Fields(kubeletKeys)); near && problem.EditDistance(bare, strings.ToLower(meant)) <= 1 {
		return problem.New("unknown key", "did you mean "+meant+"?")
	}
	return nil
}

// KubeletValue refuses a misspelt top-level key of a KubeletConfiguration, and a value with which a node stays
// Ready, or seems to, while its pods do not work.
func KubeletValue(key string, value any) error {
	text, _ := value.(string)
	place := RealPath(path.Clean(text))
	address, _ := netip.ParseAddr(text)
	switch {
	case key == "resolvConf" && slices.Contains(stubResolvConfs, place):
		return problem.New(text+" names 127.0.0.53, which pods cannot reach, so they would resolve no outside name",
			"remove the key: pods get the node's name servers already; for other servers, name a file of your own")
	case key == "cgroupDriver" && text != "systemd":
		return problem.New("containerd uses the systemd driver, and pods restart without end if the kubelet uses another", "remove the key")
	case key == "address" && address.IsLoopback():
		return problem.New("the API server could not reach the kubelet, so 'kubectl logs' and 'exec' would fail", "remove the key")
	case key == "runOnce" && value == true:
		return problem.New("the kubelet would exit after its static pods have started", "remove the key")
	case (key == "volumePluginDir" || key == "podLogsDir") && Within(place, "/usr"):
		return problem.New(text+" is in /usr, which is read-only", "remove the key, or name a folder in /var")
	}
	return checkKubeletSpelling(key)
}
