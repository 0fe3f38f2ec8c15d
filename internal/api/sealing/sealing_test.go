package sealing

import (
	"bytes"
	"crypto/ecdh"
	"crypto/ed25519"
	"crypto/rand"
	"encoding/json"
	"strings"
	"testing"
	"time"

	"imgbuild/internal/testutil/testneed"
)

func newKeys(t *testing.T) (Trust, ed25519.PrivateKey, *ecdh.PrivateKey) {
	public, settings, _ := ed25519.GenerateKey(nil)
	recovery, err := ecdh.X25519().GenerateKey(rand.Reader)
	testneed.Must(t, err)
	return Trust{Settings: public, Recovery: recovery.PublicKey().Bytes()}, settings, recovery
}

func TestACodeGivesItsKeyHoweverItIsTyped(t *testing.T) {
	trust, _, private := newKeys(t)
	key, code, err := trust.NewRecoveryKey()
	testneed.Must(t, err)
	for _, typed := range []string{code, strings.ToLower(code) + "\r\n", strings.NewReplacer("-", " ", "O", "0", "I", "1", "B", "8").Replace(code)} {
		if got, err := RecoveryKeyOf(typed, private); got != key {
			t.Errorf("%q gives another key (%v)", typed, err)
		}
	}
	if got, _ := ParseRecoveryKey(" " + strings.ToUpper(strings.ReplaceAll(key, "-", ""))); got != key {
		t.Error("a key in capitals is not understood")
	}

	_, _, foreign := newKeys(t)
	if _, err := RecoveryKeyOf(code, foreign); err == nil {
		t.Error("another cluster's key takes the code")
	}
	mistyped := "A" + code[1:]
	if mistyped == code {
		mistyped = "C" + code[1:]
	}
	for _, typed := range []string{mistyped, code[1:], ""} {
		if _, err := RecoveryKeyOf(typed, private); err == nil {
			t.Errorf("%q gives a key", typed)
		}
	}
}

func TestOnlyASignedConfigOpens(t *testing.T) {
	trust, key, _ := newKeys(t)
	_, foreign, _ := newKeys(t)
	config := []byte(`{"ignition":{"version":"3.5.0"}}`)
	signed := SignConfig(key, config)
	if opened, err := trust.OpenConfig(signed); !bytes.Equal(opened, config) || !json.Valid(signed) {
		t.Errorf("%s opens as %s (%v)", signed, opened, err)
	}
	for _, text := range [][]byte{
		nil, config, SignConfig(foreign, config), bytes.Replace(signed, []byte("3.5"), []byte("3.4"), 1),
		append(bytes.TrimSuffix(bytes.Clone(signed), []byte("}")), `,"passwd":{}}`...),
	} {
		if _, err := trust.OpenConfig(text); err == nil {
			t.Errorf("%s opens", text)
		}
	}
	if trust.Verify(ForOrder, config, Sign(key, ForConfig, config)) {
		t.Error("a config's signature passes for an order's")
	}
}

func TestAStickExpires(t *testing.T) {
	trust, key, _ := newKeys(t)
	end := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	signed := NewStick(nil, end).Sign(key)
	_, before := trust.OpenStick(signed, end.Add(-time.Second))
	_, after := trust.OpenStick(signed, end.Add(time.Second))
	if before != nil || after == nil {
		t.Errorf("before its end it gives %v, and after it %v", before, after)
	}
}
