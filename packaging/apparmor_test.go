package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"imgbuild/internal/testutil/testneed"
)

// The package's scripts run on a folder that looks like Ubuntu, with a stand-in for apparmor_parser.
func TestDebLoadsAndRemovesItsAppArmorProfile(t *testing.T) {
	testneed.Programs(t, "dpkg-deb")
	root, out := t.TempDir(), t.TempDir()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	put := func(path, text string) {
		must(os.MkdirAll(filepath.Dir(path), 0o755))
		must(os.WriteFile(path, []byte(text), 0o755))
	}
	run := func(program string, args ...string) {
		t.Helper()
		command := exec.Command(program, args...)
		command.Env = append(os.Environ(), "DPKG_ROOT="+root, "PATH="+out+":"+os.Getenv("PATH"))
		if said, err := command.CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", program, err, said)
		}
	}
	script, err := os.ReadFile("load-apparmor-profile")
	must(err)
	put(root+"/usr/share/imgbuild/load-apparmor-profile", string(script))
	put(out+"/apparmor_parser", "#!/bin/sh\necho \"$1\" >>\"$0.calls\"\n")
	must(os.MkdirAll(root+"/etc/apparmor.d", 0o755))
	must(release{tree: root + "/usr", version: "v1.0.0", maintainer: "a <a@example.com>", date: time.Unix(1, 0)}.writeDeb(out))
	run("dpkg-deb", "--control", out+"/imgbuild_1.0.0-1_amd64.deb", out+"/control")

	profile := root + "/etc/apparmor.d/usr.bin.imgbuild"
	run(out+"/control/postinst", "configure")
	if _, err := os.Stat(profile); err == nil {
		t.Error("a machine that allows user namespaces has got a profile")
	}
	put(root+"/proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1\n")
	run(out+"/control/postinst", "configure")
	if text, err := os.ReadFile(profile); !strings.Contains(string(text), "\"/usr/bin/imgbuild\" flags=(unconfined) {\n  userns,") {
		t.Errorf("the profile is %q (%v)", text, err)
	}
	run(out+"/control/prerm", "upgrade")
	run(out+"/control/prerm", "remove")
	if calls, _ := os.ReadFile(out + "/apparmor_parser.calls"); string(calls) != "--replace\n--remove\n" {
		t.Errorf("apparmor_parser was called with %q", calls)
	}
	if _, err := os.Stat(profile); err == nil {
		t.Error("the profile is left")
	}
}
