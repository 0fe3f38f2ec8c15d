package guestinfo

import (
	"encoding/hex"
	"math/rand/v2"
	"strings"
	"testing"
)

func TestConfigIsReadAndThenErased(t *testing.T) {
	direct, err := Encode([]byte(config))
	if err != nil {
		t.Fatal(err)
	}
	secret := direct[prefix+dataKey]
	environment := `<Environment xmlns:oe="x"><PropertySection><Property oe:key="other" oe:value="a > b"/>
		<Property oe:value="` + secret + `" oe:key="` + prefix + dataKey + `"></Property>
		<Property oe:key="` + prefix + encodingKey + `" oe:value="gzip+base64"/></PropertySection></Environment>`
	for name, values := range map[string]map[string]string{"direct": direct, "OVF": {prefix + "ovfenv": environment}} {
		guest, writes := host(func(key string) (string, error) { return values[key], nil }), 0
		set := func(key, value string) error {
			values[key] = value
			writes++
			return nil
		}
		if got, err := guest.ignition(); err != nil || string(got) != config {
			t.Errorf("%s: read %q, %v", name, got, err)
		}
		if err := guest.eraseIgnition(set); err != nil {
			t.Fatal(err)
		}
		if got, err := guest.ignition(); err != nil || got != nil || strings.Contains(values[prefix+dataKey]+values[prefix+"ovfenv"], secret) {
			t.Errorf("%s: after erasing, read %q, %v from %v", name, got, err, values)
		}
		if other := ovfProperty(values[prefix+"ovfenv"], "other"); name == "OVF" && other != "a > b" {
			t.Errorf("another property has become %q", other)
		}
		writes = 0
		if guest.eraseIgnition(set) != nil || writes > 0 {
			t.Errorf("%s: the next boot wrote %d values", name, writes)
		}
	}
}

func TestSizeIsCheckedAfterCompression(t *testing.T) {
	if _, err := Encode([]byte(strings.Repeat("x", 1<<20))); err != nil {
		t.Error(err)
	}
	noise := make([]byte, 50<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	if _, err := Encode(hex.AppendEncode(nil, noise)); err == nil || !strings.Contains(err.Error(), "room for 65536") {
		t.Errorf("got %v", err)
	}
}
