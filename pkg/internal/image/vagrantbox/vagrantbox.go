// Package vagrantbox knows what Vagrant expects of a box.
package vagrantbox

import (
	"net/url"
	"path/filepath"
	"strconv"
	"time"

	"imgbuild/internal/sys/jsonfile"
	"imgbuild/pkg/nodeconfig"
)

// User is the account that Vagrant logs in to.
const User = "vagrant"

// InsecureKeys are the public halves of the keys that every Vagrant has, and replaces at its
// first login. Its ed25519 key is left out, as a Vagrant before 2.4 would leave that one in place.
var InsecureKeys = []string{
	"ssh-rsa AAAAB3NzaC1yc2EAAAABIwAAAQEA6NF8iallvQVp22WDkTkyrtvp9eWW6A8YVr+kz4TjGYe7gHzIw+niNltGEFHzD8+v1I2YJ6oXevct1YeS0o9HZyN1Q9qgCgzUFtdOKLv6IedplqoPkcmF0aYet2PkEDo3MlTBckFXPITAMzF8dJSIFo9D8HfdOV0IAdx4O7PtixWKn5y2hMNG0zQPyUecp4pzC6kivAIhyfHilFR61RGL+GPXQ2MWZWFYbAGjyiYJnAmCP3NOTd0jMZEnDkbUvxhMmBYSdETk1rRgm+R4LOzFUGaHqHDLKLX+FIPKcF96hrucXzcWyLbIbEgE98OHlnVYCzRdK8jlqm8tehUc9c9WhQ== vagrant insecure public key",
}

// CatalogueSuffix is added to the box's name.
const CatalogueSuffix = ".json"

// catalogue gives a box a name and a version. Vagrant takes it in place of the box.
type catalogue struct {
	Name     string     `json:"name"`
	Versions [1]version `json:"versions"`
}

type version struct {
	Version   string      `json:"version"`
	Providers [1]provider `json:"providers"`
}

type provider struct {
	Name         string `json:"name"`
	URL          string `json:"url"`
	ChecksumType string `json:"checksum_type"`
	Checksum     string `json:"checksum"`
}

// WriteCatalogue writes BOX.json, with the box's SHA-256. Vagrant and libvirt keep a box for as long as its
// version stays, so the version is the time at which the content last changed.
func WriteCatalogue(box, checksum string, image nodeconfig.Image) error {
	box, err := filepath.Abs(box)
	if err != nil {
		return err
	}
	path, number := box+CatalogueSuffix, time.Now().Unix()
	var old catalogue
	if jsonfile.Read(path, &old) == nil {
		last, err := strconv.ParseInt(old.Versions[0].Version, 10, 64)
		number = max(number, last+1)
		if err == nil && old.Versions[0].Providers[0].Checksum == checksum {
			number = last
		}
	}
	return jsonfile.Write(path, catalogue{Name: "imgbuild/" + string(image.Role), Versions: [1]version{{
		Version:   strconv.FormatInt(number, 10),
		Providers: [1]provider{{"libvirt", (&url.URL{Scheme: "file", Path: box}).String(), "sha256", checksum}},
	}}}, 0o644)
}
