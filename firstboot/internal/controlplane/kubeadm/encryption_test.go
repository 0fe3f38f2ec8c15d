package kubeadm

import (
	"encoding/base64"
	"strings"
	"testing"

	"imgbuild/internal/api/clusterkeys"
)

func TestTheAPIServerReadsWithAllKeysAndWritesWithTheCurrentOne(t *testing.T) {
	all := clusterkeys.NewKeyring().WithKeysOf(clusterkeys.NewKeyring())
	for _, id := range all.Summary().IDs {
		providers := encryptionOf(all.WithCurrent(id)).Resources[0].Providers
		if box := providers[0].Secretbox; box == nil || len(box.Keys) != 2 || box.Keys[0].Name != id || providers[1].Identity == nil {
			t.Errorf("%s is not the first of all providers", id)
		}
	}
	if providers := encryptionOf(all.WithCurrent("")).Resources[0].Providers; providers[0].Identity == nil || len(providers[1].Secretbox.Keys) != 2 {
		t.Error("a keyring that only decrypts would encrypt")
	}
}

func TestTheKeysStayOutOfKubeadmsConfigAndGiveWayToTheUsers(t *testing.T) {
	s := testSettings()
	s.Keyring = clusterkeys.NewKeyring()
	text := string(s.config().text())
	if !strings.Contains(text, encryptionPath) || strings.Contains(text, base64.StdEncoding.EncodeToString(s.Keyring.Key(s.Keyring.Current()))) {
		t.Error("the config must name the file, and not hold the key")
	}
	s.Tuning.APIServer.Args = map[string]string{clusterkeys.EncryptionFlag: "/etc/own.yaml"}
	if strings.Contains(string(s.config().text()), encryptionPath) {
		t.Error("the user's file is not the only one")
	}
}
