// Package sealingkey is the file with the private keys of sealed images.
package sealingkey

import (
	"crypto/ecdh"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"imgbuild/internal/api/sealing"
	"imgbuild/internal/text/problem"
	"imgbuild/internal/text/textfile"
)

// Suffix turns the name of a release key's file into that of the sealing key that was made with it.
const Suffix = ".sealing"

// rsaBits is the one size that all firmware and all TPMs take.
const rsaBits = 2048

// Key has a key for each purpose.
type Key struct {
	// SecureBoot signs what the firmware boots. Its Certificate is the firmware's PK, KEK and db.
	SecureBoot  *rsa.PrivateKey
	Certificate *x509.Certificate
	// Policy signs the measurements for which a TPM unlocks its disk.
	Policy   *rsa.PrivateKey
	Settings ed25519.PrivateKey
	Recovery *ecdh.PrivateKey
}

// New makes a key. Firmware shows the name.
func New(name string) (*Key, error) {
	var k Key
	var errs [4]error
	k.SecureBoot, errs[0] = rsa.GenerateKey(rand.Reader, rsaBits)
	k.Policy, errs[1] = rsa.GenerateKey(rand.Reader, rsaBits)
	_, k.Settings, errs[2] = ed25519.GenerateKey(nil)
	k.Recovery, errs[3] = ecdh.X25519().GenerateKey(rand.Reader)
	if err := errors.Join(errs[:]...); err != nil {
		return nil, err
	}
	// Firmware should not look at the dates, but some does.
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: fmt.Sprintf("imgbuild %.50s", name)}, IsCA: true, BasicConstraintsValid: true,
		NotBefore: time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC), NotAfter: time.Date(2099, 1, 1, 0, 0, 0, 0, time.UTC),
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, k.SecureBoot.Public(), k.SecureBoot)
	if err != nil {
		return nil, err
	}
	k.Certificate, err = x509.ParseCertificate(der)
	return &k, err
}

// ID names the key for people. It covers every part, so a damaged key has another.
func (k *Key) ID() string {
	parts := slices.Concat(k.Certificate.Raw, k.PolicyPublicPEM(), k.Settings.Public().(ed25519.PublicKey), k.Recovery.PublicKey().Bytes())
	return fmt.Sprintf("%.6x", sha256.Sum256(parts))
}

// Trust returns the public half.
func (k *Key) Trust() sealing.Trust {
	return sealing.Trust{KeyID: k.ID(), Settings: k.Settings.Public().(ed25519.PublicKey), Recovery: k.Recovery.PublicKey().Bytes()}
}

// PEM returns one of the private keys as other programs read it.
func PEM[K *rsa.PrivateKey | ed25519.PrivateKey | *ecdh.PrivateKey](key K) []byte {
	der, _ := x509.MarshalPKCS8PrivateKey(key) // It fails only on a type that it does not know.
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})
}

// CertificatePEM returns the certificate as other programs read it.
func (k *Key) CertificatePEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: k.Certificate.Raw})
}

// PolicyPublicPEM returns the public half of Policy.
func (k *Key) PolicyPublicPEM() []byte {
	der, _ := x509.MarshalPKIXPublicKey(k.Policy.Public()) // It fails only on a type that it does not know.
	return pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der})
}

// Encode returns the file: the ID, and five PEM blocks, each under a title.
func (k *Key) Encode() []byte {
	return fmt.Appendf(nil, "Sealing key %s\nSecure Boot\n%s%sTPM policy\n%sSettings\n%sRecovery\n%s",
		k.ID(), k.CertificatePEM(), PEM(k.SecureBoot), PEM(k.Policy), PEM(k.Settings), PEM(k.Recovery))
}

// Read reads the file that Encode wrote.
func Read(path string) (*Key, error) {
	if strings.Contains(path, "-----BEGIN") {
		return nil, problem.Problem{Field: "--sealing-key", Cause: "this is a key, not the name of a file", Remedy: "name its file"}
	}
	text, err := textfile.Read(path, 64<<10)
	if err != nil {
		return nil, err
	}
	title, _, _ := strings.Cut(string(text), "-----BEGIN")
	next := func() []byte {
		var block *pem.Block
		if block, text = pem.Decode(text); block == nil {
			return nil
		}
		return block.Bytes
	}
	var k Key
	k.Certificate, _ = x509.ParseCertificate(next()) // Each failure leaves nil.
	k.SecureBoot = parse[*rsa.PrivateKey](next())
	k.Policy = parse[*rsa.PrivateKey](next())
	k.Settings = parse[ed25519.PrivateKey](next())
	k.Recovery = parse[*ecdh.PrivateKey](next())
	if k.Certificate == nil || k.SecureBoot == nil || k.Policy == nil || k.Settings == nil || k.Recovery == nil ||
		!k.SecureBoot.PublicKey.Equal(k.Certificate.PublicKey) || !strings.Contains(title, k.ID()) {
		return nil, problem.Problem{File: path, Cause: "it is not a sealing key, or is damaged",
			Remedy: "name the sealing key that 'imgbuild cluster init' or 'imgbuild release keygen' wrote, or restore it from your backup"}
	}
	return &k, nil
}

func parse[K *rsa.PrivateKey | ed25519.PrivateKey | *ecdh.PrivateKey](der []byte) K {
	parsed, _ := x509.ParsePKCS8PrivateKey(der)
	key, _ := parsed.(K)
	return key
}
