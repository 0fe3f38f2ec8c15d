package tpm

import (
	"crypto"
	"encoding/asn1"
	"fmt"
	"io"
	"math/big"

	"github.com/google/go-tpm/tpm2"
	"github.com/google/go-tpm/tpm2/transport"
)

// SeedSize is the size of a Key's seed.
const SeedSize = 32

// endorsementHandle is where a TPM's maker may have stored the RSA endorsement key, which takes seconds to derive.
const endorsementHandle = tpm2.TPMHandle(0x81010001)

// Key is a P-256 signing key that never leaves its TPM. The TPM derives it from its own endorsement seed and from a
// seed on the encrypted disk. So it needs both, and it stays the same when the TPM is cleared.
type Key struct {
	open   Opener
	seed   []byte
	public tpm2.TPMTPublic
}

// Key returns the key of a seed.
func (open Opener) Key(seed []byte) (*Key, error) {
	k := &Key{open: open, seed: seed}
	return k, k.use(func(_ transport.TPM, loaded loadedKey) error {
		k.public = loaded.public
		return nil
	})
}

type loadedKey struct {
	handle tpm2.NamedHandle
	public tpm2.TPMTPublic
}

func (k *Key) use(work func(transport.TPM, loadedKey) error) error {
	scheme := tpm2.NewTPMUAsymScheme(tpm2.TPMAlgECDSA, &tpm2.TPMSSigSchemeECDSA{HashAlg: tpm2.TPMAlgSHA256})
	template := tpm2.TPMTPublic{
		Type: tpm2.TPMAlgECC, NameAlg: tpm2.TPMAlgSHA256,
		ObjectAttributes: tpm2.TPMAObject{FixedTPM: true, FixedParent: true, SensitiveDataOrigin: true, UserWithAuth: true, NoDA: true, SignEncrypt: true},
		Parameters: tpm2.NewTPMUPublicParms(tpm2.TPMAlgECC,
			&tpm2.TPMSECCParms{CurveID: tpm2.TPMECCNistP256, Scheme: tpm2.TPMTECCScheme{Scheme: tpm2.TPMAlgECDSA, Details: scheme}}),
		Unique: tpm2.NewTPMUPublicID(tpm2.TPMAlgECC, &tpm2.TPMSECCPoint{X: tpm2.TPM2BECCParameter{Buffer: k.seed}}),
	}
	return k.open.with(func(device transport.TPM) error {
		return withPrimary(device, template, func(loaded loadedKey) error { return work(device, loaded) })
	})
}

func withPrimary(device transport.TPM, template tpm2.TPMTPublic, work func(loadedKey) error) error {
	created, err := tpm2.CreatePrimary{PrimaryHandle: tpm2.TPMRHEndorsement, InPublic: tpm2.New2B(template)}.Execute(device)
	if err != nil {
		return fmt.Errorf("the TPM makes no key in its endorsement hierarchy: %w", err)
	}
	defer func() { _, _ = tpm2.FlushContext{FlushHandle: created.ObjectHandle}.Execute(device) }() // Closing the device does it too.
	public, err := created.OutPublic.Contents()
	if err != nil {
		return err
	}
	return work(loadedKey{tpm2.NamedHandle{Handle: created.ObjectHandle, Name: created.Name}, *public})
}

func withEndorsementKey(device transport.TPM, work func(loadedKey) error) error {
	if stored, err := (tpm2.ReadPublic{ObjectHandle: endorsementHandle}).Execute(device); err == nil {
		if public, err := stored.OutPublic.Contents(); err == nil {
			return work(loadedKey{tpm2.NamedHandle{Handle: endorsementHandle, Name: stored.Name}, *public})
		}
	}
	return withPrimary(device, tpm2.RSAEKTemplate, work)
}

// EndorsementKey returns the public area of the TPM's RSA endorsement key.
func (open Opener) EndorsementKey() (area []byte, err error) {
	err = open.with(func(device transport.TPM) error {
		return withEndorsementKey(device, func(loaded loadedKey) error {
			area = tpm2.Marshal(loaded.public)
			return nil
		})
	})
	return area, err
}

// PublicArea returns the key's TPMT_PUBLIC.
func (k *Key) PublicArea() []byte { return tpm2.Marshal(k.public) }

// Public implements crypto.Signer.
func (k *Key) Public() crypto.PublicKey {
	public, _ := tpm2.Pub(k.public) // The TPM has made it from our template.
	return public
}

// Sign implements crypto.Signer, for a SHA-256 digest.
func (k *Key) Sign(_ io.Reader, digest []byte, _ crypto.SignerOpts) (signature []byte, err error) {
	err = k.use(func(device transport.TPM, loaded loadedKey) error {
		signed, err := tpm2.Sign{
			KeyHandle: loaded.handle, Digest: tpm2.TPM2BDigest{Buffer: digest}, Validation: tpm2.TPMTTKHashCheck{Tag: tpm2.TPMSTHashCheck, Hierarchy: tpm2.TPMRHNull},
		}.Execute(device)
		if err != nil {
			return err
		}
		parts, err := signed.Signature.Signature.ECDSA()
		if err != nil {
			return err
		}
		signature, err = asn1.Marshal(struct{ R, S *big.Int }{new(big.Int).SetBytes(parts.SignatureR.Buffer), new(big.Int).SetBytes(parts.SignatureS.Buffer)})
		return err
	})
	return signature, err
}

// Activate decrypts a credential. A TPM does that only if it has both this key and the endorsement key that it was made for.
func (k *Key) Activate(credential, encryptedSecret []byte) (secret []byte, err error) {
	allow := func(device transport.TPM, session tpm2.TPMISHPolicy, nonce tpm2.TPM2BNonce) error {
		_, err := tpm2.PolicySecret{AuthHandle: tpm2.TPMRHEndorsement, PolicySession: session, NonceTPM: nonce}.Execute(device)
		return err
	}
	err = k.use(func(device transport.TPM, own loadedKey) error {
		return withEndorsementKey(device, func(endorsement loadedKey) error {
			const nonceSize = 16
			answer, err := tpm2.ActivateCredential{
				ActivateHandle: own.handle,
				KeyHandle:      tpm2.AuthHandle{Handle: endorsement.handle.Handle, Name: endorsement.handle.Name, Auth: tpm2.Policy(tpm2.TPMAlgSHA256, nonceSize, allow)},
				CredentialBlob: tpm2.TPM2BIDObject{Buffer: credential},
				Secret:         tpm2.TPM2BEncryptedSecret{Buffer: encryptedSecret},
			}.Execute(device)
			if err == nil {
				secret = answer.CertInfo.Buffer
			}
			return err
		})
	})
	return secret, err
}
