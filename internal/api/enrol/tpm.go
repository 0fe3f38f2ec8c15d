package enrol

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"

	"github.com/google/go-tpm/tpm2"
)

// TPMKey is a device key that never leaves a TPM.
type TPMKey interface {
	crypto.Signer
	// PublicArea and EndorsementKey return a TPMT_PUBLIC.
	PublicArea() []byte
	EndorsementKey() []byte
	Activate(credential, encryptedSecret []byte) ([]byte, error)
}

// TPMProof shows that the device key is in the TPM with that endorsement key.
type TPMProof struct {
	EndorsementKey []byte `json:"endorsementKey"`
	// Secret is what the TPM has made of a Challenge.
	Secret []byte `json:"secret,omitempty"`
}

// Challenge is the result of TPM2_MakeCredential. Only a TPM that has both keys can open it.
type Challenge struct {
	Credential      []byte `json:"credential"`
	EncryptedSecret []byte `json:"encryptedSecret"`
}

// ErrTPM marks a failure of the machine's own TPM.
var ErrTPM = errors.New("the TPM fails")

var errBadEndorsementKey = errors.New("the TPM's endorsement key is not an RSA key of 2048 to 4096 bits")

func parseEndorsementKey(area []byte) (*tpm2.TPMTPublic, *rsa.PublicKey, error) {
	public, err := tpm2.Unmarshal[tpm2.TPMTPublic](area)
	if err != nil {
		return nil, nil, errBadEndorsementKey
	}
	parsed, _ := tpm2.Pub(*public) // A failure leaves nil.
	key, isRSA := parsed.(*rsa.PublicKey)
	if !isRSA || key.N.BitLen() < 2048 || key.N.BitLen() > 4096 {
		return nil, nil, errBadEndorsementKey
	}
	return public, key, nil
}

// EndorsementID names a TPM: it is the SHA-256 of its endorsement key in DER, as other tools print it too.
func EndorsementID(area []byte) (string, error) {
	_, key, err := parseEndorsementKey(area)
	if err != nil {
		return "", err
	}
	der, err := x509.MarshalPKIXPublicKey(key)
	return fmt.Sprintf("%x", sha256.Sum256(der)), err
}

func signInTPM(key crypto.Signer, message []byte) ([]byte, error) {
	digest := sha256.Sum256(message)
	signature, err := key.Sign(nil, digest[:], crypto.SHA256)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrTPM, err)
	}
	return signature, nil
}

// holdsForTPM takes only a key that its TPM has made, and cannot give away.
func (p Proof) holdsForTPM(message []byte) bool {
	public, err := tpm2.Unmarshal[tpm2.TPMTPublic](p.Key)
	if err != nil {
		return false
	}
	parsed, _ := tpm2.Pub(*public) // A failure leaves nil.
	key, isECDSA := parsed.(*ecdsa.PublicKey)
	digest, is := sha256.Sum256(message), public.ObjectAttributes
	return isECDSA && is.FixedTPM && is.FixedParent && is.SensitiveDataOrigin && public.NameAlg == tpm2.TPMAlgSHA256 &&
		ecdsa.VerifyASN1(key, digest[:], p.Signature)
}

// Attest returns the EndorsementID of a verified request from a TPM, or else the challenge that it must answer first.
//
// The secret follows from the two keys and serverKey, so replicas share no state. A copy of it is of no use to
// others, since each request is also signed with the device key.
func (r Request) Attest(serverKey []byte) (id string, challenge *Challenge, err error) {
	endorsement, _, err := parseEndorsementKey(r.TPM.EndorsementKey)
	if err != nil {
		return "", nil, err
	}
	if id, err = EndorsementID(r.TPM.EndorsementKey); err != nil {
		return "", nil, err
	}
	secret, err := hkdf.Expand(sha256.New, serverKey, id+KeyID(r.Device.Key), sha256.Size)
	if err != nil || hmac.Equal(secret, r.TPM.Secret) {
		return id, nil, err
	}
	challenge, err = newChallenge(endorsement, r.Device.Key, secret)
	return "", challenge, err
}

func newChallenge(endorsement *tpm2.TPMTPublic, deviceArea, secret []byte) (*Challenge, error) {
	device, err := tpm2.Unmarshal[tpm2.TPMTPublic](deviceArea)
	if err != nil {
		return nil, err
	}
	name, err := tpm2.ObjectName(device)
	if err != nil {
		return nil, err
	}
	// The sender chooses only the key itself. All else is as the standard template has it.
	standard := tpm2.RSAEKTemplate
	standard.Unique = endorsement.Unique
	key, err := tpm2.ImportEncapsulationKey(&standard)
	if err != nil {
		return nil, err
	}
	var c Challenge
	c.Credential, c.EncryptedSecret, err = tpm2.CreateCredential(rand.Reader, key, name.Buffer, secret)
	return &c, err
}
