package sealingkey

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"imgbuild/internal/testutil/testneed"
)

func TestADamagedFileNeverPassesForAnotherKey(t *testing.T) {
	key, err := New("shop")
	testneed.Must(t, err)
	path, whole := filepath.Join(t.TempDir(), "key"), key.Encode()
	read := func(text []byte) (*Key, error) {
		testneed.Must(t, os.WriteFile(path, text, 0o600))
		return Read(path)
	}
	_, err = read(append([]byte("\ufeff"), bytes.ReplaceAll(whole, []byte("\n"), []byte("\r\n"))...))
	testneed.Must(t, err)
	// A step of 23 reaches each of the small keys.
	for i := 0; i < len(whole); i += 23 {
		damaged := bytes.Clone(whole)
		damaged[i] ^= 1
		if got, err := read(damaged); err == nil && got.ID() != key.ID() {
			t.Errorf("a change at byte %d gives another key", i)
		} else if err == nil && (!got.Settings.Equal(key.Settings) || !got.Recovery.PublicKey().Equal(key.Recovery.PublicKey())) {
			t.Errorf("a change at byte %d gives another key of the same ID", i)
		}
	}
}
