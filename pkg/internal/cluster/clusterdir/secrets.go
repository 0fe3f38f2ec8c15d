package clusterdir

import (
	"crypto"
	"crypto/x509"
	"fmt"
	"path/filepath"

	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"imgbuild/internal/api/clusterkeys"
	"imgbuild/internal/api/clustertls"
	"imgbuild/internal/api/joinfile"
	"imgbuild/internal/text/problem"
	"imgbuild/internal/text/textfile"
)

// pkiDirOnNode is where kubeadm looks for the CAs.
const pkiDirOnNode = "/etc/kubernetes/pki"

const restoreRemedy = "restore it from your backup"

// ControlPlaneFiles returns the CAs, the service-account key and the encryption keys at their paths on a
// control plane. Whoever has them is a cluster admin.
func (c *Cluster) ControlPlaneFiles() ([]File, error) {
	var problems problem.List
	signers, err := c.Authorities()
	problems.Add(err)
	keyring, err := c.Keyring()
	problems.Add(err)
	if err := problems.Err(); err != nil {
		return nil, err
	}
	var files []File
	for _, file := range signers.Files() {
		files = append(files, File(file))
	}
	if !keyring.IsEmpty() {
		files = append(files, File{Path: clusterkeys.KeyringSeedPath, Data: keyring.Encode(), Mode: 0o600})
	}
	return files, nil
}

// Authorities returns what the control planes sign with and trust. During a rotation, that depends on its phase.
func (c *Cluster) Authorities() (signers clusterkeys.Authorities, err error) {
	dir, err := c.secretPath("")
	if err != nil {
		return signers, err
	}
	if rotation, found, err := c.Rotation(); found || err != nil {
		return rotation.Authorities(), err
	}
	var problems problem.List
	for _, authority := range authorities {
		ca, err := readKeyPair(filepath.Join(dir, authority.stem))
		if err != nil {
			problems.Add(err)
			continue
		}
		if authority == clusterAuthority && joinfile.Pin(ca.cert) != joinfile.Pin(c.ca) {
			problems.Add(c.foreignSecret(filepath.Join(dir, publicCAFile)))
		}
		signer := authority.in(&signers)
		signer.Trusted, signer.Key, err = ca.encode()
		problems.Add(err)
	}
	key, err := readKey(filepath.Join(dir, serviceAccountKeys+".key"))
	if err == nil {
		signers.ServiceAccount.Key, signers.ServiceAccount.Trusted, err = encodeKeys(key)
	}
	problems.Add(err)
	history, err := clustertls.ReadHistory(dir)
	problems.Add(err)
	signers.History = encodeCerts(history)
	return signers, problems.Err()
}

func (c *Cluster) foreignSecret(path string) error {
	if len(c.history) > 0 {
		return problem.Problem{File: path,
			Cause:  "it belongs to another cluster than " + filepath.Join(c.dir, publicCAFile) + ", or is from before its CAs were rotated",
			Remedy: "get secrets/ from whoever ran 'imgbuild cluster rotate-ca', or run that again here if it was interrupted"}
	}
	return problem.Problem{File: path,
		Cause:  "it belongs to another cluster than " + filepath.Join(c.dir, publicCAFile),
		Remedy: "restore this cluster's secrets from your backup"}
}

func readKeyPair(stem string) (keyPair, error) {
	ca, err := readCA(stem + ".crt")
	if err != nil {
		return keyPair{}, err
	}
	key, err := readKey(stem + ".key")
	if err != nil {
		return keyPair{}, err
	}
	if public, ok := key.Public().(interface{ Equal(crypto.PublicKey) bool }); !ok || !public.Equal(ca.PublicKey) {
		return keyPair{}, problem.Problem{File: stem + ".key",
			Cause: fmt.Sprintf("it is not the key of %s.crt", filepath.Base(stem)), Remedy: restoreRemedy}
	}
	return keyPair{ca, key}, nil
}

func readCA(path string) (*x509.Certificate, error) {
	text, err := textfile.Read(path, maxFileSize)
	if err != nil {
		return nil, err
	}
	certs, err := cert.ParseCertsPEM(text)
	if err != nil || len(certs) != 1 || !certs[0].IsCA {
		return nil, problem.Problem{File: path, Cause: "it does not hold one CA certificate in PEM form", Remedy: restoreRemedy}
	}
	return certs[0], nil
}

func readKey(path string) (crypto.Signer, error) {
	text, err := textfile.Read(path, maxFileSize)
	if err != nil {
		return nil, err
	}
	key, err := keyutil.ParsePrivateKeyPEM(text)
	signer, ok := key.(crypto.Signer)
	if err != nil || !ok {
		return nil, problem.Problem{File: path, Cause: "it does not hold a private key in PEM form", Remedy: restoreRemedy}
	}
	return signer, nil
}
