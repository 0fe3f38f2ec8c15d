package clusterkeys

import (
	"bytes"
	"encoding/base64"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"imgbuild/internal/testutil/testneed"
	"imgbuild/internal/text/scrub"
)

func TestAKeyringKeepsItsKeysAndWhichOneEncrypts(t *testing.T) {
	old, next := NewKeyring(), NewKeyring()
	for _, current := range []string{"", old.Current(), next.Current()} {
		stored := next.WithKeysOf(old).WithCurrent(current)
		read, err := ParseKeyring(stored.Encode())
		if err != nil || read.Current() != current || !bytes.Equal(read.Key(old.Current()), old.Key(old.Current())) || len(read.Summary().IDs) != 2 {
			t.Errorf("%v is read as %v (%v)", stored, read, err)
		}
	}
	if got := old.WithCurrent(next.Current()); got.Current() != "" {
		t.Errorf("%v encrypts with a key that it lacks", got)
	}
}

func TestADamagedKeyringIsRefusedAndNotQuoted(t *testing.T) {
	first := NewKeyring()
	whole := string(first.WithKeysOf(NewKeyring()).Encode())
	secret := base64.StdEncoding.EncodeToString(first.Key(first.Current()))
	for name, text := range map[string]string{
		"empty":            "",
		"cut short":        whole[:len(whole)-20],
		"a short key":      strings.Replace(whole, secret, secret[4:], 1),
		"a damaged key":    strings.Replace(whole, secret, "!"+secret[1:], 1),
		"two that encrypt": whole + string(NewKeyring().Encode()),
		"another kind":     strings.ReplaceAll(whole, "SECRETBOX", "EC"),
	} {
		path := filepath.Join(t.TempDir(), "encryption.key")
		testneed.Must(t, os.WriteFile(path, []byte(text), 0o600))
		if _, err := ReadKeyring(path); err == nil || !strings.Contains(err.Error(), "backup") || strings.Contains(err.Error(), secret[4:]) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestLogsAreScrubbedOfAKeyring(t *testing.T) {
	keyring := NewKeyring()
	secret := base64.StdEncoding.EncodeToString(keyring.Key(keyring.Current()))
	if text := (scrub.Scrubber{}).Scrub(keyring.Encode()); strings.Contains(string(text), secret) {
		t.Error("the key is left in")
	}
}
