package clustertls

import (
	"bytes"
	"crypto/x509"
	"path/filepath"
	"slices"

	"k8s.io/client-go/util/cert"

	"imgbuild/internal/api/joinfile"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/text/problem"
	"imgbuild/internal/text/textfile"
)

// HistoryFile is beside ca.crt once the CA has been rotated. It has each CA as its predecessor has certified it, and
// then each former CA's own certificate, both newest first. Servers show all of it, so that a client which knows only
// a former CA can follow. It makes nobody trust a former CA.
const HistoryFile = "ca-history.crt"

const maxHistorySize = 1 << 20

// ReadHistory returns the certificates of the HistoryFile in dir, or none if there is no such file.
func ReadHistory(dir string) ([]*x509.Certificate, error) {
	path := filepath.Join(dir, HistoryFile)
	if !fileio.Exists(path) {
		return nil, nil
	}
	text, err := textfile.Read(path, maxHistorySize)
	if err != nil {
		return nil, err
	}
	history, err := cert.ParseCertsPEM(text)
	// The parser passes over a damaged block, which would break the chain unnoticed.
	if err != nil || len(history) != bytes.Count(text, []byte("-----BEGIN")) {
		return nil, problem.Problem{File: path, Cause: "it does not hold certificates in PEM form", Remedy: "restore it from git or your backup"}
	}
	return history, nil
}

// FormerCAs returns the CAs that a history has left behind, newest first.
func FormerCAs(history []*x509.Certificate) []*x509.Certificate {
	return slices.DeleteFunc(slices.Clone(history), func(ca *x509.Certificate) bool { return !bytes.Equal(ca.RawSubject, ca.RawIssuer) })
}

// Pins returns the pin of each CA.
func Pins(cas []*x509.Certificate) (pins []string) {
	for _, ca := range cas {
		pins = append(pins, joinfile.Pin(ca))
	}
	return pins
}

// Pool returns the certificates as a pool.
func Pool(certificates ...*x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, certificate := range certificates {
		pool.AddCert(certificate)
	}
	return pool
}
