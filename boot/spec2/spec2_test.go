package spec2

import (
	"strings"
	"testing"

	ignition "github.com/coreos/ignition/v2/config"
)

// userData has each part that Cluster API's kubeadm provider can write.
const userData = `{"ignition":{"config":{},"security":{"tls":{}},"timeouts":{},"version":"2.3.0"},
"networkd":{"units":[{"name":"10-a.network","contents":"[Match]"}]},
"passwd":{"users":[{"name":"capi","groups":["sudo"],"sshAuthorizedKeys":["ssh-ed25519 AAAA"]}]},
"storage":{
 "disks":[{"device":"/dev/vdb","wipeTable":true,"partitions":[{}]}],
 "filesystems":[{"name":"data","mount":{"device":"/dev/vdb1","format":"ext4","label":"data","wipeFilesystem":true}}],
 "files":[
  {"filesystem":"root","path":"/etc/hostname","contents":{"source":"data:,first","verification":{}},"mode":420},
  {"filesystem":"root","path":"/etc/hosts","append":true,"contents":{"source":"data:,more","verification":{}}},
  {"filesystem":"root","path":"/etc/empty","user":{"name":"root"},"contents":{"verification":{}}},
  {"filesystem":"root","path":"/etc/hostname","contents":{"source":"data:,second","verification":{}},"mode":384}],
 "links":[{"filesystem":"root","path":"/etc/link","target":"/etc/hosts"}]},
"systemd":{"units":[
 {"name":"kubeadm.service","enabled":true,"contents":"[Install]\nWantedBy=multi-user.target\n"},
 {"name":"kubeadm.service","dropins":[{"name":"10-mine.conf","contents":"[Unit]\n"}]}]}}`

func TestIgnitionReadsTheTranslation(t *testing.T) {
	text, err := Translate([]byte(userData))
	if err != nil {
		t.Fatal(err)
	}
	config, report, err := ignition.Parse(text)
	if err != nil || len(report.Entries) > 0 {
		t.Fatalf("%v\n%s", err, report)
	}
	files, units := config.Storage.Files, config.Systemd.Units
	for what, holds := range map[string]bool{
		"the later file wins, and replaces": *files[0].Contents.Source == "data:,second" && *files[0].Mode == 0o600 && *files[0].Overwrite,
		"appending keeps what is there":     files[1].Overwrite == nil && files[1].Contents.Source == nil && *files[1].Append[0].Source == "data:,more",
		"a file may be empty":               *files[2].Contents.Source == "data:," && *files[2].User.Name == "root",
		"a network unit is a file":          files[3].Path == "/etc/systemd/network/10-a.network",
		"a unit that comes twice is one":    len(units) == 1 && *units[0].Enabled && units[0].Contents != nil && len(units[0].Dropins) == 1,
		"the disk is set up":                config.Storage.Disks[0].Partitions[0].Number == 1 && *config.Storage.Filesystems[0].Label == "data",
		"the user and the link are there":   len(config.Passwd.Users[0].SSHAuthorizedKeys) == 1 && *config.Storage.Links[0].Target == "/etc/hosts",
	} {
		if !holds {
			t.Errorf("it does not hold that %s:\n%s", what, text)
		}
	}
}

func TestWhatCannotBeTranslatedIsNamed(t *testing.T) {
	for want, change := range map[string][2]string{
		`"raid"`: {`"disks"`, `"raid"`},
		`"oem"`:  {`"root","path":"/etc/link"`, `"oem","path":"/etc/link"`},
	} {
		if _, err := Translate([]byte(strings.Replace(userData, change[0], change[1], 1))); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %s", err, want)
		}
	}
}

func TestOtherTextPasses(t *testing.T) {
	for _, text := range []string{`{"ignition":{"version":"3.4.0"},"unknown":1}`, `{broken`} {
		if got, err := Translate([]byte(text)); err != nil || string(got) != text {
			t.Errorf("%s became %s, %v", text, got, err)
		}
	}
}
