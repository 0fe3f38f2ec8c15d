package debian

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ProtonMail/go-crypto/openpgp"
	"github.com/ProtonMail/go-crypto/openpgp/clearsign"

	"imgbuild/internal/testutil/testneed"
	"imgbuild/pkg/internal/cache"
	"imgbuild/pkg/internal/progress"
)

func writeTestFile(t *testing.T, path string, data []byte) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, data, 0o644))
}

// newSigner writes its public key to a file.
func newSigner(t *testing.T, file string) *openpgp.Entity {
	t.Helper()
	signer, err := openpgp.NewEntity("test", "", "test@example.com", nil)
	must(t, err)
	var public bytes.Buffer
	must(t, signer.Serialize(&public))
	writeTestFile(t, file, public.Bytes())
	return signer
}

// publishSuite writes a signed index that has one version of openssl.
func publishSuite(t *testing.T, signer *openpgp.Entity, dir, codename, version string) {
	t.Helper()
	release := "Codename: " + codename + "\nDate: Fri, 02 Jan 2026 03:04:05 UTC\nArchitectures: amd64\nComponents: " + components + "\nSHA256:\n"
	index := "Package: openssl\nVersion: " + version + "\nArchitecture: amd64\nFilename: openssl.deb\nSize: 1\n\n"
	for component := range strings.FieldsSeq(components) {
		name := component + "/binary-amd64/Packages"
		writeTestFile(t, filepath.Join(dir, name), []byte(index))
		release += fmt.Sprintf(" %x %d %s\n", sha256.Sum256([]byte(index)), len(index), name)
	}
	var signed bytes.Buffer
	plain, err := clearsign.Encode(&signed, signer.PrivateKey, nil)
	must(t, err)
	_, err = io.WriteString(plain, release)
	must(t, err, plain.Close())
	writeTestFile(t, dir+"/InRelease", append(signed.Bytes(), '\n'))
}

func TestIndexOfAMirror(t *testing.T) {
	testneed.Programs(t, "apt-get")
	dir, realKeyring := t.TempDir(), archiveKeyring
	archiveKeyring = dir + "/keys/debian.gpg"
	t.Cleanup(func() { archiveKeyring = realKeyring })
	debian, vendor := newSigner(t, archiveKeyring), newSigner(t, dir+"/host/vendor.gpg")
	for _, mirror := range []string{"debian", "partial"} {
		publishSuite(t, debian, dir+"/"+mirror+"/dists/trixie", "trixie", "1")
		publishSuite(t, debian, dir+"/"+mirror+"/dists/trixie-updates", "trixie-updates", "1")
	}
	publishSuite(t, debian, dir+"/debian-security/dists/trixie-security", "trixie-security", "2")
	publishSuite(t, debian, dir+"/mixed-up/dists/trixie-security", "trixie", "1")
	publishSuite(t, vendor, dir+"/vendor/dists/trixie", "trixie", "3")
	writeTestFile(t, dir+"/host/apt.conf", []byte(`Dir::Etc::trustedparts "`+dir+`/host";`))
	t.Setenv("APT_CONFIG", dir+"/host/apt.conf")
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	store, err := cache.Open()
	must(t, err)
	defer store.Close()

	at := "copy:" + dir
	for name, c := range map[string]struct{ mirror, security, newest, failure string }{
		"the security archive is beside it": {mirror: at + "/debian/", newest: "2"},
		"the security archive is elsewhere": {mirror: at + "/partial", security: at + "/debian-security", newest: "2"},
		"it has no security archive":        {mirror: at + "/partial", failure: securityVariable},
		"no updates are wanted":             {mirror: at + "/partial", security: "none", newest: "1"},
		"it gives one suite for another":    {mirror: at + "/partial", security: at + "/mixed-up", failure: `is the index of "trixie"`},
		"a key of the host's apt signs it":  {mirror: at + "/vendor", security: "none", failure: "is not signed"},
		"it has no path":                    {mirror: "http://127.0.0.1", failure: "has no path"},
		"it has options":                    {mirror: at + "/debian", security: "copy:/a b", failure: "must be a URL"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Setenv(mirrorVariable, c.mirror)
			t.Setenv(securityVariable, c.security)
			archive := &Archive{Cache: store, Progress: progress.New(io.Discard), Arch: "amd64"}
			err := archive.open(t.Context())
			if c.failure != "" {
				if err == nil || !strings.Contains(err.Error(), c.failure) {
					t.Errorf("got %v, want %q", err, c.failure)
				}
				return
			}
			must(t, err)
			served, err := archive.versions(t.Context(), []string{"openssl"})
			if slices.Index(served["openssl"], c.newest) != 0 {
				t.Errorf("it has %v, want %s first (%v)", served, c.newest, err)
			}
		})
	}
}
