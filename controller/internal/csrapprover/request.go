package csrapprover

import (
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"net/netip"
	"slices"
	"strings"

	certificatesv1 "k8s.io/api/certificates/v1"

	"imgbuild/controller/internal/admission"
)

const (
	nodePrefix = "system:node:"
	nodesGroup = "system:nodes"
	// The API server notes the requester's certificate under credentialIDKey.
	credentialIDKey   = "authentication.kubernetes.io/credential-id"
	fingerprintPrefix = "X509SHA256="

	maxSANs    = 128
	minRSABits = 2048
)

// request is a well-formed CSR of a kubelet.
type request struct {
	requester
	// name is the node's that it asks for.
	name      string
	keyDigest string
	dnsNames  []string
	addresses []netip.Addr
}

// requester is who made a CSR, as the API server has vouched.
type requester struct {
	user   string
	groups []string
	// fingerprint is of the certificate that it used, if any.
	fingerprint string
}

func requesterOf(csr *certificatesv1.CertificateSigningRequest) requester {
	r := requester{user: csr.Spec.Username, groups: csr.Spec.Groups}
	for _, id := range csr.Spec.Extra[credentialIDKey] {
		if fingerprint, found := strings.CutPrefix(id, fingerprintPrefix); found {
			r.fingerprint = fingerprint
		}
	}
	return r
}

// node returns the requester's name, if it is a node.
func (r requester) node() (string, bool) {
	name, found := strings.CutPrefix(r.user, nodePrefix)
	return name, found && slices.Contains(r.groups, nodesGroup)
}

// parse checks all that does not depend on the cluster. With an error it still returns the
// name, if there is one.
func parse(csr *certificatesv1.CertificateSigningRequest) (request, error) {
	r := request{requester: requesterOf(csr)}
	block, _ := pem.Decode(csr.Spec.Request)
	if block == nil || block.Type != "CERTIFICATE REQUEST" {
		return r, errors.New("it holds no certificate request in PEM form")
	}
	parsed, err := x509.ParseCertificateRequest(block.Bytes)
	if err != nil || parsed.CheckSignature() != nil {
		return r, errors.New("it is damaged, or not signed with its own key")
	}
	name, isNode := strings.CutPrefix(parsed.Subject.CommonName, nodePrefix)
	if !isNode || !admission.IsName(name) {
		return r, errors.New("its common name must be " + nodePrefix + " and a node name of at most 63 characters")
	}
	r.name, r.keyDigest, r.dnsNames = name, digest(parsed.RawSubjectPublicKeyInfo), parsed.DNSNames
	for _, ip := range parsed.IPAddresses {
		address, _ := netip.AddrFromSlice(ip) // The parser has checked the length.
		r.addresses = append(r.addresses, address.Unmap())
	}

	serving := csr.Spec.SignerName == certificatesv1.KubeletServingSignerName
	sans := len(r.dnsNames) + len(r.addresses)
	switch {
	case !slices.Equal(parsed.Subject.Organization, []string{nodesGroup}) || len(parsed.Subject.Names) != 2:
		return r, errors.New("its subject must be the common name and the organisation " + nodesGroup + ", and no more")
	case len(parsed.EmailAddresses)+len(parsed.URIs) > 0 || !serving && sans > 0:
		return r, errors.New("it has alternative names that a kubelet does not ask for")
	case serving && (sans == 0 || sans > maxSANs):
		return r, errors.New("it has no names and addresses, or too many")
	case !hasKubeletUsages(csr.Spec.Usages, serving):
		return r, errors.New("its usages are not a kubelet's")
	case !isStrong(parsed.PublicKey):
		return r, errors.New("its key is too weak")
	}
	return r, nil
}

func hasKubeletUsages(usages []certificatesv1.KeyUsage, serving bool) bool {
	want := []certificatesv1.KeyUsage{certificatesv1.UsageClientAuth, certificatesv1.UsageDigitalSignature}
	if serving {
		want = []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, certificatesv1.UsageServerAuth}
	}
	// A kubelet adds key encipherment for RSA.
	usages = slices.DeleteFunc(slices.Sorted(slices.Values(usages)), func(u certificatesv1.KeyUsage) bool { return u == certificatesv1.UsageKeyEncipherment })
	return slices.Equal(usages, want)
}

func isStrong(key any) bool {
	switch key := key.(type) {
	case *rsa.PublicKey:
		return key.N.BitLen() >= minRSABits
	case *ecdsa.PublicKey:
		return key.Params().BitSize >= 256
	case ed25519.PublicKey:
		return true
	}
	return false
}

// issued returns the certificate that a CSR has got, or nil.
func issued(csr *certificatesv1.CertificateSigningRequest) *x509.Certificate {
	if block, _ := pem.Decode(csr.Status.Certificate); block != nil {
		if certificate, err := x509.ParseCertificate(block.Bytes); err == nil {
			return certificate
		}
	}
	return nil
}

func digest(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}
