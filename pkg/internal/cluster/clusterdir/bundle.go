package clusterdir

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"fmt"

	"imgbuild/internal/text/problem"
	"imgbuild/internal/text/textfile"
)

// maxBundleSize leaves room for the pools in the ConfigMap that nodes read.
const maxBundleSize = 256 << 10

// readBundle returns the certificates of a file as plain PEM, each once.
func readBundle(file fileName) (string, error) {
	if file.name == "" {
		return "", nil
	}
	path, err := file.path()
	if err != nil {
		return "", err
	}
	data, err := textfile.ReadBytes(path, maxBundleSize)
	if err != nil {
		return "", file.problem(err)
	}
	// Windows exports a certificate as DER unless it is told otherwise.
	if certificate, err := x509.ParseCertificate(data); err == nil {
		data = encodeCert(certificate)
	}
	text, err := textfile.DecodeASCII(data)
	if err != nil || !bytes.Contains(text, pemBegin) {
		return "", problem.Problem{File: path, Cause: "it holds no certificate", Remedy: "save the CA certificates in PEM form"}
	}
	return parseBundle(path, text)
}

var pemBegin = []byte("-----BEGIN")

// parseBundle goes block by block, since pem.Decode would pass over a damaged one.
func parseBundle(path string, text []byte) (string, error) {
	var bundle []byte
	var problems problem.List
	seen := map[string]bool{}
	parts := bytes.Split(text, pemBegin)
	line := 1 + bytes.Count(parts[0], []byte("\n"))
	for _, part := range parts[1:] {
		if certificate, err := parseAuthority(append(bytes.Clone(pemBegin), part...)); err != nil {
			problems.Add(problem.At(path, line, "", err))
		} else if !seen[string(certificate.Raw)] {
			seen[string(certificate.Raw)] = true
			bundle = append(bundle, encodeCert(certificate)...)
		}
		line += bytes.Count(part, []byte("\n"))
	}
	return string(bundle), problems.Err()
}

func parseAuthority(text []byte) (*x509.Certificate, error) {
	damaged := problem.New("this block is not a whole certificate", "copy it again, from BEGIN CERTIFICATE to END CERTIFICATE")
	block, _ := pem.Decode(text)
	if block == nil {
		return nil, damaged
	}
	if block.Type != "CERTIFICATE" {
		return nil, problem.New(fmt.Sprintf("this block is a %.40q, and every node can read the bundle", block.Type), "keep only CA certificates in the file")
	}
	certificate, err := x509.ParseCertificate(block.Bytes)
	if err != nil {
		return nil, damaged
	}
	// A root of version 1 has no way to say that it is a CA.
	if !certificate.IsCA && (certificate.Version > 1 || !bytes.Equal(certificate.RawIssuer, certificate.RawSubject)) {
		return nil, problem.New(fmt.Sprintf("the certificate %.100q is not a CA's", certificate.Subject.String()), "put the CA that signed it in its place")
	}
	return certificate, nil
}
