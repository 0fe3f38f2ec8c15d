package joinfile

import (
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"slices"
	"strings"

	"imgbuild/internal/api/joinfile/detect"
)

// Summary is a credential without its secrets.
type Summary struct {
	Kind          Kind     `json:"kind"`
	Server        string   `json:"server,omitempty"`
	TLSServerName string   `json:"tlsServerName,omitempty"`
	CAPins        []string `json:"caPins,omitempty"`
	// Token shows only the public half of a bootstrap token, and nothing of any other.
	Token string `json:"token,omitempty"`
	// ClientCertificate is the certificate's subject.
	ClientCertificate string `json:"clientCertificate,omitempty"`
}

// Summary returns what may be shown of the credential.
func (c *Credential) Summary() Summary {
	summary := Summary{Kind: c.Kind, Server: c.Server, TLSServerName: c.TLSServerName, CAPins: slices.Clone(c.Pins)}
	for _, ca := range c.CAs {
		summary.CAPins = append(summary.CAPins, Pin(ca))
	}
	if c.Token != "" {
		summary.Token = strings.Repeat("*", 16)
		if id, _, _ := strings.Cut(c.Token, "."); detect.BootstrapToken.MatchString(c.Token) {
			summary.Token = id + "." + summary.Token
		}
	}
	if certificates, err := parseCertificates(c.ClientCert); err == nil {
		summary.ClientCertificate = certificates[0].Subject.String()
	}
	return summary
}

// String keeps the secrets out of a log when a credential is printed by mistake.
func (c *Credential) String() string {
	return strings.TrimSpace(string(c.Kind) + " " + c.Server)
}

// Pin names a CA by its public key, as kubeadm does.
func Pin(ca *x509.Certificate) string {
	digest := sha256.Sum256(ca.RawSubjectPublicKeyInfo)
	return "sha256:" + hex.EncodeToString(digest[:])
}
