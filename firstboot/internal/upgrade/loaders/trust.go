package loaders

import (
	"bytes"
	"crypto/x509"
	"debug/pe"
	"encoding/asn1"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"imgbuild/internal/text/problem"
)

const (
	secureBootVariable = "sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"
	databaseVariable   = "sys/firmware/efi/efivars/db-d719b2cb-3d3a-4596-a3bc-dad00e67656f"
)

// CheckTrusted fails for a shim from a CA that the machine below root does not know, as when its firmware predates
// Microsoft's CA of 2023. It compares names only: the release's signature vouches for the file, and the firmware checks the rest.
func CheckTrusted(root string, shim []byte) error {
	if enforcing, _ := os.ReadFile(filepath.Join(root, secureBootVariable)); !bytes.HasSuffix(enforcing, []byte{1}) {
		return nil
	}
	database, err := os.ReadFile(filepath.Join(root, databaseVariable))
	if err != nil {
		return err
	}
	signers, err := signersOf(shim)
	if err != nil {
		return fmt.Errorf("cannot read the new shim's signatures: %w", err)
	}
	var issuers []string
	for _, signer := range signers {
		if bytes.Contains(database, signer.RawIssuer) {
			return nil
		}
		issuers = append(issuers, signer.Issuer.CommonName)
	}
	return problem.Errorf("the firmware does not trust the new shim, which is signed by %q", issuers).
		WithRemedy("update the firmware, or add that CA to its Secure Boot database")
}

// signedData is as much of PKCS #7 as leads to the certificates.
type signedData struct {
	Kind    asn1.ObjectIdentifier
	Content struct {
		Version          int
		Digests, Content asn1.RawValue
		Certificates     asn1.RawValue `asn1:"tag:0"`
	} `asn1:"explicit,tag:0"`
}

// signersOf returns the signing certificate of each of a UEFI program's signatures.
func signersOf(program []byte) (signers []*x509.Certificate, err error) {
	const entryHeader, alignment = 8, 8
	file, err := pe.NewFile(bytes.NewReader(program))
	if err != nil {
		return nil, err
	}
	header, is64Bit := file.OptionalHeader.(*pe.OptionalHeader64)
	if !is64Bit {
		return nil, errors.New("it is no 64-bit program")
	}
	start := int(header.DataDirectory[pe.IMAGE_DIRECTORY_ENTRY_SECURITY].VirtualAddress)
	for start > 0 && start+entryHeader < len(program) {
		var signature signedData
		if _, err := asn1.Unmarshal(program[start+entryHeader:], &signature); err != nil {
			return nil, err
		}
		chain, err := x509.ParseCertificates(signature.Content.Certificates.Bytes)
		if err != nil {
			return nil, err
		}
		signers = append(signers, slices.DeleteFunc(chain, func(c *x509.Certificate) bool { return c.IsCA })...)
		length := max(int(binary.LittleEndian.Uint32(program[start:])), entryHeader)
		start += (length + alignment - 1) / alignment * alignment
	}
	return signers, nil
}
