package cli_test

import (
	"bytes"
	"compress/gzip"
	"io"
	"strings"
	"testing"

	"imgbuild/internal/api/clusterstate"
)

func (s *stage) specText() string {
	reader, err := gzip.NewReader(bytes.NewReader(s.secret.Data[clusterstate.SpecKey]))
	s.must(err)
	text, err := io.ReadAll(reader)
	s.must(err)
	return string(text)
}

func TestSettingsOfANewerReleaseAreKept(t *testing.T) {
	const newer = `"ofALaterRelease":7`
	s := newStage(t)
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	_, err := io.WriteString(writer, "{"+newer+","+s.specText()[1:])
	s.must(err)
	s.must(writer.Close())
	s.secret.Data[clusterstate.SpecKey] = packed.Bytes()

	s.run(0, "cluster", "rotate-key")
	if text := s.specText(); !strings.Contains(text, newer) || len(s.spec().FleetKeys) != 2 {
		t.Fatalf("after a rotation the cluster has %s", text)
	}
	s.write("inventory.csv", "name,serial\nbox-51,S51\n")
	s.run(0, "cluster", "apply", "--no-wait")
	if text := s.specText(); !strings.Contains(text, newer) || len(s.spec().Inventory) != 1 {
		t.Fatalf("after an apply the cluster has %s", text)
	}
}

// Control planes report the stored digest, so an apply that left another release's in place would wait in vain.
func TestApplyReplacesTheDigestOfAnotherRelease(t *testing.T) {
	s := newStage(t)
	s.secret.Annotations = map[string]string{clusterstate.SpecDigestAnnotation: "of fewer fields"}
	s.run(0, "cluster", "apply", "--no-wait")
	if got := s.secret.Annotations[clusterstate.SpecDigestAnnotation]; got != s.spec().Digest() {
		t.Errorf("the digest is %q", got)
	}
}
