package clusterdir

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"time"

	"k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/keyutil"

	"imgbuild/internal/api/clusterkeys"
	"imgbuild/pkg/internal/cluster/client"
	"imgbuild/pkg/nodeconfig"
)

const (
	// backdate lets a machine whose clock is behind accept the certificates.
	backdate = 30 * 24 * time.Hour
	lifetime = 10 * 365 * 24 * time.Hour

	// adminGroup is bound to cluster-admin by kubeadm. Unlike a member of system:masters,
	// which no authorizer is asked about, a member of it can be revoked.
	adminGroup = "kubeadm:cluster-admins"
	adminUser  = "kubernetes-admin"

	// serviceAccountKeys is the stem of the pair that signs service-account tokens.
	serviceAccountKeys = "sa"
)

// authority is a CA that kubeadm expects. Its files are STEM.crt and STEM.key.
type authority struct{ stem, stemOnNode, commonName string }

var (
	clusterAuthority = authority{"ca", "ca", "kubernetes"}
	authorities      = []authority{
		clusterAuthority,
		{"front-proxy-ca", "front-proxy-ca", "front-proxy-ca"},
		{"etcd-ca", "etcd/ca", "etcd-ca"},
	}
)

// keyPair is a certificate and its private key.
type keyPair struct {
	cert *x509.Certificate
	key  crypto.Signer
}

// newSecrets returns the files of the secrets directory, by name.
func newSecrets(settings nodeconfig.Cluster, now time.Time) (map[string][]byte, error) {
	secrets := map[string][]byte{keyringFile: clusterkeys.NewKeyring().Encode()}
	for _, authority := range authorities {
		ca, err := issue(&x509.Certificate{
			Subject:               pkix.Name{CommonName: authority.commonName},
			KeyUsage:              x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign,
			IsCA:                  true,
			BasicConstraintsValid: true,
		}, nil, now)
		if err != nil {
			return nil, err
		}
		secrets[authority.stem+".crt"], secrets[authority.stem+".key"], err = ca.encode()
		if err != nil {
			return nil, err
		}
		if authority == clusterAuthority {
			if secrets[adminFile], err = newAdminKubeconfig(settings, ca, now); err != nil {
				return nil, err
			}
		}
	}

	// RSA, because every consumer of service-account tokens can verify RS256.
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		return nil, err
	}
	secrets[serviceAccountKeys+".key"], secrets[serviceAccountKeys+".pub"], err = encodeKeys(key)
	return secrets, err
}

func newAdminKubeconfig(settings nodeconfig.Cluster, ca keyPair, now time.Time) ([]byte, error) {
	admin, err := issue(&x509.Certificate{
		Subject:               pkix.Name{CommonName: adminUser, Organization: []string{adminGroup}},
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
		BasicConstraintsValid: true,
	}, &ca, now)
	if err != nil {
		return nil, err
	}
	cert, key, err := admin.encode()
	if err != nil {
		return nil, err
	}
	return client.WriteKubeconfig(
		settings.Name, &api.Cluster{Server: "https://" + settings.Endpoint, CertificateAuthorityData: encodeCert(ca.cert)},
		settings.Name+"-admin", &api.AuthInfo{ClientCertificateData: cert, ClientKeyData: key})
}

// issue makes a key and its certificate, which is self-signed when signer is nil.
func issue(template *x509.Certificate, signer *keyPair, now time.Time) (keyPair, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return keyPair{}, err
	}
	if signer == nil {
		signer = &keyPair{template, key}
	}
	template.NotBefore, template.NotAfter = now.Add(-backdate), now.Add(lifetime)
	der, err := x509.CreateCertificate(rand.Reader, template, signer.cert, key.Public(), signer.key)
	if err != nil {
		return keyPair{}, err
	}
	cert, err := x509.ParseCertificate(der)
	return keyPair{cert, key}, err
}

func (p keyPair) encode() (cert, key []byte, err error) {
	key, err = keyutil.MarshalPrivateKeyToPEM(p.key)
	return encodeCert(p.cert), key, err
}

func encodeCert(cert *x509.Certificate) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Raw})
}

func encodeKeys(key crypto.Signer) (private, public []byte, err error) {
	private, privateErr := keyutil.MarshalPrivateKeyToPEM(key)
	der, publicErr := x509.MarshalPKIXPublicKey(key.Public())
	return private, pem.EncodeToMemory(&pem.Block{Type: keyutil.PublicKeyBlockType, Bytes: der}), errors.Join(privateErr, publicErr)
}
