package ignition

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"imgbuild/internal/text/problem"
)

func problemsOf(err error) (list problem.List, places []string) {
	list.Add(err)
	for _, p := range list {
		places = append(places, fmt.Sprint(p.Line, " ", p.Field))
	}
	return list, places
}

func TestEachMistakeIsOneProblemOnItsLine(t *testing.T) {
	const (
		file       = header + "storage:\n  files:\n    - path: /etc/a\n      "
		disk       = header + "storage:\n  disks:\n    - device: " + bootDisk + "\n      "
		filesystem = header + "storage:\n  filesystems:\n    - "
		user       = header + "passwd:\n  users:\n    - name: a\n      "
		spec       = "{\"ignition\": {\"version\": \"3.5.0\"},\n"
	)
	// The mistake is on the last line of each text. SECRET must not be repeated.
	for text, want := range map[string]string{
		"variant: fcos\nversion: 1.5":                                          "give all three numbers",
		"version: 4.18.0\nvariant: openshift":                                  "OpenShift MachineConfig",
		"variant: fcos\nversion: 1.7.0\nnovel: 1":                              "novel: this key is not in version 1.6.0",
		"variant: fcos\nversion: 1.0.0\nkernel_arguments: {should_exist: [a]}": "kernel_arguments: fcos 1.0.0 does not have this key",
		header + "storge: {}":                                                  "did you mean storage?",
		header + "storage: {}\nstorage: {}":                                    "also on line 3",
		header + "--- {a: b}":                                                  "a second YAML document",
		header + "storage:\n\tfiles: []":                                       "no tabs",
		header + "boot_device: {luks: {tpm2: true}}":                           "only CoreOS honours boot_device",
		header + "openshift: {fips: true}":                                     "MachineConfig",
		header + "storage: {luks: [{name: a, device: /dev/vdb, clevis: {custom: {pin: sss, config: b}}}]}": "has no Clevis",
		header + "storage: {raid: [{name: a}]}":                              "cannot set up RAID",
		header + "ignition: {config: {replace: {source: 'https://a.test'}}}": "would discard",
		header + "ignition: {config: {merge: [{inline: '{\"ignition\": {\"version\": \"3.0.0\"}, \"storage\": {\"files\": [{\"path\": \"/usr/a\"}]}}'}]}}": "ignition.config.merge[0].storage.files[0].path: /usr/a is in /usr",
		header + "kernel_arguments: {should_exist: [ignition.firstboot]}":                                                                                  "kernel_arguments.should_exist[0]",
		header + "storage: {links: [{path: /bin/a, target: b}]}":                                                                                           "read-only",
		header + "storage: {files: [{path: /etc/imgbuild/node.json}]}":                                                                                     "written by imgbuild",
		header + "storage: {files: [{path: etc/a}]}":                                                                                                       "path not absolute",
		header + "systemd: {units: [{name: kubelet.service, enabled: true}]}":                                                                              "imgbuild-firstboot starts it",
		file + "mode: 644":                                                "write 0644",
		file + "mode: 04755":                                              "setuid",
		file + "mode: '0644'":                                             "must be a whole number",
		file + "contents: SECRET":                                         "under inline",
		file + "contents: {local: absent}":                                "cannot find",
		file + "<<: {moed: 0644}":                                         "storage.files[0].moed: unknown key: did you mean mode?",
		user + "password_hash: SECRET":                                    "passwd.users[0].password_hash: this is not a password hash",
		user + "ssh_authorized_keys: [SECRET]":                            "not an SSH public key",
		disk + "wipe_table: true":                                         "would destroy the OS",
		disk + "partitions: [{number: 4, label: root, resize: true}]":     "root is partition 5",
		disk + "partitions: [{number: 5, label: var}]":                    "the image's own",
		disk + "partitions: [{number: 5, wipe_partition_entry: true}]":    "cannot be remade",
		filesystem + "{device: /dev/vdb, format: btrfs}":                  "cannot make btrfs",
		filesystem + "{device: /dev/vdb, format: xfs, label: root}":       "cannot move root",
		filesystem + "{device: /dev/disk/by-label/boot, format: ext4}":    "holds the OS",
		filesystem + "{device: " + bootDisk + "-part5, format: ext4}":     "holds the OS",
		`{"ignition": {"version": "2.3.0"}, "networkd": {}}`:              "Container Linux",
		`{"ignition": {"version": "3.6.0", "novel": 1}}`:                  "ignition.novel: this key is not in version 3.5.0",
		`{"ignition": {"version": "3.0.0"}, "kernelArguments": {}}`:       "3.0.0 does not have this key",
		spec + `"passwd": {},}`:                                           "not valid JSON",
		spec + `"Storage": {}}`:                                           "did you mean storage?",
		spec + `"storage": {"files": [{"path": 7}]}}`:                     "must be text",
		spec + `"storage": {"files": [{"path": "/etc/a", "mode": 644}]}}`: "0644 is 420",
	} {
		_, err := Read(Debian, folder(t, "c", text))
		list, _ := problemsOf(err)
		line := strings.Count(text, "\n") + 1
		if len(list) != 1 || list[0].Line != line || list[0].Remedy == "" || !strings.Contains(list.Error(), want) || strings.Contains(list.Error(), "SECRET") {
			t.Errorf("%q:\n got %v\nwant line %d: %s", text, list, line, want)
		}
	}
}

func TestAllProblemsShowAtOnce(t *testing.T) {
	_, err := Read(Debian, folder(t, "c", header+`grub: {users: [{name: a}]}
storage:
  files:
    - path: relative
      moed: 0644
    - path: /usr/bin/a
      overwrite: perhaps
  disks:
    - device: /dev/disk/by-id/coreos-boot-disk
      wipe_table: true
`))
	want := []string{"3 grub", "6 storage.files[0].path", "7 storage.files[0].moed", "8 storage.files[1].path",
		"9 storage.files[1].overwrite", "12 storage.disks[0].wipe_table"}
	if _, got := problemsOf(err); !slices.Equal(got, want) {
		t.Error(err)
	}
}

func TestAFileFromATreeIsReportedAtTrees(t *testing.T) {
	_, err := Read(Debian, folder(t, "c", header+"storage:\n  trees: [{local: tree}]", "tree/usr/bin/a", ""))
	if _, got := problemsOf(err); !slices.Equal(got, []string{"4 storage.trees"}) {
		t.Error(err)
	}
}

func TestAliasesAreLimited(t *testing.T) {
	bomb := header + "a0: &a0 [x, x]\n"
	for i := 1; i < 28; i++ {
		bomb += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d, *a%[2]d]\n", i, i-1)
	}
	wide := header + "a: &a " + strings.Repeat("x", 1<<20) + "\nb: [" + strings.Repeat("*a, ", 20) + "]"
	for _, text := range []string{bomb, wide, header + "a: &a [*a]"} {
		if _, err := (Reader{}).Parse("c", []byte(text)); err == nil || !strings.Contains(err.Error(), "past the limit") {
			t.Errorf("%.60q: %v", text, err)
		}
	}
}

func TestALiveISORefusesKernelArgumentsAndTheBootDisk(t *testing.T) {
	config := read(t, "c", header+`kernel_arguments: {should_exist: [quiet]}
storage:
  disks:
    - device: /dev/vdb
    - device: /dev/disk/by-id/coreos-boot-disk
  filesystems:
    - {device: /dev/disk/by-id/coreos-boot-disk-part6, format: xfs}
`)
	want := []string{"3 kernel_arguments", "7 storage.disks[1].device", "9 storage.filesystems[0].device"}
	if _, got := problemsOf(config.CheckLive()); !slices.Equal(got, want) {
		t.Error(config.CheckLive())
	}
}

func TestADamagedFileGetsARemedy(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	path := folder(t, append([]string{"c.bu", everyday}, includes...)...)
	const alphabet = "[]{}:-,\"'\n#0&*!~? "
	for range 300 {
		text := []byte(everyday)
		for range 2 {
			text[random.IntN(len(text))] = alphabet[random.IntN(len(alphabet))]
		}
		var list problem.List
		if _, err := (Reader{}).Parse(path, text); err != nil && !errors.As(err, &list) {
			t.Fatalf("%v, for:\n%s", err, text)
		}
		for _, p := range list {
			if p.File != path || p.Remedy == "" {
				t.Fatalf("%v, for:\n%s", p, text)
			}
		}
	}
}
