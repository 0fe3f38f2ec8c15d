package clusterkeys

import (
	"crypto"
	"crypto/sha256"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"

	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"imgbuild/internal/api/clustertls"
)

// SigningCAPath has only the CA that signs, because the controller manager refuses a file with two. It exists from
// the start of the first rotation.
const SigningCAPath = clustertls.PKIDir + "/signing-ca.crt"

const historyPath = clustertls.PKIDir + "/" + clustertls.HistoryFile

// OptionalPaths are the files of an image that only some clusters have.
var OptionalPaths = []string{KeyringSeedPath, SigningCAPath, historyPath}

// Authorities are the CAs of a cluster, and the key that signs its service-account tokens.
type Authorities struct {
	Cluster        Signer `json:"cluster"`
	FrontProxy     Signer `json:"frontProxy"`
	Etcd           Signer `json:"etcd"`
	ServiceAccount Signer `json:"serviceAccount"`
	// History is the content of clustertls.HistoryFile.
	History []byte `json:"history,omitempty"`
}

// Signer is a private key, and all that is trusted beside it. Both are PEM.
type Signer struct {
	Key []byte `json:"key"`
	// Trusted starts with the certificate or the public half of Key. During a rotation, another follows.
	Trusted []byte `json:"trusted"`
}

// File is a file on a control plane.
type File struct {
	Path string
	Data []byte
	Mode fs.FileMode
}

// place is where kubeadm looks for a Signer.
type place struct {
	signer       *Signer
	trusted, key string
}

func (a *Authorities) places() []place {
	const dir = clustertls.PKIDir + "/"
	return []place{
		{&a.Cluster, dir + "ca.crt", dir + "ca.key"},
		{&a.FrontProxy, dir + "front-proxy-ca.crt", dir + "front-proxy-ca.key"},
		{&a.Etcd, dir + "etcd/ca.crt", dir + "etcd/ca.key"},
		{&a.ServiceAccount, dir + "sa.pub", dir + "sa.key"},
	}
}

// Files returns the authorities at their paths on a control plane.
func (a Authorities) Files() (files []File) {
	for _, p := range a.places() {
		files = append(files, File{p.trusted, p.signer.Trusted, 0o644}, File{p.key, p.signer.Key, 0o600})
	}
	if a.IsRotated() {
		files = append(files, File{SigningCAPath, a.SigningCA(), 0o644})
	}
	if len(a.History) > 0 {
		files = append(files, File{historyPath, a.History, 0o644})
	}
	return files
}

// ReadAuthorities returns those of the control plane under root.
func ReadAuthorities(root string) (a Authorities, err error) {
	for _, p := range a.places() {
		var trustedErr, keyErr error
		p.signer.Trusted, trustedErr = os.ReadFile(filepath.Join(root, p.trusted))
		p.signer.Key, keyErr = os.ReadFile(filepath.Join(root, p.key))
		if err := errors.Join(trustedErr, keyErr); err != nil {
			return a, err
		}
	}
	if a.History, err = os.ReadFile(filepath.Join(root, historyPath)); errors.Is(err, fs.ErrNotExist) {
		return a, nil
	}
	return a, err
}

// IsRotated reports whether a rotation has ever begun.
func (a Authorities) IsRotated() bool {
	return len(a.History) > 0 || len(blocks(a.Cluster.Trusted)) > 1
}

// SigningCA returns the certificate of the cluster's CA that signs, as PEM.
func (a Authorities) SigningCA() []byte {
	if first, _ := pem.Decode(a.Cluster.Trusted); first != nil {
		return pem.EncodeToMemory(first)
	}
	return nil
}

// AlsoTrusting returns authorities that sign as a does, and accept what other has signed too.
func (a Authorities) AlsoTrusting(other Authorities) Authorities {
	theirs := other.places()
	for i, p := range a.places() {
		p.signer.Trusted = slices.Concat(p.signer.Trusted, theirs[i].signer.Trusted)
	}
	return a
}

// Digest changes with what is trusted, and with what signs. It is made from the public parts alone.
func (a Authorities) Digest() string {
	hash := sha256.New()
	for _, p := range a.places() {
		fmt.Fprintf(hash, "%x\n", blocks(p.signer.Trusted))
	}
	return hex.EncodeToString(hash.Sum(nil)[:16])
}

// String keeps the keys out of any message that prints Authorities.
func (a Authorities) String() string { return a.Digest() }

func blocks(text []byte) (contents [][]byte) {
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		contents = append(contents, block.Bytes)
	}
	return contents
}

// Check fails unless each key belongs to what is trusted first. A control plane could not start with any other.
func (a Authorities) Check() error {
	for _, p := range a.places() {
		// The parsers' messages are dropped, as they may quote a key.
		private, _ := keyutil.ParsePrivateKeyPEM(p.signer.Key)
		trusted, _ := keyutil.ParsePublicKeysPEM(p.signer.Trusted)
		signer, isSigner := private.(crypto.Signer)
		if !isSigner || len(trusted) == 0 {
			return fmt.Errorf("%s or %s is damaged", path.Base(p.key), path.Base(p.trusted))
		}
		if public, ok := signer.Public().(interface{ Equal(crypto.PublicKey) bool }); !ok || !public.Equal(trusted[0]) {
			return fmt.Errorf("%s is not the key of %s", path.Base(p.key), path.Base(p.trusted))
		}
	}
	if _, err := cert.ParseCertsPEM(a.History); err != nil && len(a.History) > 0 {
		return fmt.Errorf("%s is damaged", clustertls.HistoryFile)
	}
	return nil
}
