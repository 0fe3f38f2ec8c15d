package guestinfo

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"errors"
	"strings"
	"testing"
)

const config = `{"ignition":{"version":"3.5.0"}}`

func hostWith(values map[string]string) host {
	return func(key string) (string, error) { return values[strings.TrimPrefix(key, prefix)], nil }
}

func gzipped(data []byte) []byte {
	var packed bytes.Buffer
	writer, _ := gzip.NewWriterLevel(&packed, gzip.BestSpeed)
	_, _ = writer.Write(data)
	_ = writer.Close()
	return packed.Bytes()
}

func TestIgnition(t *testing.T) {
	encode := base64.StdEncoding.EncodeToString
	environment := `<?xml version="1.0" encoding="UTF-8"?>
<Environment xmlns="http://schemas.dmtf.org/ovf/environment/1" xmlns:oe="http://schemas.dmtf.org/ovf/environment/1">
  <PropertySection>
    <Property oe:key="guestinfo.ignition.config.data" oe:value="` + encode([]byte(config)) + `"/>
    <Property oe:key="guestinfo.ignition.config.data.encoding" oe:value="base64"/>
  </PropertySection>
</Environment>`
	for name, test := range map[string]struct {
		values map[string]string
		want   string
	}{
		"unset":            {nil, ""},
		"plain":            {map[string]string{dataKey: config}, config},
		"base64":           {map[string]string{dataKey: encode([]byte(config)) + "\n", encodingKey: "base64"}, config},
		"gzip+base64":      {map[string]string{dataKey: encode(gzipped([]byte(config))), encodingKey: "gzip+base64"}, config},
		"OVF":              {map[string]string{"ovfenv": environment}, config},
		"direct beats OVF": {map[string]string{"ovfenv": environment, dataKey: encode([]byte("{}"))}, "{}"},
		"damaged OVF":      {map[string]string{"ovfenv": "<Env", dataKey: config}, config},
	} {
		if got, err := hostWith(test.values).ignition(); err != nil || string(got) != test.want {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}

func TestBadValuesNameTheRemedy(t *testing.T) {
	for encoding, data := range map[string]string{"rot13": config, "base64": config, "gz": config,
		"gzip": string(gzipped(make([]byte, maxConfigSize+1)))} {
		_, err := hostWith(map[string]string{dataKey: data, encodingKey: encoding}).ignition()
		if err == nil || !strings.Contains(err.Error(), encodingKey) || strings.Contains(err.Error(), config) {
			t.Errorf("%s: got %v", encoding, err)
		}
	}
}

func TestHostFailureIsNotTakenForUnset(t *testing.T) {
	broken := errors.New("channel closed")
	if _, err := host(func(string) (string, error) { return "", broken }).get("imgbuild.join-url"); !errors.Is(err, broken) {
		t.Errorf("got %v", err)
	}
}

func TestMetadata(t *testing.T) {
	const metadata = "local-hostname: md-0\n"
	values := map[string]string{"metadata": base64.StdEncoding.EncodeToString([]byte(metadata)), "metadata.encoding": "base64"}
	if got, err := hostWith(values).decoded(metadataKey); err != nil || string(got) != metadata {
		t.Errorf("got %q, %v", got, err)
	}
}
