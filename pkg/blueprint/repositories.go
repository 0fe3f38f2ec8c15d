package blueprint

import (
	"net/url"
	"os"
	"strings"

	"imgbuild/internal/osimage/distro"
	"imgbuild/internal/text/problem"
	"imgbuild/internal/text/textfile"
	"imgbuild/pkg/internal/input/tomlfile"
)

const (
	keyHeader  = "-----BEGIN PGP PUBLIC KEY BLOCK-----"
	maxKeySize = 256 << 10
)

// Repository is a source of RPM packages. With the ID of one of the distribution's
// own, it takes that one's place.
type Repository struct {
	ID         string   `toml:"id" json:"id"`
	Name       string   `toml:"name" json:"name,omitempty"`
	BaseURLs   []string `toml:"baseurls" json:"baseurls,omitempty"`
	Metalink   string   `toml:"metalink" json:"metalink,omitempty"`
	Mirrorlist string   `toml:"mirrorlist" json:"mirrorlist,omitempty"`
	// GPGKeys are armoured keys or URLs, once loaded. In a file they may be paths too.
	GPGKeys []string `toml:"gpgkeys" json:"gpgkeys,omitempty"`
	// GPGCheck, SSLVerify, Enabled and InstallFrom hold unless they are set to false.
	GPGCheck       *bool `toml:"gpgcheck" json:"gpgcheck,omitempty"`
	SSLVerify      *bool `toml:"sslverify" json:"sslverify,omitempty"`
	Enabled        *bool `toml:"enabled" json:"enabled,omitempty"`
	InstallFrom    *bool `toml:"install_from" json:"install_from,omitempty"`
	RepoGPGCheck   bool  `toml:"repo_gpgcheck" json:"repo_gpgcheck,omitempty"`
	ModuleHotfixes bool  `toml:"module_hotfixes" json:"module_hotfixes,omitempty"`
}

// checkRPMKeys refuses them for Debian.
func (r *reader) checkRPMKeys(c *Customizations) {
	if r.distro == distro.Debian {
		if len(c.Repositories) > 0 {
			r.Fail(&c.Repositories, "imgbuild does not apply this osbuild key to "+r.distro,
				`remove it, as packages come from Debian alone, or set distro = "`+distro.Fedora+`" or "`+distro.CentOS+`"`)
		}
		if c.InstallationDevice != "" {
			r.Fail(&c.InstallationDevice, "imgbuild does not apply this osbuild key to "+r.distro, useInstall)
		}
		return
	}
	r.Optional(&c.InstallationDevice, matching(`^/dev/[\w/:.+@=-]{1,200}$`, "a device", "write it as /dev/disk/by-id/NAME"))
	seen := tomlfile.Seen{}
	for i := range c.Repositories {
		repository := &c.Repositories[i]
		if r.Required(repository, "id", &repository.ID, matching(`^[A-Za-z0-9][\w.-]{0,62}$`, "the ID of a repository", "use letters, digits, '.', '_' and '-'")) {
			r.Unique(seen, "the repository "+strings.ToLower(repository.ID), &repository.ID)
		}
		r.Each(repository.BaseURLs, repositoryURL)
		r.Optional(&repository.Metalink, repositoryURL)
		r.Optional(&repository.Mirrorlist, repositoryURL)
		r.Each(repository.GPGKeys, r.gpgKey)
		if len(repository.BaseURLs) == 0 && repository.Metalink+repository.Mirrorlist == "" {
			r.Fail(repository, "this repository has no address", "add baseurls, metalink or mirrorlist")
		}
		if from := repository.InstallFrom; from != nil && !*from {
			r.Fail(&repository.InstallFrom, "a node installs nothing by itself, so a repository serves only the build", "remove the repository, or this key")
		}
	}
}

// repositoryURL never repeats the text, which may hold a password.
func repositoryURL(text string) (string, error) {
	text = strings.TrimSpace(text)
	switch parsed, err := url.Parse(text); {
	case err != nil || parsed.Scheme != "https" && parsed.Scheme != "http" && parsed.Scheme != "file" || strings.ContainsAny(text, " \n"):
		return "", problem.New("this is not the URL of a repository", "start it with https://, http:// or file://")
	case parsed.User != nil:
		return "", problem.New("a password in this URL would end up in manifests and logs", "use a mirror that needs none")
	}
	return text, nil
}

func (r *reader) gpgKey(text string) (string, error) {
	text = strings.TrimSpace(text)
	if strings.HasPrefix(text, "https://") || strings.HasPrefix(text, "http://") {
		return repositoryURL(text)
	}
	if !strings.Contains(text, "-----") {
		path := r.absolute(strings.TrimPrefix(text, "file://"))
		data, err := textfile.Read(path, maxKeySize)
		if info, statErr := os.Stat(path); err != nil && (statErr != nil || !info.Mode().IsRegular()) { // A binary key is explained below.
			return "", err
		}
		text = strings.TrimSpace(string(data))
	}
	if _, key, found := strings.Cut(text, keyHeader); found && !strings.Contains(text, "PRIVATE KEY") {
		return keyHeader + key + "\n", nil
	}
	return "", problem.New("this is not a public GPG key", "give the output of 'gpg --armor --export', its file or its URL")
}
