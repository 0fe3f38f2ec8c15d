package netconf

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"imgbuild/internal/sys/fileio"
)

const (
	runDir = "/run/systemd/network"
	// firstMetric leaves room below the 1024 of a card that is plugged in later.
	firstMetric      = 1000
	managementMetric = 4096
	managementSuffix = "bmc"
)

// searchDirs are where systemd-networkd reads files. The first with a name wins.
var searchDirs = []string{Dir, runDir, "/usr/lib/systemd/network"}

// RankCards gives each card's DHCP routes their own metric, by the order of the cards' names, and keeps a BMC from
// counting as a network. It writes only to /run, for the system that is now below root and later at the top.
//
// systemd-networkd has one metric for each file. So every card gets a link to the file that would take it, with
// drop-ins that narrow it to that card.
func RankCards(root string) error {
	var names []string
	for _, link := range slices.DeleteFunc(WiredLinks(), MayBeManagement) {
		names = append(names, link.Attrs().Name)
	}
	return rankCards(root, "/", names)
}

func rankCards(root, runRoot string, cards []string) error {
	base := dhcpFile
	if text := fileio.Text(root, addressFile); strings.Contains(text, matchWired) && !strings.Contains(text, "\nAddress=") {
		base = addressFile
	}
	name := filepath.Base(base)
	found := slices.IndexFunc(searchDirs, func(dir string) bool { return fileio.Exists(root, dir, name) })
	if found < 0 || len(cards) == 0 {
		return nil
	}
	original := variants{root: root, runRoot: runRoot, path: filepath.Join(searchDirs[found], name)}
	const metrics = "[DHCPv4]\nRouteMetric=%[1]d\n[IPv6AcceptRA]\nRouteMetric=%[1]d\n"
	errs := []error{original.add(managementSuffix, "[Match]\nDriver="+strings.Join(managementDrivers, " ")+"\n[Link]\nRequiredForOnline=no\n"+
		fmt.Sprintf(metrics, managementMetric))}
	for rank, card := range cards {
		if len(cards) > 1 {
			errs = append(errs, original.add(fmt.Sprint("card", rank), "[Match]\nProperty=INTERFACE="+card+"\n"+fmt.Sprintf(metrics, firstMetric+rank)))
		}
	}
	return errors.Join(errs...)
}

// variants makes network files that sort just before the one at path, and follow it.
type variants struct{ root, runRoot, path string }

func (v variants) add(suffix, settings string) error {
	name := filepath.Base(v.path)
	file := filepath.Join(v.runRoot, runDir, strings.TrimSuffix(name, ".network")+"-"+suffix+".network")
	if err := errors.Join(os.RemoveAll(file), os.RemoveAll(file+".d"), os.MkdirAll(file+".d", 0o755)); err != nil {
		return err
	}
	// The agent may write the name servers later.
	servers := filepath.Join(Dir, name+nameServersDropIn)
	dropIns := map[string]string{filepath.Base(servers): servers}
	for _, dir := range slices.Backward(searchDirs) {
		entries, _ := os.ReadDir(filepath.Join(v.root, dir, name+".d"))
		for _, entry := range entries {
			dropIns[entry.Name()] = filepath.Join(dir, name+".d", entry.Name())
		}
	}
	errs := []error{os.Symlink(v.path, file), os.WriteFile(file+".d/00-imgbuild-rank.conf", []byte(settings), 0o644)}
	for dropIn, target := range dropIns {
		errs = append(errs, os.Symlink(target, filepath.Join(file+".d", dropIn)))
	}
	return errors.Join(errs...)
}

// ForgetRanks is for when the machine's own file has changed, and may no longer be for every card.
func ForgetRanks(root string) error {
	files, _ := fs.Glob(os.DirFS(root), path.Join(runDir[1:], strings.TrimSuffix(path.Base(addressFile), ".network")+"-*"))
	var errs []error
	for _, file := range files {
		errs = append(errs, os.RemoveAll(filepath.Join(root, file)))
	}
	return errors.Join(errs...)
}
