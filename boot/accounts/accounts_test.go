package accounts

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const imageDay = "20000"

// testNode is a root whose /etc moves from release to release as under ostree.
type testNode struct {
	*testing.T
	root string
}

// image makes account files. A user is "NAME:ID" or "NAME:ID:sudo", and has a group of its own with the same ID.
func image(users ...string) files {
	f := files{
		users:   parseTable("root:x:0:0::/root:/bin/bash\ndaemon:x:1:0::/:/bin/false\n"),
		groups:  parseTable("root:x:0:\nsudo:x:27:\n"),
		shadow:  parseTable("root:*:" + imageDay + "::::::\ndaemon:*:" + imageDay + "::::::\n"),
		gshadow: parseTable("root:*::\nsudo:*::\n"),
	}
	for _, user := range users {
		f.add(user, "!", imageDay)
	}
	return f
}

func (f *files) add(user, password, day string) {
	fields := strings.Split(user, ":")
	name, id := fields[0], fields[1]
	f.users = append(f.users, entry{name, "x", id, id, "", "/home/" + name, "/bin/bash"})
	f.groups = append(f.groups, entry{name, "x", id, ""})
	f.shadow = append(f.shadow, entry{name, password, day, "", "", "", "", "", ""})
	f.gshadow = append(f.gshadow, entry{name, "!", "", ""})
	if len(fields) > 2 {
		for _, sudo := range []entry{f.groups.find("sudo"), f.gshadow.find("sudo")} {
			sudo[membersField] = strings.Join(append(sudo.members(), name), ",")
		}
	}
}

func install(t *testing.T, release files) testNode {
	n := testNode{t, t.TempDir()}
	n.write("/etc", release)
	n.write(releaseEtc, release)
	return n
}

func (n testNode) must(errs ...error) {
	n.Helper()
	if err := errors.Join(errs...); err != nil {
		n.Fatal(err)
	}
}

func (n testNode) write(dir string, f files) {
	n.must(os.MkdirAll(n.root+dir, 0o755))
	for index, t := range f.tables() {
		n.must(os.WriteFile(filepath.Join(n.root, dir, fileNames[index]), []byte(t.String()), 0o640))
	}
}

func (n testNode) read(dir string) files {
	f, err := readFiles(n.root + dir)
	n.must(err)
	return f
}

func (n testNode) edit(change func(*files)) {
	f := n.read("/etc")
	change(&f)
	n.write("/etc", f)
}

func (n testNode) ignitionAdds(user string) { n.edit(func(f *files) { f.add(user, "*", "20100") }) }

// deploy keeps the old deployment, and replaces each file in /etc that nobody changed.
func (n testNode) deploy(next files) {
	const previous = "/sysroot/ostree/deploy/imgbuild/deploy/previous.0"
	etc, old := n.read("/etc"), n.read(releaseEtc)
	n.write(previous+"/etc", etc)
	n.write(previous+releaseEtc, old)
	for index, t := range etc.tables() {
		if t.String() == old.tables()[index].String() {
			*t = *next.tables()[index]
		}
	}
	n.write("/etc", etc)
	n.write(releaseEtc, next)
}

func (n testNode) boot() {
	n.Helper()
	n.must(Reconcile(n.root, io.Discard))
}

// want takes the users as image does. It holds after another boot too.
func (n testNode) want(users ...string) {
	n.Helper()
	for range 2 {
		n.boot()
		f := n.read("/etc")
		var got []string
		for _, user := range f.users[2:] {
			name := user.name()
			text := name + ":" + user[idField]
			if slices.Contains(f.groups.find("sudo").members(), name) {
				text += ":sudo"
			}
			got = append(got, text)
			if group := f.groups.find(name); group == nil || group[idField] != user[primaryGroupField] {
				n.Errorf("%v has not its own group %v", user, group)
			}
		}
		slices.Sort(got)
		if !slices.Equal(got, users) {
			n.Fatalf("the node has %v, want %v", got, users)
		}
		if len(f.shadow) != len(f.users) || len(f.groups) != len(f.users) || len(f.gshadow) != len(f.groups) {
			n.Fatalf("the files do not agree:\n%s\n%s\n%s\n%s", f.users, f.shadow, f.groups, f.gshadow)
		}
		for _, name := range slices.Concat(f.groups.find("sudo").members(), f.gshadow.find("sudo").members()) {
			if !slices.ContainsFunc(users, func(user string) bool { return strings.HasPrefix(user, name+":") && strings.HasSuffix(user, ":sudo") }) {
				n.Fatalf("%s is still in sudo", name)
			}
		}
	}
}

func TestAccountsFollowTheReleaseAndKeepTheirIDs(t *testing.T) {
	first := func() files { return image("statd:101", "ann:1000:sudo", "bob:1001:sudo") }
	second := func() files { return image("chrony:101", "statd:102", "bob:1000", "eve:1001:sudo") }
	for _, keptState := range []bool{true, false} {
		t.Run(fmt.Sprint("with a user from Ignition, state kept: ", keptState), func(t *testing.T) {
			n := install(t, first())
			n.ignitionAdds("core:1002:sudo")
			if keptState {
				n.boot()
			}
			n.deploy(second())
			n.want("bob:1001", "chrony:103", "core:1002:sudo", "eve:1003:sudo", "statd:101")
			n.deploy(first())
			n.want("ann:1000:sudo", "bob:1001:sudo", "core:1002:sudo", "statd:101")
		})
		t.Run(fmt.Sprint("with files that nobody changed, state kept: ", keptState), func(t *testing.T) {
			n := install(t, first())
			if keptState {
				n.boot()
			}
			n.deploy(second())
			n.want("bob:1001", "chrony:103", "eve:1002:sudo", "statd:101")
		})
	}
}

func TestNodeThatMissedEarlierReleasesCatchesUp(t *testing.T) {
	n := install(t, image("ann:1000:sudo", "bob:1001"))
	n.ignitionAdds("core:1002:sudo")
	n.edit(func(f *files) { f.add("manual:1003", "!", imageDay) })
	n.deploy(image("bob:1000", "eve:1001:sudo"))
	n.deploy(image("bob:1000", "eve:1001:sudo"))
	n.want("bob:1001", "core:1002:sudo", "eve:1004:sudo", "manual:1003")
}

func TestChangesOnTheNodeStay(t *testing.T) {
	n := install(t, image("ann:1000", "bob:1001"))
	n.ignitionAdds("core:1002:sudo")
	n.edit(func(f *files) {
		for _, t := range f.tables() {
			*t = t.without(func(e entry) bool { return e.name() == "bob" })
		}
		f.users.find("ann")[6] = "/bin/sh"
		f.shadow.find("ann")[passwordField] = "$y$hash"
	})
	n.boot()
	next := image("ann:1000", "bob:1001", "core:1005")
	next.users.find("ann")[4] = "Ann"
	n.deploy(next)
	n.want("ann:1000", "core:1002:sudo")
	if f := n.read("/etc"); !strings.Contains(f.users.String(), "Ann:/home/ann:/bin/sh\n") || !strings.Contains(f.shadow.String(), "$y$hash") {
		t.Errorf("got\n%s%s", f.users, f.shadow)
	}
	// The release did not make this user, so going back does not lock it out.
	n.deploy(image("ann:1000", "bob:1001"))
	n.want("ann:1000", "core:1002:sudo")
}

func TestUnchangedFilesStayTheReleases(t *testing.T) {
	n := install(t, image("ann:1000:sudo"))
	n.boot()
	n.deploy(image("ann:1000", "bob:1001:sudo"))
	n.boot()
	if etc, release := n.read("/etc"), n.read(releaseEtc); fmt.Sprint(etc) != fmt.Sprint(release) {
		t.Errorf("ostree would no longer update\n%v", etc)
	}
}

func TestPowerCutLeavesAllOrNothing(t *testing.T) {
	n := install(t, image("ann:1000"))
	n.must(os.WriteFile(n.root+"/etc/passwd"+pendingSuffix, []byte("half\n"), 0o644))
	n.want("ann:1000")

	n.ignitionAdds("core:1001")
	n.deploy(image("bob:1000"))
	groups := n.read("/etc").groups
	n.boot()
	// The power failed when passwd was replaced, and group was not.
	for _, path := range []string{"/etc/group", statePath} {
		n.must(os.Rename(n.root+path, n.root+path+pendingSuffix))
	}
	n.must(os.WriteFile(n.root+"/etc/group", []byte(groups.String()), 0o644))
	n.want("bob:1002", "core:1001")
}
