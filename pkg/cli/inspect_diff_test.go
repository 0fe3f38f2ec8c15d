package cli

import (
	"encoding/json"
	"strings"
	"testing"

	"imgbuild/pkg/internal/image"
	"imgbuild/pkg/nodeconfig"
)

func TestDiffNamesWhatChangedInTheSystem(t *testing.T) {
	s := newImageShell(t)
	older, newer := workerInfo, workerInfo
	older.Programs = []image.Program{{Name: "kubelet", Version: "1.34.3", SHA256: strings.Repeat("a", 64)}}
	newer.Programs = []image.Program{{Name: "kubelet", Version: "1.34.4", SHA256: strings.Repeat("b", 64)}}
	newer.Packages = []image.Package{{Name: "jq\x1b[2J", Version: "1.7"}, {Name: "systemd", Version: "257.9"}}
	newer.Image.Containers = []nodeconfig.Container{{Name: "example.com/app:1", Digest: "sha256:0f"}}
	newer.Commit, newer.Image.Kubernetes, newer.Units = "decaf", "1.34.4", nil
	s.makeISOOf(older, "a.iso", "")
	s.makeISOOf(newer, "b.iso", "")

	const want = "image ~ commit c0ffee -> decaf ~ kubernetes 1.34.3 -> 1.34.4 packages + jq [2J 1.7 ~ systemd 257.8 -> 257.9 " +
		"programs ~ kubelet 1.34.3 sha256:aaaaaaaaaaaa -> 1.34.4 sha256:bbbbbbbbbbbb " +
		"containers + example.com/app:1 sha256:0f - localhost/imgbuild/pause:3.10.1 units - ssh.service"
	if got := s.run("inspect a.iso --diff b.iso", exitDone); strings.Join(strings.Fields(got), " ") != want {
		t.Errorf("got\n%s", got)
	}
	s.run("inspect a.iso --diff a.iso", exitDone, "the same")
	s.run("inspect a.iso --diff a.iso --json", exitDone, `"same": true`, `"changes": []`)
	s.run("inspect a.iso --diff absent.iso", exitFailed, "absent.iso")
	s.run("inspect a.iso --diff=", exitUsage, "--diff")
	s.run("inspect a.iso --diff b.iso --ignition", exitUsage, "--ignition")
}

func TestDiffTellsThatASecretChangedAndNotWhatItIs(t *testing.T) {
	s := newImageShell(t)
	s.makeISO("blank.iso", "")
	for name, secret := range map[string]string{"a": "hunter2", "b": "hunter3"} {
		s.write(name+".bu", butaneHeader+strings.ReplaceAll(`passwd: {users: [{name: root, password_hash: $6$SECRET}]}
systemd: {units: [{name: a.service, contents: "[Service]\nExecStart=/bin/echo SECRET"}]}
storage: {files: [{path: /etc/same, contents: {inline: hunter1}}, {path: /etc/s, mode: 0600, contents: {inline: SECRET}},
  {path: /etc/r, contents: {source: "https://u:SECRET@example.com/r?t=SECRET", http_headers: [{name: Token, value: SECRET}]}}]}
`, "SECRET", secret))
		s.run("personalize blank.iso -o "+name+".iso --butane "+name+".bu --label rack="+name+" --join-url https://u:"+secret+"@example.com/"+secret, exitDone)
	}
	for _, line := range []string{"a.iso --diff b.iso", "a.iso --diff b.iso --json", "blank.iso --diff b.iso", "a.iso --diff blank.iso --json"} {
		if said := s.run("inspect "+line, exitDone, "/etc/s", "labels.rack"); strings.Contains(said, "hunter") {
			t.Errorf("%s shows a secret:\n%s", line, said)
		}
	}
	s.run("inspect blank.iso --diff b.iso", exitDone, "none -> embedded", "0600")
	var report difference
	s.check(json.Unmarshal([]byte(s.run("inspect a.iso --diff b.iso --json", exitDone)), &report))
	var got []string
	for _, change := range report.Changes {
		got = append(got, change.Name)
		if change.Hidden == (change.Name == "labels.rack") {
			t.Errorf("%+v", change)
		}
	}
	const want = "join.url labels.rack passwd.users[root].passwordHash storage.files[/etc/r].contents.httpHeaders[Token].value " +
		"storage.files[/etc/r].contents.source storage.files[/etc/s].contents.source systemd.units[a.service].contents"
	if strings.Join(got, " ") != want {
		t.Errorf("changed: %v", got)
	}
}

func TestInspectMasksAURLAmongTheKernelArguments(t *testing.T) {
	s := newImageShell(t)
	info := workerInfo
	info.Image.KernelArgs = []string{"imgbuild.join-url=https://example.com/hunter2"}
	s.makeISOOf(info, "a.iso", "")
	s.makeISO("b.iso", "")
	for _, line := range []string{"a.iso --json", "b.iso --diff a.iso"} {
		if said := s.run("inspect "+line, exitDone, "example.com"); strings.Contains(said, "hunter2") {
			t.Errorf("%s shows a secret:\n%s", line, said)
		}
	}
}
