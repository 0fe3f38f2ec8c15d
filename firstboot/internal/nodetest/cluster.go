package nodetest

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"k8s.io/cluster-bootstrap/token/jws"

	"imgbuild/firstboot/internal/kubeapi"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/testutil/testneed"
)

// Token is valid in every new Cluster, and ExpiredToken in none.
const (
	Token        = "abcdef.0123456789abcdef"
	ExpiredToken = "zzzzzz.fedcba9876543210"
)

// Cluster answers the agent's requests as a kubeadm cluster does.
type Cluster struct {
	*Authority
	URL string

	mutex sync.Mutex
	data  Data
}

// Data is the content and the behaviour of a Cluster.
type Data struct {
	// DeniesNode, if set, returns the reason to deny everything to the certificate with that serial number, or "".
	DeniesNode func(serial string) string
	// Serving, if set, replaces the API server's certificate for new connections.
	Serving *tls.Certificate
	Tokens  []string
	// ConfigMaps are keyed by NAMESPACE/NAME. Any other is forbidden.
	ConfigMaps map[string]map[string]string
	DNSService string
	Nodes      map[string]*kubeapi.Node
	// Revoked is a certificate's serial number that is no longer accepted.
	Revoked string
	// PublishedCA replaces the CA in cluster-info.
	PublishedCA     string
	Down, DeniesCSR bool

	// Controller is nil on a stock cluster.
	Controller *Controller

	// Events are the messages of those that nodes have made.
	Events []string
	// SeenTokens are those that clients have sent.
	SeenTokens []string
}

// NewCluster starts a cluster that lasts as long as the test.
func NewCluster(t testing.TB) *Cluster {
	c := &Cluster{Authority: NewAuthority(t), data: Data{Tokens: []string{Token}, Nodes: map[string]*kubeapi.Node{},
		ConfigMaps: map[string]map[string]string{
			"kube-system/kubelet-config": {"kubelet": "clusterDNS:\n- 10.200.0.10\nclusterDomain: example.internal\ncgroupDriver: cgroupfs\n"},
		}}}
	serving := []byte(c.Issue("kube-apiserver"))
	pair, err := tls.X509KeyPair(serving, serving)
	testneed.Must(t, err)
	c.URL = "https://" + c.Host + ":6443"
	server := &tls.Config{Certificates: []tls.Certificate{pair}, ClientAuth: tls.RequestClientCert}
	server.GetConfigForClient = func(*tls.ClientHelloInfo) (config *tls.Config, _ error) {
		c.With(func(d *Data) {
			if d.Serving != nil {
				config = &tls.Config{Certificates: []tls.Certificate{*d.Serving}, ClientAuth: tls.RequestClientCert}
			}
		})
		return config, nil
	}
	Serve(t, c.Endpoint(), server, c.ServeHTTP)
	c.openJoinPort()
	return c
}

// With reads or changes the cluster's data.
func (c *Cluster) With(use func(*Data)) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	use(&c.data)
}

// Endpoint is HOST:PORT.
func (c *Cluster) Endpoint() string { return strings.TrimPrefix(c.URL, "https://") }

// JoinCommand is what kubeadm would print.
func (c *Cluster) JoinCommand(token string) string {
	return fmt.Sprintf("kubeadm join %s --token %s --discovery-token-ca-cert-hash %s \n", c.Endpoint(), token, c.Pin)
}

// Kubeconfig is a bootstrap kubeconfig for the cluster.
func (c *Cluster) Kubeconfig(token string) string { return Kubeconfig(c.URL, c.PEM, token) }

// Kubeconfig is a bootstrap kubeconfig.
func Kubeconfig(server, caBundle, token string) string {
	return fmt.Sprintf(`apiVersion: v1
kind: Config
clusters: [{name: c, cluster: {server: %q, certificate-authority-data: %q}}]
users: [{name: u, user: {token: %q}}]
contexts: [{name: x, context: {cluster: c, user: u}}]
current-context: x
`, server, base64.StdEncoding.EncodeToString([]byte(caBundle)), token)
}

func (c *Cluster) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	code, body := c.answer(r)
	if code != http.StatusOK {
		text := http.StatusText(code)
		body = fmt.Sprintf(`{"kind":"Status","apiVersion":"v1","status":"Failure","code":%d,"message":%q,"reason":%q}`,
			code, cmp.Or(body, text), strings.ReplaceAll(text, " ", ""))
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	fmt.Fprint(w, body)
}

func (c *Cluster) answer(r *http.Request) (int, string) {
	token, hasToken := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
	if hasToken {
		c.data.SeenTokens = append(c.data.SeenTokens, token)
	}
	certs := r.TLS.PeerCertificates
	isNode := len(certs) > 0 && certs[0].CheckSignatureFrom(c.cert) == nil && certs[0].SerialNumber.String() != c.data.Revoked
	object := strings.Replace(strings.TrimPrefix(r.URL.Path, "/api/v1/namespaces/"), "/configmaps/", "/", 1)
	name, aboutNode := strings.CutPrefix(r.URL.Path, "/api/v1/nodes/")
	switch {
	case c.data.Down:
		return http.StatusServiceUnavailable, ""
	case object == "kube-public/cluster-info":
		return http.StatusOK, `{"data":` + c.json(c.clusterInfo()) + "}"
	case !isNode && !slices.Contains(c.data.Tokens, token):
		return http.StatusUnauthorized, ""
	case isNode && c.data.DeniesNode != nil && c.data.DeniesNode(certs[0].SerialNumber.String()) != "":
		return http.StatusForbidden, c.data.DeniesNode(certs[0].SerialNumber.String())
	case strings.HasSuffix(object, "/selfsubjectaccessreviews"):
		return http.StatusOK, fmt.Sprintf(`{"status":{"allowed":%t}}`, !c.data.DeniesCSR)
	case c.data.ConfigMaps[object] != nil:
		return http.StatusOK, `{"data":` + c.json(c.data.ConfigMaps[object]) + "}"
	case isNode && object == "kube-system/services/kube-dns" && c.data.DNSService != "":
		return http.StatusOK, fmt.Sprintf(`{"spec":{"clusterIP":%q}}`, c.data.DNSService)
	case strings.HasSuffix(object, "/certificatesigningrequests") && c.data.Controller != nil:
		return http.StatusOK, c.deniedRequests(r.URL.Query().Get("labelSelector"))
	case isNode && object == "/api/v1/nodes" && r.URL.Query().Get("dryRun") == "All" && c.data.Controller != nil:
		if c.data.Controller.NodesRevoked {
			return http.StatusForbidden, "ValidatingAdmissionPolicy denied request: this node is revoked"
		}
		return http.StatusOK, "{}"
	case isNode && object == "default/events":
		var event struct{ Message string }
		_ = json.NewDecoder(r.Body).Decode(&event) // The machine may have lost power.
		c.data.Events = append(c.data.Events, event.Message)
		return http.StatusOK, "{}"
	case isNode && aboutNode:
		return c.answerNode(r, c.data.Nodes[name])
	}
	return http.StatusForbidden, ""
}

func (c *Cluster) answerNode(r *http.Request, node *kubeapi.Node) (int, string) {
	if node == nil {
		return http.StatusNotFound, ""
	}
	if r.Method == http.MethodPatch {
		var patch struct{ Metadata kubeapi.Metadata }
		if r.Header.Get("Content-Type") != "application/merge-patch+json" || json.NewDecoder(r.Body).Decode(&patch) != nil {
			return http.StatusBadRequest, ""
		}
		merge(node.Metadata.Labels, patch.Metadata.Labels)
		merge(node.Metadata.Annotations, patch.Metadata.Annotations)
	}
	return http.StatusOK, c.json(node)
}

func merge(into map[string]string, patch map[string]*string) {
	for key, value := range patch {
		delete(into, key)
		if value != nil {
			into[key] = *value
		}
	}
}

func (c *Cluster) clusterInfo() map[string]string {
	bundle := cmp.Or(c.data.PublishedCA, c.PEM)
	info := map[string]string{"kubeconfig": Kubeconfig(c.URL, bundle, "")}
	for _, token := range c.data.Tokens {
		id, secret, _ := strings.Cut(token, ".")
		signature, err := jws.ComputeDetachedSignature(info["kubeconfig"], id, secret)
		testneed.Must(c.t, err)
		info["jws-kubeconfig-"+id] = signature
	}
	return info
}

func (c *Cluster) json(value any) string {
	data, err := json.Marshal(value)
	testneed.Must(c.t, err)
	return string(data)
}

// NameFoundings gives the API server a certificate that names these. Open connections stay.
func (c *Cluster) NameFoundings(ids ...string) {
	template := &x509.Certificate{IPAddresses: []net.IP{net.ParseIP(c.Host)}}
	for _, id := range ids {
		template.DNSNames = append(template.DNSNames, clusterstate.FoundingHost(id))
	}
	certificate, key := c.sign(template)
	c.With(func(d *Data) { d.Serving = &tls.Certificate{Certificate: [][]byte{certificate.Raw}, PrivateKey: key} })
}
