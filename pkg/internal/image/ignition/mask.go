package ignition

import (
	"encoding/json"
	"fmt"
	"strings"

	compactjson "github.com/clarketm/json"
	"github.com/coreos/ignition/v2/config/v3_5/types"

	"imgbuild/pkg/internal/input/field"
)

// Masked returns a config with all that may be secret hidden: the contents of files and
// units, of which it gives the sizes, password hashes, HTTP headers, and the credentials
// and queries of URLs.
func Masked(raw []byte) (json.RawMessage, error) {
	spec, err := Decode(raw)
	if err != nil {
		return nil, err
	}
	var stored struct{ Ignition struct{ Version string } }
	if json.Unmarshal(raw, &stored) == nil && stored.Ignition.Version != "" { // Decode has made it the newest.
		spec.Ignition.Version = stored.Ignition.Version
	}
	(&masker{}).mask(&spec)
	return compactjson.Marshal(spec)
}

// MayHoldSecret says whether Masked would hide anything, CA certificates aside.
func MayHoldSecret(raw []byte) (bool, error) {
	spec, err := Decode(raw)
	if err != nil {
		return false, err
	}
	var m masker
	m.mask(&spec)
	return m.hid, nil
}

// masker changes a config in place.
type masker struct{ hid bool }

func (m *masker) mask(spec *types.Config) {
	m.resources(spec.Ignition.Config.Merge)
	m.resource(&spec.Ignition.Config.Replace)
	for i, authority := range spec.Ignition.Security.TLS.CertificateAuthorities {
		counted := m
		if isInline(authority) {
			counted = &masker{} // a certificate is long, not secret
		}
		counted.resource(&spec.Ignition.Security.TLS.CertificateAuthorities[i])
	}
	m.replace(spec.Ignition.Proxy.HTTPProxy, field.MaskURL)
	m.replace(spec.Ignition.Proxy.HTTPSProxy, field.MaskURL)
	for i := range spec.KernelArguments.ShouldExist {
		m.replace((*string)(&spec.KernelArguments.ShouldExist[i]), field.MaskKernelArgument)
	}
	for _, user := range spec.Passwd.Users {
		m.replace(user.PasswordHash, hide)
	}
	for _, group := range spec.Passwd.Groups {
		m.replace(group.PasswordHash, hide)
	}
	m.storage(&spec.Storage)
	for _, unit := range spec.Systemd.Units {
		m.replace(unit.Contents, MaskContents)
		for _, dropin := range unit.Dropins {
			m.replace(dropin.Contents, MaskContents)
		}
	}
}

func (m *masker) storage(storage *types.Storage) {
	for i := range storage.Files {
		m.resource(&storage.Files[i].Contents)
		m.resources(storage.Files[i].Append)
	}
	for i := range storage.Luks {
		m.resource(&storage.Luks[i].KeyFile)
		m.replace(storage.Luks[i].Clevis.Custom.Config, hide)
		for t := range storage.Luks[i].Clevis.Tang {
			m.replace(&storage.Luks[i].Clevis.Tang[t].URL, field.MaskURL)
		}
	}
}

func (m *masker) resources(resources []types.Resource) {
	for i := range resources {
		m.resource(&resources[i])
	}
}

func (m *masker) resource(resource *types.Resource) {
	for _, header := range resource.HTTPHeaders {
		m.replace(header.Value, hide)
	}
	if !isInline(*resource) {
		m.replace(resource.Source, func(url string) string {
			if strings.HasPrefix(url, "arn:") {
				return url
			}
			return field.MaskURL(url)
		})
		return
	}
	masked := field.Mask
	if data, err := Contents(*resource); err == nil {
		masked = MaskContents(string(data))
	}
	m.replace(resource.Source, func(string) string { return "data:," + masked })
	// A short secret can be found from its digest.
	m.replace(resource.Verification.Hash, hide)
	resource.Compression = nil
}

func (m *masker) replace(text *string, mask func(string) string) {
	if Value(text) != "" {
		masked := mask(*text)
		m.hid = m.hid || masked != *text
		*text = masked
	}
}

func hide(string) string { return field.Mask }

// MaskContents stands in for the contents of a file, with their size.
func MaskContents(contents string) string {
	if contents == "" {
		return ""
	}
	return fmt.Sprintf("%s (%d bytes)", field.Mask, len(contents))
}
