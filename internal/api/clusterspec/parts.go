package clusterspec

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"

	"imgbuild/internal/text/problem"
)

// Parts names the pieces of the packed manifests. Pieces never change, and are stored before the Spec that names
// them, so all edits still take effect together.
type Parts struct {
	Digest string `json:"digest"`
	Count  int    `json:"count"`
}

// Split returns a Spec that fits into one Secret, and the pieces that it names. A small one stays as it is.
func (s Spec) Split() (head Spec, pieces [][]byte, err error) {
	if whole, err := s.Encode(); err != nil || len(whole) <= SecretSize {
		return s, nil, err
	}
	text, err := json.Marshal(s.Manifests)
	if err != nil {
		return s, nil, err
	}
	packed, err := Pack(text)
	if err != nil {
		return s, nil, err
	}
	pieces = slices.Collect(slices.Chunk(packed, SecretSize))
	s.Manifests, s.Parts = nil, Parts{Digest: digestOfParts(packed), Count: len(pieces)}
	rest, err := s.Encode()
	if len(rest) > SecretSize {
		err = problem.Errorf("the settings and the inventory take %d KiB compressed, and the limit is %d KiB", len(rest)>>10, SecretSize>>10).
			WithRemedy("shorten the inventory's labels, or divide the cluster")
	}
	return s, pieces, err
}

// Join is the reverse of Split.
func (s Spec) Join(pieces [][]byte) (Spec, error) {
	if s.Parts.Count == 0 {
		return s, nil
	}
	packed := slices.Concat(pieces...)
	text, err := Unpack(packed)
	// The parser's message is dropped, as it may quote a Secret.
	if err != nil || digestOfParts(packed) != s.Parts.Digest || json.Unmarshal(text, &s.Manifests) != nil {
		return s, ErrDamagedParts
	}
	s.Parts = Parts{}
	return s, nil
}

// ErrDamagedParts means that the pieces are not those that the Spec names.
var ErrDamagedParts = problem.New("the cluster's stored manifests are damaged", "run 'imgbuild cluster apply'")

func digestOfParts(packed []byte) string { return fmt.Sprintf("%.12x", sha256.Sum256(packed)) }
