package debian

import (
	"path/filepath"

	"imgbuild/internal/text/problem"
)

// archiveKeyring holds the only keys that may sign the index. The host's apt trusts other vendors too.
var archiveKeyring = "/usr/share/keyrings/debian-archive-keyring.gpg"

var errNoKey = problem.New("this machine has no key for Debian 13's archive",
	"install debian-archive-keyring (on Fedora: debian-keyring), version 2023.3 or later")

// CheckKeyring says whether the host has a key that signs Debian 13's index. Debian 12's
// signs it too.
func CheckKeyring() error {
	for _, release := range []string{suite, "bookworm"} {
		if keys, _ := filepath.Glob(filepath.Dir(archiveKeyring) + "/debian-archive-" + release + "-automatic.*"); len(keys) > 0 {
			return nil
		}
	}
	return errNoKey
}
