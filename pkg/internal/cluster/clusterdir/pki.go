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
	"imgbuild/internal/api/clustertls"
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
type authority struct{ stem, commonName string }

var (
	clusterAuthority    = authority{"ca", "kubernetes"}
	frontProxyAuthority = authority{"front-proxy-ca", "front-proxy-ca"}
	etcdAuthority       = authority{"etcd-ca", "etcd-ca"}
	authorities         = []authority{clusterAuthority, frontProxyAuthority, etcdAuthority}
)

// in returns the authority's place among all.
func (a authority) in(all *clusterkeys.Authorities) *clusterkeys.Signer {
	switch a {
	case frontProxyAuthority:
		return &all.FrontProxy
	case etcdAuthority:
		return &all.Etcd
	}
	return &all.Cluster
}

// keyPair is a certificate and its private key.
type keyPair struct {
	cert *x509.Certificate
	key  crypto.Signer
}

// newSecrets returns the files of the secrets directory, by name.
func newSecrets(settings nodeconfig.Cluster, now time.Time) (map[string][]byte, error) {
	signers, ca, err := newAuthorities("", now)
	if err != nil {
		return nil, err
	}
	secrets := secretFiles(signers)
	secrets[keyringFile] = clusterkeys.NewKeyring().Encode()
	secrets[adminFile], err = newAdminKubeconfig(settings, ca, nil, now)
	return secrets, err
}

// newAuthorities also returns the cluster's CA. suffix ends the name of each CA.
func newAuthorities(suffix string, now time.Time) (signers clusterkeys.Authorities, clusterCA keyPair, err error) {
	for _, authority := range authorities {
		ca, err := issue(&x509.Certificate{
			Subject:               pkix.Name{CommonName: authority.commonName + suffix},
			KeyUsage:              x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign,
			IsCA:                  true,
			BasicConstraintsValid: true,
		}, nil, now)
		if err != nil {
			return signers, clusterCA, err
		}
		signer := authority.in(&signers)
		if signer.Trusted, signer.Key, err = ca.encode(); err != nil {
			return signers, clusterCA, err
		}
		if authority == clusterAuthority {
			clusterCA = ca
		}
	}
	// RSA, because every consumer of service-account tokens can verify RS256.
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err == nil {
		signers.ServiceAccount.Key, signers.ServiceAccount.Trusted, err = encodeKeys(key)
	}
	return signers, clusterCA, err
}

// secretFiles returns the authorities as files of the secrets directory, by name.
func secretFiles(signers clusterkeys.Authorities) map[string][]byte {
	files := map[string][]byte{serviceAccountKeys + ".key": signers.ServiceAccount.Key, serviceAccountKeys + ".pub": signers.ServiceAccount.Trusted}
	for _, authority := range authorities {
		signer := authority.in(&signers)
		files[authority.stem+".crt"], files[authority.stem+".key"] = signer.Trusted, signer.Key
	}
	if len(signers.History) > 0 {
		files[clustertls.HistoryFile] = signers.History
	}
	return files
}

// newAdminKubeconfig puts the CA's history after the certificate, so that the kubeconfig alone tells which cluster it is for.
func newAdminKubeconfig(settings nodeconfig.Cluster, ca keyPair, history []*x509.Certificate, now time.Time) ([]byte, error) {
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
		settings.Name+"-admin", &api.AuthInfo{ClientCertificateData: append(cert, encodeCerts(history)...), ClientKeyData: key})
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

func encodeCerts(certs []*x509.Certificate) (text []byte) {
	for _, cert := range certs {
		text = append(text, encodeCert(cert)...)
	}
	return text
}

func encodeKeys(key crypto.Signer) (private, public []byte, err error) {
	private, privateErr := keyutil.MarshalPrivateKeyToPEM(key)
	der, publicErr := x509.MarshalPKIXPublicKey(key.Public())
	return private, pem.EncodeToMemory(&pem.Block{Type: keyutil.PublicKeyBlockType, Bytes: der}), errors.Join(privateErr, publicErr)
}
