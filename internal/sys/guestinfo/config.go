package guestinfo

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"errors"
	"regexp"
	"strings"

	"imgbuild/internal/text/problem"
)

const (
	// maxValueSize is the most that every vSphere takes for one value.
	maxValueSize = 64 << 10
	// erased stands for a value that is gone, since a guest cannot delete or empty one. It is
	// "{}" in base64, as Ignition leaves it.
	erased = "e30K"
)

var propertyElement = regexp.MustCompile(`<(\w+:)?Property(\s+[\w:]+="[^"]*")+\s*(/>|>\s*</(\w+:)?Property>)`)

// Encode returns the settings, by their full keys, that hand an Ignition config to a guest.
func Encode(config []byte) (map[string]string, error) {
	var packed bytes.Buffer
	writer, _ := gzip.NewWriterLevel(&packed, gzip.BestCompression) // It fails only for an unknown level.
	_, err := writer.Write(config)
	if err := errors.Join(err, writer.Close()); err != nil {
		return nil, err
	}
	value := base64.StdEncoding.EncodeToString(packed.Bytes())
	if len(value) > maxValueSize {
		return nil, problem.Errorf("the Ignition config takes %d bytes as gzip+base64, and guestinfo has room for %d", len(value), maxValueSize).
			WithRemedy("build large files into the image, or have Ignition fetch them")
	}
	return map[string]string{prefix + dataKey: value, prefix + encodingKey: "gzip+base64"}, nil
}

// EraseIgnition takes the config out of guestinfo, where any process on the guest could read it.
func EraseIgnition() error { return host(askHypervisor).eraseIgnition(tellHypervisor) }

func (h host) eraseIgnition(set func(key, value string) error) error {
	direct, directErr := h(prefix + dataKey)
	environment, _ := h(prefix + "ovfenv")
	var failures []error
	if direct != "" && direct != erased {
		failures = append(failures, set(prefix+dataKey, erased), set(prefix+encodingKey, "base64"))
	}
	if value := ovfProperty(environment, prefix+dataKey); value != "" && value != erased {
		failures = append(failures, set(prefix+"ovfenv", propertyElement.ReplaceAllStringFunc(environment, func(element string) string {
			if !strings.Contains(element, `"`+prefix+dataKey+`"`) {
				return element
			}
			return ""
		})))
	}
	return errors.Join(directErr, errors.Join(failures...))
}
