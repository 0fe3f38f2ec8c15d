package clusterdir

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"path/filepath"

	"imgbuild/internal/text/problem"
	"imgbuild/internal/text/textfile"
	"imgbuild/pkg/internal/input/field"
)

// maxBundleSize leaves room for the pools in the ConfigMap that nodes read.
const maxBundleSize = 256 << 10

// readBundle returns the certificates of ca_bundle as plain PEM, each once.
func (s settings) readBundle() (string, error) {
	if s.caBundle == "" {
		return "", nil
	}
	dir := filepath.Dir(s.path)
	path := filepath.Join(dir, s.caBundle)
	if !filepath.IsLocal(s.caBundle) || leadsOutside(path, dir) {
		return "", problem.Problem{File: s.path, Line: s.caBundleLine, Field: "ca_bundle",
			Cause:  fmt.Sprintf("%.200q is not a path inside the cluster directory", s.caBundle),
			Remedy: "copy the file there and give its name, so that every checkout has it"}
	}
	data, err := textfile.ReadBytes(path, maxBundleSize)
	if err != nil {
		return "", problem.At(s.path, s.caBundleLine, "ca_bundle", err)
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

func leadsOutside(path, dir string) bool {
	realPath, pathErr := filepath.EvalSymlinks(absolute(path))
	realDir, dirErr := filepath.EvalSymlinks(absolute(dir))
	return pathErr == nil && dirErr == nil && !field.Within(realPath, realDir)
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
