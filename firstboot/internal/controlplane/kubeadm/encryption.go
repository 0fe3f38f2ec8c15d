package kubeadm

import (
	"slices"

	"imgbuild/internal/api/clusterkeys"
	"imgbuild/internal/sys/fileio"
)

// encryptionPath is below pkiDir, which the API server's pod sees already.
const encryptionPath = pkiDir + "/encryption.json"

// encryptionConfiguration has the fields of EncryptionConfiguration that we set.
type encryptionConfiguration struct {
	APIVersion string              `json:"apiVersion"`
	Kind       string              `json:"kind"`
	Resources  []encryptedResource `json:"resources"`
}

type encryptedResource struct {
	Resources []string `json:"resources"`
	// Providers all decrypt, and the first encrypts.
	Providers []provider `json:"providers"`
}

type provider struct {
	Identity  *struct{}  `json:"identity,omitempty"`
	Secretbox *secretbox `json:"secretbox,omitempty"`
}

type secretbox struct {
	Keys []namedKey `json:"keys"`
}

type namedKey struct {
	Name   string `json:"name"`
	Secret []byte `json:"secret"`
}

// encryptionOf always reads plain Secrets too, since a snapshot may have those.
func encryptionOf(keyring clusterkeys.Keyring) encryptionConfiguration {
	var box secretbox
	for _, id := range keyring.Summary().IDs {
		key := namedKey{Name: id, Secret: keyring.Key(id)}
		if id == keyring.Current() {
			box.Keys = slices.Insert(box.Keys, 0, key)
		} else {
			box.Keys = append(box.Keys, key)
		}
	}
	providers := []provider{{Secretbox: &box}, {Identity: &struct{}{}}}
	if keyring.Current() == "" {
		slices.Reverse(providers)
	}
	return encryptionConfiguration{
		APIVersion: "apiserver.config.k8s.io/v1", Kind: "EncryptionConfiguration",
		Resources: []encryptedResource{{Resources: []string{"secrets"}, Providers: providers}},
	}
}

func (s Settings) encryptionArguments() []argument {
	if s.Keyring.IsEmpty() {
		return nil
	}
	return []argument{{clusterkeys.EncryptionFlag, encryptionPath}}
}

func (m *Machine) writeEncryption(settings Settings) error {
	if settings.Keyring.IsEmpty() {
		return nil
	}
	return fileio.KeepJSON(m.path(encryptionPath), encryptionOf(settings.Keyring), 0o600)
}
