package admin

import (
	"bytes"
	"crypto/sha256"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestSnapshotsAreJudgedWhateverTheSizeOfTheWrites(t *testing.T) {
	random := rand.NewChaCha8([32]byte{1})
	noise := func(size int) []byte {
		data := make([]byte, size)
		_, _ = random.Read(data)
		return data
	}
	ca, other := &x509.Certificate{Raw: noise(700)}, &x509.Certificate{Raw: noise(700)}
	snapshot := func(content ...[]byte) []byte {
		data := slices.Concat(noise(magicOffset), boltMagic, noise(500), slices.Concat(content...), noise(500))
		sum := sha256.Sum256(data)
		return append(data, sum[:]...)
	}
	text := func(ca *x509.Certificate) []byte {
		return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: ca.Raw})
	}
	good := snapshot(plainConfigMap, text(ca))
	flipped := bytes.Clone(good)
	flipped[100] ^= 1

	for name, test := range map[string]struct {
		data []byte
		want error
	}{
		"whole":                {good, nil},
		"encrypted ConfigMaps": {snapshot(), nil},
		"another cluster's":    {snapshot(plainConfigMap, text(other)), errForeign},
		"cut short":            {good[:len(good)-1], errDamaged},
		"only a head":          {good[:24], errDamaged},
		"one bit changed":      {flipped, errDamaged},
		"empty":                {nil, errNoSnapshot},
		"some other file":      {noise(2000), errNoSnapshot},
	} {
		for _, size := range []int{1, 7, 63, 64, 65, 1 << 20} {
			check := newSnapshotCheck([]*x509.Certificate{ca})
			var err error
			for chunk := range slices.Chunk(test.data, size) {
				if _, err = check.Write(chunk); err != nil {
					break
				}
			}
			if err == nil {
				err = check.verdict()
			}
			if !errors.Is(err, test.want) || err == nil && check.fileDigest() != fmt.Sprintf("%x", sha256.Sum256(test.data)) {
				t.Errorf("%s, in writes of %d: got %v and the digest %s, want %v", name, size, err, check.fileDigest(), test.want)
			}
		}
	}
}
