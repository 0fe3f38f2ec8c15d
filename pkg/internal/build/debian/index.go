package debian

import (
	"cmp"
	"context"
	"fmt"
	"net/mail"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
	"unicode"

	"imgbuild/internal/sys/command"
	"imgbuild/internal/text/problem"
)

const (
	// mirrorVariable names a Debian mirror to use in place of mmdebstrap's default.
	mirrorVariable = "IMGBUILD_DEBIAN_MIRROR"
	// securityVariable names the mirror of the security archive, or is noSecurity.
	securityVariable = "IMGBUILD_DEBIAN_SECURITY_MIRROR"
	noSecurity       = "none"

	components = "main non-free-firmware"
)

// aptConfig takes the folder of apt's state, and the architecture.
const aptConfig = `Dir "%[1]s"; Dir::State::status "%[1]s/var/lib/dpkg/status";
APT::Architecture "%[2]s"; APT::Architectures { "%[2]s"; }; APT::Install-Recommends "false"; APT::Sandbox::User "root";
Dir::Etc::trusted "%[1]s/absent.gpg"; Dir::Etc::trustedparts "%[1]s/keys";
Acquire::ForceHash "SHA256"; Acquire::Languages "none"; Acquire::Retries "3"; pkgCacheGen::ForceEssential ",";
`

// WithoutSecurityUpdates says that the user has asked for that.
func WithoutSecurityUpdates() bool { return os.Getenv(securityVariable) == noSecurity }

// CheckPrograms says what the host lacks to read and unpack Debian's packages.
func CheckPrograms() error {
	for _, program := range []string{"apt-get", "dpkg", "dpkg-deb", "tar"} {
		if _, err := exec.LookPath(program); err != nil {
			return problem.Errorf("%s is not installed", program).WithRemedy("install the packages apt, dpkg and tar")
		}
	}
	if _, err := exec.LookPath("mmdebstrap"); err != nil && os.Getenv(mirrorVariable) == "" {
		return problem.Errorf("mmdebstrap is not installed, and no mirror is named").
			WithRemedy("install it, or set %s to the URL of a Debian mirror", mirrorVariable)
	}
	return nil
}

// open reads the index, unless that has been done.
func (a *Archive) open(ctx context.Context) error {
	if a.dir != "" {
		return nil
	}
	if err := CheckPrograms(); err != nil {
		return err
	}
	scratch, _, err := a.Cache.Scratch()
	if err != nil {
		return err
	}
	opened := &Archive{Arch: a.Arch, dir: filepath.Join(scratch, "apt")}
	if err := opened.configure(ctx); err != nil {
		return err
	}
	if err := a.Progress.Step("Reading Debian's package index for "+a.Arch, func() error { return opened.update(ctx) }); err != nil {
		return fmt.Errorf("cannot read Debian's package index: %s\n%w", indexRemedy(), err)
	}
	if WithoutSecurityUpdates() {
		a.Progress.Notice(securityVariable + " is " + noSecurity + ", so these packages lack Debian's security updates")
	}
	a.dir = opened.dir
	return nil
}

func indexRemedy() string {
	const general = "check the network and debian-archive-keyring"
	switch {
	case os.Getenv(mirrorVariable) == "":
		return general + ", or set " + mirrorVariable
	case WithoutSecurityUpdates():
		return general + ", and that " + mirrorVariable + " has " + suite
	}
	return fmt.Sprintf("%s, and that %s has %s and %[3]s-updates. If its security archive is not at the same URL with '-security' added, "+
		"set %s to that archive's URL, or to '%s' to build without updates", general, mirrorVariable, suite, securityVariable, noSecurity)
}

// configure gives apt its folders, sources and keys.
func (a *Archive) configure(ctx context.Context) error {
	sources, err := mirrorSources()
	if err != nil {
		return err
	}
	keys, err := os.ReadFile(archiveKeyring)
	if err != nil {
		return errNoKey
	}
	files := map[string]string{"apt.conf": fmt.Sprintf(aptConfig, a.dir, a.Arch), "keys/debian.gpg": string(keys), "var/lib/dpkg/status": ""}
	if sources != "" {
		files["etc/apt/sources.list"] = sources
	} else if err := a.writeDefaultSources(ctx); err != nil {
		return err
	}
	for _, dir := range []string{"keys", "etc/apt/apt.conf.d", "etc/apt/preferences.d", "etc/apt/sources.list.d",
		"var/lib/dpkg", "var/lib/apt/lists/partial", "var/cache/apt/archives/partial"} {
		if err := os.MkdirAll(filepath.Join(a.dir, dir), 0o755); err != nil {
			return err
		}
	}
	for name, text := range files {
		if err := os.WriteFile(filepath.Join(a.dir, name), []byte(text), 0o644); err != nil {
			return err
		}
	}
	return nil
}

// writeDefaultSources has mmdebstrap do nothing but write the addresses of Debian's own servers.
func (a *Archive) writeDefaultSources(ctx context.Context) error {
	_, err := command.Output(hostCommand(ctx, "mmdebstrap", "--mode=chrootless", "--variant=extract",
		"--skip=check/chrootless,check/signed-by,update", "--architectures="+a.Arch, "--components="+components, suite, a.dir))
	return err
}

// mirrorSources returns apt's list of the user's mirrors, or "" if the user names none.
func mirrorSources() (string, error) {
	mirror := strings.TrimRight(os.Getenv(mirrorVariable), "/")
	if mirror == "" {
		if os.Getenv(securityVariable) != "" {
			return "", problem.Errorf("%s is set without %s", securityVariable, mirrorVariable).WithRemedy("set both, or neither")
		}
		return "", nil
	}
	if err := checkMirror(mirrorVariable, mirror); err != nil {
		return "", err
	}
	line := func(address, name string) string { return "deb " + address + " " + name + " " + components + "\n" }
	if WithoutSecurityUpdates() {
		return line(mirror, suite), nil
	}
	// Mirrors keep debian-security beside debian.
	security := cmp.Or(os.Getenv(securityVariable), mirror+"-security")
	if parsed, _ := url.Parse(mirror); parsed.Path == "" && os.Getenv(securityVariable) == "" {
		return "", problem.Errorf("%s has no path, so its security archive is unknown", mirrorVariable).
			WithRemedy("set %s to that archive's URL, or to '%s' to build without updates", securityVariable, noSecurity)
	}
	if err := checkMirror(securityVariable, security); err != nil {
		return "", err
	}
	return line(mirror, suite) + line(mirror, suite+"-updates") + line(security, suite+"-security"), nil
}

func checkMirror(variable, address string) error {
	parsed, err := url.Parse(address)
	if err != nil || parsed.Scheme == "" || parsed.User != nil || strings.ContainsFunc(address, unicode.IsSpace) {
		return fmt.Errorf("%s must be a URL without a user or password", variable)
	}
	return nil
}

// update downloads and verifies the index.
func (a *Archive) update(ctx context.Context) error {
	if _, err := a.apt(ctx, a.dir, "apt-get", "update", "--quiet", "--error-on=any"); err != nil {
		return err
	}
	// apt only warns when a mirror gives the signed index of one suite for another.
	served, err := a.releaseField("Codename")
	if err != nil {
		return err
	}
	for file, codename := range served {
		if !strings.Contains(file, "_dists_"+codename+"_") {
			return fmt.Errorf("the mirror's %s is the index of %q", file, codename)
		}
	}
	return nil
}

// releaseField returns one field of each part of the index, by the name of apt's file.
func (a *Archive) releaseField(name string) (map[string]string, error) {
	values := map[string]string{}
	releases, _ := filepath.Glob(filepath.Join(a.dir, "var/lib/apt/lists/*Release"))
	for _, release := range releases {
		data, err := os.ReadFile(release)
		if err != nil {
			return nil, err
		}
		_, rest, _ := strings.Cut("\n"+string(data), "\n"+name+": ")
		values[filepath.Base(release)], _, _ = strings.Cut(rest, "\n")
	}
	return values, nil
}

// date returns when the newest part of the index was published.
func (a *Archive) date() (newest time.Time, err error) {
	dates, err := a.releaseField("Date")
	if err != nil {
		return newest, err
	}
	for _, text := range dates {
		if date, err := mail.ParseDate(text); err == nil && date.After(newest) {
			newest = date.UTC()
		}
	}
	if newest.IsZero() {
		return newest, problem.Errorf("the mirror's index has no date").WithRemedy("use a true Debian mirror in %s", mirrorVariable)
	}
	return newest, nil
}
