package joinfile

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"slices"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"imgbuild/internal/api/joinfile/detect"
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
	*document
	beside     fs.FS
	credential Credential
	problems   problem.List
}

func parseKubeconfig(text []byte, beside fs.FS) (*Credential, error) {
	doc, err := decodeDocument(text)
	if err != nil {
		return nil, err
	}
	context := selected(doc.Contexts, doc.CurrentContext)
	if len(doc.Contexts) == 0 {
		context = &clientcmdapi.Context{} // It stands for the only cluster and the only user.
	} else if context == nil {
		return nil, doc.at("current-context", problem.New("it names none of the contexts", "set it to the context that the node should use"))
	}
	r := reader{document: doc, beside: beside, credential: Credential{Kind: Kubeconfig}}
	if cluster := selected(doc.Clusters, context.Cluster); cluster != nil {
		r.readCluster(cluster)
	} else {
		r.problems.Add(doc.at("clusters", errNoCluster))
	}
	if user := selected(doc.AuthInfos, context.AuthInfo); user != nil {
		r.readUser(user)
	} else {
		r.fail("users", "no user is selected", "list one user with a bootstrap token, and name it in the current context")
	}
	return &r.credential, r.problems.Err()
}

var errNoCluster = problem.New("no cluster is selected", "list one cluster, and name it in the current context")

// ClusterCAs returns the CAs in the kubeconfig of the cluster-info ConfigMap, which has one
// cluster and no user.
func ClusterCAs(kubeconfig []byte) ([]*x509.Certificate, error) {
	doc, err := decodeDocument(kubeconfig)
	if err != nil {
		return nil, err
	}
	cluster := selected(doc.Clusters, "")
	if cluster == nil {
		return nil, errNoCluster
	}
	r := reader{document: doc}
	r.readCAs(cluster)
	return r.credential.CAs, r.problems.Err()
}

func (r *reader) fail(key, cause, remedy string) {
	r.problems.Add(r.at(key, problem.New(cause, remedy)))
}

func (r *reader) readCluster(cluster *clientcmdapi.Cluster) {
	var err error
	if r.credential.Server, err = serverURL(cluster.Server); err != nil {
		r.problems.Add(r.at("server", err))
	}
	r.credential.TLSServerName = cluster.TLSServerName
	if cluster.ProxyURL != "" {
		r.fail("proxy-url", "a kubeconfig may not redirect the node's traffic", "remove the line")
	}
	if cluster.InsecureSkipTLSVerify {
		r.fail("insecure-skip-tls-verify", "a node always verifies its API server",
			"remove the line, and give the cluster's CA in certificate-authority-data")
		return
	}
	r.readCAs(cluster)
}

func (r *reader) readCAs(cluster *clientcmdapi.Cluster) {
	file := cluster.CertificateAuthority
	if len(cluster.CertificateAuthorityData) == 0 && file == "" {
		index := slices.IndexFunc(caFileNames, func(name string) bool {
			_, err := readBeside(r.beside, name)
			return err == nil
		})
		if index < 0 {
			r.fail("server", "the kubeconfig names no CA", "add certificate-authority-data, or put ca.crt beside the file")
			return
		}
		file = caFileNames[index]
	}
	data, key := r.content(cluster.CertificateAuthorityData, file, "certificate-authority")
	if key == "" {
		return
	}
	var err error
	if r.credential.CAs, err = parseCertificates(data); err != nil {
		r.fail(key, "it holds no valid certificate", "use the cluster's ca.crt; 'kubectl config view' shows it only with --raw")
	}
}

func (r *reader) readUser(user *clientcmdapi.AuthInfo) {
	before := len(r.problems)
	for _, refused := range []struct {
		set        bool
		key, cause string
	}{
		{user.Exec != nil, "exec", "a kubeconfig may not run a program on the node"},
		{user.AuthProvider != nil, "auth-provider", "a kubeconfig may not call a login service"},
		{user.Password != "", "password", "Kubernetes takes no passwords"},
		{user.Impersonate != "", "as", "a node may not act as another user"},
		{len(user.ImpersonateGroups) > 0, "as-groups", "a node may not act as another user"},
	} {
		if refused.set {
			r.fail(refused.key, refused.cause, newCredentialRemedy)
		}
	}
	hasCertificate := len(user.ClientCertificateData)+len(user.ClientCertificate)+len(user.ClientKeyData)+len(user.ClientKey) > 0
	if hasCertificate {
		r.readClientCertificate(user)
	}
	if user.Token != "" || user.TokenFile != "" {
		r.readToken(user)
	} else if !hasCertificate && len(r.problems) == before {
		r.fail("token", "the user has no token", newCredentialRemedy)
	}
}

func (r *reader) readToken(user *clientcmdapi.AuthInfo) {
	token, key := []byte(user.Token), "token"
	if user.Token == "" {
		token, key = r.content(nil, user.TokenFile, "tokenFile")
		if key == "" {
			return
		}
	}
	r.credential.Token = detect.Unquote(string(token))
	switch {
	case user.Token == "REDACTED":
		r.fail(key, "kubectl has left the token out", "use 'kubectl config view --raw'")
	case !bearerToken.MatchString(r.credential.Token):
		r.fail(key, "the token is empty, or has spaces or other characters that no token has", newCredentialRemedy)
	}
}

func (r *reader) readClientCertificate(user *clientcmdapi.AuthInfo) {
	certificate, key := r.content(user.ClientCertificateData, user.ClientCertificate, "client-certificate")
	privateKey, found := r.content(user.ClientKeyData, user.ClientKey, "client-key")
	if key == "" || found == "" {
		return
	}
	pair, err := tls.X509KeyPair(certificate, privateKey)
	if err != nil {
		r.fail(key, "the certificate and the key are not a valid pair in PEM", newCredentialRemedy)
		return
	}
	for _, group := range pair.Leaf.Subject.Organization {
		if slices.Contains(forbiddenGroups, group) {
			r.fail(key, fmt.Sprintf("this is a credential of the group %s, which a joining node must not hold", group), newCredentialRemedy)
		}
	}
	r.credential.ClientCert, r.credential.ClientKey = certificate, privateKey
}

// content returns the value of KEY-data, or else of the file that KEY names. from is the key that
// it came from, and is empty after a problem.
func (r *reader) content(inline []byte, file, key string) (data []byte, from string) {
	switch {
	case len(inline) > 0:
		data, key = inline, key+"-data"
	case file == "":
		r.fail(key+"-data", "it is missing", newCredentialRemedy)
		return nil, ""
	default:
		var err error
		if data, err = readBeside(r.beside, file); err != nil {
			r.problems.Add(r.at(key, err))
			return nil, ""
		}
	}
	if text, err := textfile.Decode(data); err == nil {
		return text, key
	}
	return data, key // A certificate may be DER.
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
