// Command packaging makes the .deb and the .rpm of 'make dist', from a tree that 'make install' has filled.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/goreleaser/nfpm/v2"
	"github.com/goreleaser/nfpm/v2/deb"
	"github.com/goreleaser/nfpm/v2/files"
	"github.com/goreleaser/nfpm/v2/rpm"

	"imgbuild/internal/sys/atomicfile"
)

const summary = "Builds immutable OS images for Kubernetes nodes"

// release is what the packages are made of.
type release struct {
	// tree is what goes below /usr.
	tree, arch, version, maintainer string
	// scripts is the folder of the .deb's maintainer scripts.
	scripts string
	date    time.Time
}

func main() {
	var r release
	flag.StringVar(&r.tree, "tree", "", "the folder that becomes /usr")
	flag.StringVar(&r.arch, "arch", "amd64", "the host's architecture, by Go's name")
	flag.StringVar(&r.version, "version", "", "a tag, or what 'git describe' prints")
	flag.StringVar(&r.maintainer, "maintainer", "", "NAME <ADDRESS>")
	flag.StringVar(&r.scripts, "scripts", "packaging", "the folder with postinst and prerm")
	seconds := flag.Int64("date", 0, "the time of every file, in seconds since 1970")
	out := flag.String("o", ".", "the folder to write to")
	flag.Parse()
	r.date = time.Unix(*seconds, 0).UTC()
	if err := errors.Join(r.writeDeb(*out), r.writeRPM(*out)); err != nil {
		fmt.Fprintln(os.Stderr, "packaging:", err)
		os.Exit(1)
	}
}

func (r release) writeDeb(dir string) error {
	info, err := r.describe()
	if err != nil {
		return err
	}
	info.Depends = []string{"ca-certificates", "debian-archive-keyring", "mmdebstrap", "uidmap"}
	info.Section, info.Priority, info.Deb.Compression = "admin", "optional", "zstd"
	info.Scripts = nfpm.Scripts{PostInstall: filepath.Join(r.scripts, "postinst"), PreRemove: filepath.Join(r.scripts, "prerm")}
	for _, file := range info.Contents {
		// Debian's zsh keeps site-functions for /usr/local.
		file.Destination = strings.Replace(file.Destination, "/zsh/site-functions/", "/zsh/vendor-completions/", 1)
	}
	return write(deb.Default, info, dir)
}

func (r release) writeRPM(dir string) error {
	info, err := r.describe()
	if err != nil {
		return err
	}
	// Not every RPM distribution has Debian's tools, and most commands work without them.
	info.Depends, info.Recommends = []string{"shadow-utils"}, []string{"apt", "debian-keyring", "dpkg"}
	info.RPM = nfpm.RPM{Summary: summary, Compression: "zstd", BuildHost: "imgbuild"}
	return write(rpm.DefaultRPM, info, dir)
}

func (r release) describe() (*nfpm.Info, error) {
	info := &nfpm.Info{Name: "imgbuild", Version: packageVersion(r.version, r.date), VersionSchema: "none", Release: "1", Arch: r.arch,
		Platform: "linux", Maintainer: r.maintainer, Description: summary, MTime: r.date, DisableGlobbing: true}
	return info, fs.WalkDir(os.DirFS(r.tree), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		stat, err := entry.Info()
		if err != nil {
			return err
		}
		file := &files.Content{Source: filepath.Join(r.tree, name), Destination: "/usr/" + name,
			FileInfo: &files.ContentFileInfo{Owner: "root", Group: "root", Mode: stat.Mode().Perm(), MTime: r.date}}
		if entry.IsDir() {
			// Other packages own the folders that are shared.
			if !strings.Contains(name, "imgbuild") {
				return nil
			}
			file.Source, file.Type = "", files.TypeDir
		}
		info.Contents = append(info.Contents, file)
		return nil
	})
}

func write(packager nfpm.Packager, info *nfpm.Info, dir string) error {
	info = nfpm.WithDefaults(info)
	path := filepath.Join(dir, packager.ConventionalFileName(info))
	return atomicfile.Fill(path, 0o644, func(out *os.File) error { return packager.Package(info, out) })
}
