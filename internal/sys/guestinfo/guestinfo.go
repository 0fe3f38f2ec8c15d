// Package guestinfo reads and clears the settings that a VMware host gives to its guest.
package guestinfo

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/xml"
	"fmt"
	"io"
	"strings"

	"imgbuild/internal/text/problem"
)

const (
	prefix      = "guestinfo."
	dataKey     = "ignition.config.data"
	encodingKey = "ignition.config.data.encoding"
	metadataKey = "metadata"
	// maxConfigSize bounds what a gzip value may expand to.
	maxConfigSize = 64 << 20
)

// host answers for a key that has the "guestinfo." prefix, with "" when it is unset.
type host func(key string) (string, error)

// Get returns the value of guestinfo.KEY, set directly or else in the OVF environment.
// It returns "" when the key is unset or the machine is no VMware guest.
func Get(key string) (string, error) {
	return host(askHypervisor).get(key)
}

// Ignition returns the config that Ignition's vmware provider would find, or nil.
func Ignition() ([]byte, error) {
	return host(askHypervisor).ignition()
}

// Metadata returns cloud-init's metadata, or nil.
func Metadata() ([]byte, error) {
	return host(askHypervisor).decoded(metadataKey)
}

func (h host) get(key string) (string, error) {
	key = prefix + strings.TrimPrefix(key, prefix)
	value, err := h(key)
	if err != nil {
		return "", fmt.Errorf("cannot read %s from the VMware host: %w", key, err)
	}
	if value != "" {
		return value, nil
	}
	// Like Ignition, do without an OVF environment that cannot be read.
	environment, _ := h(prefix + "ovfenv")
	return ovfProperty(environment, key), nil
}

func ovfProperty(environment, key string) string {
	var document struct {
		Properties []struct {
			Key   string `xml:"key,attr"`
			Value string `xml:"value,attr"`
		} `xml:"PropertySection>Property"`
	}
	if xml.Unmarshal([]byte(environment), &document) != nil {
		return ""
	}
	for _, property := range document.Properties {
		if property.Key == key {
			return property.Value
		}
	}
	return ""
}

func (h host) ignition() ([]byte, error) { return h.decoded(dataKey) }

// decoded returns a value in the encoding that KEY.encoding names.
func (h host) decoded(key string) ([]byte, error) {
	data, err := h.get(key)
	if err != nil || data == "" || data == erased {
		return nil, err
	}
	encoding, err := h.get(key + ".encoding")
	if err != nil {
		return nil, err
	}
	value, err := decode(data, encoding)
	if err != nil {
		return nil, problem.Errorf("cannot decode %s (%w)", prefix+key, err).
			WithRemedy("set %s.encoding to the value's encoding, base64 or gzip+base64", prefix+key)
	}
	return value, nil
}

func decode(data, encoding string) ([]byte, error) {
	switch encoding {
	case "":
		return []byte(data), nil
	case "b64", "base64":
		return base64.StdEncoding.DecodeString(data)
	case "gz", "gzip":
		return gunzip([]byte(data))
	case "gz+base64", "gzip+base64", "gz+b64", "gzip+b64":
		packed, err := base64.StdEncoding.DecodeString(data)
		if err != nil {
			return nil, err
		}
		return gunzip(packed)
	}
	return nil, fmt.Errorf("unknown encoding %q", encoding)
}

func gunzip(packed []byte) ([]byte, error) {
	reader, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(io.LimitReader(reader, maxConfigSize+1))
	if len(data) > maxConfigSize {
		return nil, fmt.Errorf("it expands to more than %d MiB", maxConfigSize>>20)
	}
	return data, err
}
