package debian

import (
	"errors"
	"path/filepath"
)

// CheckKeyring says whether the host has a key that signs Debian 13's index. Debian 12's
// signs it too.
func CheckKeyring() error {
	for _, release := range []string{suite, "bookworm"} {
		if keys, _ := filepath.Glob("/usr/share/keyrings/debian-archive-" + release + "-automatic.*"); len(keys) > 0 {
			return nil
		}
	}
	return errors.New("this machine has no key for Debian 13's archive: install debian-archive-keyring, version 2023.3 or later")
}
