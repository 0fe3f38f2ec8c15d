package authorization

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"time"

	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/clustertls"
)

// WebhookAddress is where the API server finds ServeWebhook.
const WebhookAddress = "127.0.0.1:" + clusterstate.DenialPort

const webhookTimeout = 5 * time.Second

// denialKind is why a credential is denied. Each kind has a URL of its own, so the webhook needs no state.
type denialKind string

const (
	revokedNode        denialKind = "revoked-node"
	revokedCertificate denialKind = "revoked-certificate"
	revokedUser        denialKind = "revoked-user"
	replacedNode       denialKind = "replaced-node"
)

var reasons = map[denialKind]string{
	revokedNode:        clusterstate.RevokedNodeReason + ": 'imgbuild nodes readmit' lets it back",
	revokedCertificate: clusterstate.RevokedCertificateReason,
	revokedUser:        clusterstate.RevokedUserReason,
	replacedNode:       clusterstate.ReplacedNodeReason,
}

// authorizer denies the requests for which all expressions hold. It also does so while the
// webhook is down, and only the reason is missing then.
func (k denialKind) authorizer(number int, expressions []string) authorizer {
	hook := &webhook{
		Timeout:               webhookTimeout.String(),
		AuthorizedTTL:         "30s",
		UnauthorizedTTL:       "30s",
		ReviewVersion:         "v1",
		MatchConditionVersion: "v1",
		FailurePolicy:         "Deny",
		Connection:            connection{Type: "KubeConfigFile", KubeconfigFile: k.kubeconfigPath()},
	}
	for _, expression := range expressions {
		hook.MatchConditions = append(hook.MatchConditions, condition{expression})
	}
	return authorizer{Type: webhookType, Name: fmt.Sprintf("%s%s-%d", ownPrefix, k, number), Webhook: hook}
}

func (k denialKind) kubeconfigPath() string { return dir + "/" + string(k) + ".kubeconfig" }

const kubeconfigFormat = `apiVersion: v1
kind: Config
current-context: agent
contexts: [{name: agent, context: {cluster: agent}}]
clusters: [{name: agent, cluster: {server: "https://%s/%s", certificate-authority: %s/ca.crt}}]
`

func (k denialKind) kubeconfig() []byte {
	return fmt.Appendf(nil, kubeconfigFormat, WebhookAddress, k, clustertls.PKIDir)
}

// ServeWebhook denies every request on listener, until ctx ends.
//
// It shows the API server's own certificate. Without TLS, any program on the machine could take
// the port while the agent is down, and allow what is to be denied.
func ServeWebhook(ctx context.Context, listener net.Listener, root string) error {
	stem := filepath.Join(root, clustertls.PKIDir, "apiserver")
	server := &http.Server{
		Handler:     http.HandlerFunc(deny),
		ReadTimeout: webhookTimeout, WriteTimeout: webhookTimeout, IdleTimeout: time.Minute,
		ErrorLog: log.New(io.Discard, "", 0), // A port scan must not fill the journal.
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	err := server.Serve(tls.NewListener(listener, &tls.Config{
		MinVersion: tls.VersionTLS13,
		// The certificate is made after the agent starts, and renewed while it runs.
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
			pair, err := tls.LoadX509KeyPair(stem+".crt", stem+".key")
			return &pair, err
		},
	}))
	if errors.Is(err, http.ErrServerClosed) {
		return nil
	}
	return err
}

type review struct {
	APIVersion string       `json:"apiVersion"`
	Kind       string       `json:"kind"`
	Status     reviewStatus `json:"status"`
}

type reviewStatus struct {
	Allowed bool   `json:"allowed"`
	Denied  bool   `json:"denied"`
	Reason  string `json:"reason"`
}

func deny(w http.ResponseWriter, r *http.Request) {
	status := reviewStatus{Denied: true, Reason: reasons[denialKind(strings.Trim(r.URL.Path, "/"))]}
	w.Header().Set("Content-Type", "application/json")
	// If this fails, the API server denies too.
	_ = json.NewEncoder(w).Encode(review{APIVersion: "authorization.k8s.io/v1", Kind: "SubjectAccessReview", Status: status})
}
