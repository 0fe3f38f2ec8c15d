package kubelet

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"time"

	"imgbuild/internal/sys/atomicfile"
	"imgbuild/internal/sys/fileio"
)

// ServingCertPath links to the certificate and key that the kubelet serves with. Without it, the kubelet asks for another.
const ServingCertPath = CertDir + "/kubelet-server-current.pem"

// StoreCertificate puts a client certificate and its key into the kubelet's own store, where it is rotated.
// The kubelet reads it at its next start.
func StoreCertificate(root string, pair []byte) error {
	link := filepath.Join(root, CurrentCertPath)
	dir, name := filepath.Dir(link), "kubelet-client-"+time.Now().Format("2006-01-02-15-04-05")+".pem"
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if err := atomicfile.Write(filepath.Join(dir, name), pair, 0o600); err != nil {
		return err
	}
	// The rename leaves no moment without a certificate.
	next := link + ".next"
	if err := errors.Join(fileio.Remove(next), os.Symlink(name, next)); err != nil {
		return err
	}
	return errors.Join(os.Rename(next, link), atomicfile.Sync(dir))
}

// Trusts reports whether the kubelet trusts exactly these CAs, of the API server and of its own callers.
func Trusts(root string, cas []byte) bool {
	access, err := readKubeconfig(root)
	return err == nil && bytes.Equal(access.CA, cas) && fileio.Text(root, CAPath) == string(bytes.TrimSpace(cas))
}

// SetCAs has the kubelet trust these CAs from its next start.
func SetCAs(root string, cas []byte) error {
	access, err := readKubeconfig(root)
	if err != nil {
		return err
	}
	if _, err := fileio.Keep(filepath.Join(root, CAPath), cas, 0o644); err != nil {
		return err
	}
	access.CA = cas
	return keepKubeconfig(filepath.Join(root, KubeconfigPath), access)
}

// SetServer has the kubelet talk to another address from its next start.
func SetServer(root, server string) error {
	access, err := readKubeconfig(root)
	if err != nil {
		return err
	}
	access.Server, access.ServerName = server, ""
	return keepKubeconfig(filepath.Join(root, KubeconfigPath), access)
}
