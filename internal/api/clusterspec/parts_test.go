package clusterspec

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"testing"
)

func largeSpec(size int) Spec {
	noise := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{1}).Read(noise)
	object := fmt.Appendf(nil, `{"data":%q}`, base64.StdEncoding.EncodeToString(noise))
	return Spec{Version: Version, Schedulable: true, Manifests: []Manifest{{File: "a.yaml", Objects: []json.RawMessage{object}}}}
}

func TestASmallSpecStaysWholeForEarlierReleases(t *testing.T) {
	spec := largeSpec(SecretSize / 2)
	if head, pieces, err := spec.Split(); err != nil || pieces != nil || !reflect.DeepEqual(head, spec) {
		t.Errorf("it has %d pieces and the parts %v: %v", len(pieces), head.Parts, err)
	}
}

func TestALargeSpecIsSplitAndJoined(t *testing.T) {
	spec := largeSpec(5 * SecretSize / 2)
	head, pieces, err := spec.Split()
	if err != nil || len(pieces) != 3 || head.Parts.Count != 3 || head.Manifests != nil || len(pieces[0]) != SecretSize {
		t.Fatalf("it has %d pieces and the parts %v: %v", len(pieces), head.Parts, err)
	}
	if whole, err := head.Join(pieces); err != nil || whole.Digest() != spec.Digest() {
		t.Errorf("it joins to another Spec: %v", err)
	}
	for name, wrong := range map[string][][]byte{"missing": pieces[:2], "swapped": {pieces[1], pieces[0], pieces[2]}} {
		if _, err := head.Join(wrong); !errors.Is(err, ErrDamagedParts) {
			t.Errorf("a piece that is %s gives %v", name, err)
		}
	}
}
