package netboot

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"

	"imgbuild/pkg/internal/cluster/clusterdir"
	"imgbuild/pkg/internal/image/personalize"
	"imgbuild/pkg/internal/netboot/installs"
	"imgbuild/pkg/nodeconfig"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// needsApproval serves one worker whose row has the Butane file row.bu.
func needsApproval(t *testing.T, options Options, rowConfig string) bool {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "shop")
	settings, err := clusterdir.NewSettings(dir, nodeconfig.Cluster{Endpoint: "192.168.1.10"})
	must(t, err)
	shop, err := clusterdir.Init(dir, settings)
	must(t, err)
	must(t, errors.Join(
		os.WriteFile(filepath.Join(dir, "inventory.csv"), []byte("name,mac,butane\nbox,52:54:00:00:00:02,row.bu\n"), 0o644),
		os.WriteFile(filepath.Join(dir, "row.bu"), []byte(butaneHeader+rowConfig), 0o644)))
	s := &server{options: options, cluster: shop, log: io.Discard}
	s.site, err = personalize.Load(options.Site)
	must(t, err)
	s.fleet, err = installs.Open(filepath.Join(t.TempDir(), "state"), installs.Limits{}, func(string) {})
	must(t, err)
	defer s.fleet.Close()
	must(t, (&inventoryWatch{server: s}).start())
	return s.fleet.Entries()[0].NeedsApproval
}

const (
	butaneHeader = "variant: fcos\nversion: 1.6.0\n"
	privateFile  = "storage: {files: [{path: /etc/till.conf, mode: 0600, contents: {inline: '4711'}}]}"
)

func TestAMACAloneGetsNoSecret(t *testing.T) {
	for config, want := range map[string]bool{
		"": false,
		"storage: {files: [{path: /etc/motd, contents: {inline: hello}}]}":                                        false,
		"storage: {files: [{path: /etc/sudoers.d/ops, mode: 0440, contents: {inline: 'ops ALL=NOPASSWD: ALL'}}]}": false,
		"passwd: {users: [{name: ops}]}": false,
		`systemd: {units: [{name: a.service, contents: "[Service]\nExecStart=/bin/true"}]}`: false,
		privateFile: true,
		`storage: {files: [{path: /etc/till.toml, contents: {inline: 'password = "hunter2"'}}]}`:                        true,
		"storage: {files: [{path: /etc/till.conf, contents: {source: 'https://me:pw@example.com/till'}}]}":              true,
		`systemd: {units: [{name: a.service, contents: "[Service]\nEnvironment=API_TOKEN=4711\nExecStart=/bin/true"}]}`: true,
		"passwd: {users: [{name: ops, password_hash: $6$salt$hash}]}":                                                   true,
	} {
		if got := needsApproval(t, Options{}, config); got != want {
			t.Errorf("%q needs approval: %t", config, got)
		}
	}
}

func TestASecretForAllMachinesNeedsApprovalUnlessTheLANIsTrusted(t *testing.T) {
	path := filepath.Join(t.TempDir(), "all.bu")
	must(t, os.WriteFile(path, []byte(butaneHeader+privateFile), 0o644))
	options := Options{Site: personalize.Options{Configs: []string{path}}}
	if !needsApproval(t, options, "") {
		t.Error("whoever shows the MAC gets the file")
	}
	options.TrustLAN = true
	if needsApproval(t, options, "") {
		t.Error("--trust-lan changes nothing")
	}
}
