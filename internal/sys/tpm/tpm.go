// Package tpm is what a node asks of its TPM itself. Sealing the disk is left to systemd.
package tpm

import (
	"crypto/sha256"
	"errors"
	"fmt"

	"github.com/google/go-tpm/tpm2"
	"github.com/google/go-tpm/tpm2/transport"
	"github.com/google/go-tpm/tpm2/transport/linuxtpm"
)

// Device is the kernel's resource manager for a TPM 2.0.
const Device = "/dev/tpmrm0"

// Opener connects to a TPM.
type Opener func() (transport.TPMCloser, error)

// Machine is the TPM of this machine.
var Machine Opener = func() (transport.TPMCloser, error) { return linuxtpm.Open(Device) }

func (open Opener) with(work func(transport.TPM) error) error {
	device, err := open()
	if err != nil {
		return fmt.Errorf("cannot open the TPM: %w", err)
	}
	return errors.Join(work(device), device.Close())
}

// Extend measures a word into the SHA-256 bank of a PCR, as systemd does with a boot phase.
func (open Opener) Extend(pcr uint, word string) error {
	digest := sha256.Sum256([]byte(word))
	return open.with(func(device transport.TPM) error {
		_, err := tpm2.PCRExtend{
			PCRHandle: tpm2.AuthHandle{Handle: tpm2.TPMHandle(pcr), Auth: tpm2.PasswordAuth(nil)},
			Digests:   tpm2.TPMLDigestValues{Digests: []tpm2.TPMTHA{{HashAlg: tpm2.TPMAlgSHA256, Digest: digest[:]}}},
		}.Execute(device)
		return err
	})
}

// ErrNoBank means that the firmware has switched the SHA-256 bank off.
var ErrNoBank = errors.New("the TPM has no SHA-256 bank")

// Read returns a PCR of the SHA-256 bank.
func (open Opener) Read(pcr uint) (value []byte, err error) {
	err = open.with(func(device transport.TPM) error {
		selection := tpm2.TPMSPCRSelection{Hash: tpm2.TPMAlgSHA256, PCRSelect: tpm2.PCClientCompatible.PCRs(pcr)}
		answer, err := tpm2.PCRRead{PCRSelectionIn: tpm2.TPMLPCRSelection{PCRSelections: []tpm2.TPMSPCRSelection{selection}}}.Execute(device)
		if err != nil {
			return err
		}
		if len(answer.PCRValues.Digests) == 0 {
			return ErrNoBank
		}
		value = answer.PCRValues.Digests[0].Buffer
		return nil
	})
	return value, err
}
