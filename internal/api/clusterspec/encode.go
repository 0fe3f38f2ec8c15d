package clusterspec

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io"

	"imgbuild/internal/text/problem"
)

// Version is the format version of a Spec. Readers skip fields that they do not know.
const Version = 1

// Where a control plane keeps an encoded Spec.
const (
	// SeedPath is the spec from the image. Ignition writes it.
	SeedPath = "/etc/imgbuild/cluster.json.gz"
	// CurrentPath is the spec in force on this machine. The agent writes it.
	CurrentPath = "/var/lib/imgbuild/cluster.json.gz"
)

const (
	// SecretSize is how much of a Spec one Secret takes.
	SecretSize = 900 << 10
	// MaxSize bounds the memory that a decoded Spec takes on each control plane.
	MaxSize = 32 << 20
)

// Encode returns the stored form: gzipped JSON.
func (s Spec) Encode() ([]byte, error) {
	text, err := s.Text()
	if err != nil {
		return nil, err
	}
	return Pack(text)
}

// Pack returns the stored form of a Spec's JSON.
func Pack(text []byte) ([]byte, error) {
	if len(text) > MaxSize {
		return nil, problem.Errorf("the settings, inventory, manifests and charts take %d KiB, and the limit is %d KiB", len(text)>>10, MaxSize>>10).
			WithRemedy("install the largest with kubectl or Helm instead")
	}
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	_, err := writer.Write(text)
	err = errors.Join(err, writer.Close())
	return packed.Bytes(), err
}

// Digest changes whenever the Spec does.
func (s Spec) Digest() string {
	text, _ := s.Text() // Encode reports what cannot be marshalled.
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:16])
}

// Text returns the JSON.
func (s Spec) Text() ([]byte, error) {
	s.Version = Version
	return json.Marshal(s)
}

// Unpack returns the JSON in a stored form.
func Unpack(data []byte) ([]byte, error) {
	reader, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	return io.ReadAll(io.LimitReader(reader, MaxSize))
}

// Decode reads what Encode wrote.
func Decode(data []byte) (Spec, error) {
	var spec Spec
	data, err := Unpack(data)
	// The parser's message is dropped, as it may quote a Secret.
	if err != nil || json.Unmarshal(data, &spec) != nil {
		return Spec{}, problem.New("the cluster's stored settings are damaged", "run 'imgbuild cluster apply'")
	}
	if spec.Version != Version {
		return Spec{}, problem.Errorf("the cluster's stored settings have format version %d and this release reads version %d", spec.Version, Version).
			WithRemedy("use the release that wrote them")
	}
	return spec, nil
}
