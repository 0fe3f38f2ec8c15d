package joinfile

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strings"

	"imgbuild/internal/text/problem"
	"imgbuild/internal/text/textfile"
)

var (
	// caFileNames are tried beside a kubeconfig that names no CA.
	caFileNames = []string{"ca.crt", "ca.pem", "ca.cer"}
	// forbiddenGroups mark a certificate that is an administrator's or another node's.
	forbiddenGroups = []string{"system:masters", "kubeadm:cluster-admins", "system:nodes"}
	bearerToken     = regexp.MustCompile(`^[!-~]+$`)
)

// reader turns a kubeconfig into a credential and collects all its problems.
type reader struct {
	beside     fs.FS
	credential Credential
	problems   problem.List
}

func parseKubeconfig(text []byte, beside fs.FS) (*Credential, error) {
	doc, err := decodeDocument(text)
	if err != nil {
		return nil, err
	}
	context, err := doc.context()
	if err != nil {
		return nil, err
	}
	r := reader{beside: beside, credential: Credential{Kind: Kubeconfig}}
	if cluster, err := doc.cluster(context.Cluster); err != nil {
		r.problems.Add(err)
	} else {
		r.readCluster(cluster)
	}
	if user, err := doc.user(context.User); err != nil {
		r.problems.Add(err)
	} else {
		r.readUser(user)
	}
	return &r.credential, r.problems.Err()
}

// ClusterCAs returns the CAs in the kubeconfig of the cluster-info ConfigMap, which has one
// cluster and no user.
func ClusterCAs(kubeconfig []byte) ([]*x509.Certificate, error) {
	doc, err := decodeDocument(kubeconfig)
	if err != nil {
		return nil, err
	}
	cluster, err := doc.cluster(field{})
	if err != nil {
		return nil, err
	}
	var r reader
	r.readCAs(cluster)
	return r.credential.CAs, r.problems.Err()
}

func (r *reader) fail(at field, key, cause, remedy string) {
	r.problems.Add(problem.Problem{Line: at.line, Field: key, Cause: cause, Remedy: remedy})
}

func (r *reader) readCluster(cluster clusterEntry) {
	var err error
	if r.credential.Server, err = serverURL(cluster.Server.text); err != nil {
		r.problems.Add(problem.At("", cluster.Server.line, "server", err))
	}
	r.credential.TLSServerName = cluster.TLSServerName.text
	if cluster.ProxyURL.set {
		r.fail(cluster.ProxyURL, "proxy-url", "a kubeconfig may not redirect the node's traffic", "remove the line")
	}
	if cluster.Insecure.set && !slices.Contains([]string{"false", "no", "off"}, strings.ToLower(cluster.Insecure.text)) {
		r.fail(cluster.Insecure, "insecure-skip-tls-verify", "a node always verifies its API server",
			"remove the line, and give the cluster's CA in certificate-authority-data")
		return
	}
	r.readCAs(cluster)
}

func (r *reader) readCAs(cluster clusterEntry) {
	if !cluster.CAData.set && !cluster.CAFile.set {
		index := slices.IndexFunc(caFileNames, func(name string) bool {
			_, err := readBeside(r.beside, name)
			return err == nil
		})
		if index < 0 {
			r.fail(cluster.Server, "certificate-authority-data", "the kubeconfig names no CA", "add it, or put ca.crt beside the file")
			return
		}
		cluster.CAFile = field{text: caFileNames[index], set: true}
	}
	data, ok := r.content(cluster.CAData, cluster.CAFile, "certificate-authority")
	if !ok {
		return
	}
	var err error
	if r.credential.CAs, err = parseCertificates(data); err != nil {
		at, key := placeOf(cluster.CAData, cluster.CAFile, "certificate-authority")
		r.fail(at, key, "it holds no valid certificate", "use the cluster's ca.crt")
	}
}

func (r *reader) readUser(user userEntry) {
	before := len(r.problems)
	for _, refused := range []struct {
		at         field
		key, cause string
	}{
		{user.Exec, "exec", "a kubeconfig may not run a program on the node"},
		{user.AuthProvider, "auth-provider", "a kubeconfig may not call a login service"},
		{user.Password, "password", "Kubernetes takes no passwords"},
		{user.As, "as", "a node may not act as another user"},
		{user.AsGroups, "as-groups", "a node may not act as another user"},
	} {
		if refused.at.set {
			r.fail(refused.at, refused.key, refused.cause, newCredentialRemedy)
		}
	}
	hasCertificate := user.CertData.set || user.CertFile.set || user.KeyData.set || user.KeyFile.set
	if hasCertificate {
		r.readClientCertificate(user)
	}
	if user.Token.set || user.TokenFile.set {
		r.readToken(user)
	} else if !hasCertificate && len(r.problems) == before {
		r.fail(field{}, "token", "the user has no token", newCredentialRemedy)
	}
}

func (r *reader) readToken(user userEntry) {
	at, key, token := user.Token, "token", user.Token.text
	if !user.Token.set {
		at, key = user.TokenFile, "tokenFile"
		data, ok := r.content(field{}, at, key)
		if !ok {
			return
		}
		token = string(data)
	}
	r.credential.Token = bareToken(token)
	switch {
	case token == "REDACTED":
		r.fail(at, key, "kubectl has left the token out", "use 'kubectl config view --raw'")
	case !bearerToken.MatchString(r.credential.Token):
		r.fail(at, key, "the token is empty, or has spaces or other characters that no token has", newCredentialRemedy)
	}
}

func (r *reader) readClientCertificate(user userEntry) {
	certificate, certificateOK := r.content(user.CertData, user.CertFile, "client-certificate")
	privateKey, keyOK := r.content(user.KeyData, user.KeyFile, "client-key")
	if !certificateOK || !keyOK {
		return
	}
	at, key := placeOf(user.CertData, user.CertFile, "client-certificate")
	pair, err := tls.X509KeyPair(certificate, privateKey)
	if err != nil {
		r.fail(at, key, "the certificate and the key are not a valid pair in PEM", newCredentialRemedy)
		return
	}
	for _, group := range pair.Leaf.Subject.Organization {
		if slices.Contains(forbiddenGroups, group) {
			r.fail(at, key, fmt.Sprintf("this is a credential of the group %s, which a joining node must not hold", group), newCredentialRemedy)
		}
	}
	r.credential.ClientCert, r.credential.ClientKey = certificate, privateKey
}

// placeOf picks between KEY-data and KEY as content does.
func placeOf(inline, file field, key string) (field, string) {
	if inline.set || !file.set {
		return inline, key + "-data"
	}
	return file, key
}

// content returns the value of KEY-data, or else of the file that KEY names.
func (r *reader) content(inline, file field, key string) ([]byte, bool) {
	var data []byte
	var err error
	switch {
	case inline.set:
		if data, err = base64.StdEncoding.DecodeString(strings.Join(strings.Fields(inline.text), "")); err != nil {
			err = problem.New("the value is not base64", "copy it again; 'kubectl config view' shows it only with --raw")
		}
	case file.set:
		data, err = readBeside(r.beside, file.text)
	default:
		err = problem.New("it is missing", newCredentialRemedy)
	}
	if err != nil {
		at, key := placeOf(inline, file, key)
		r.problems.Add(problem.At("", at.line, key, err))
		return nil, false
	}
	if text, err := textfile.Decode(data); err == nil {
		return text, true
	}
	return data, true // A certificate may be DER.
}

// parseCertificates takes PEM, or the DER that Windows exports.
func parseCertificates(data []byte) ([]*x509.Certificate, error) {
	var der []byte
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			der = append(der, block.Bytes...)
		}
	}
	if der == nil {
		der = data
	}
	certificates, err := x509.ParseCertificates(der)
	if err == nil && len(certificates) == 0 {
		err = errors.New("no certificate")
	}
	return certificates, err
}
