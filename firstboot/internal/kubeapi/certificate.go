package kubeapi

import (
	"cmp"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509/pkix"
	"fmt"
	"strings"
	"time"

	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"imgbuild/internal/sys/backoff"
	"imgbuild/internal/text/problem"
)

const (
	requestsPath = "/apis/certificates.k8s.io/v1/certificatesigningrequests"
	// signingTimeout outlasts the election of another controller manager.
	signingTimeout = time.Minute
)

type signingRequest struct {
	Metadata struct {
		Name string `json:"name"`
	} `json:"metadata"`
	Spec struct {
		Request    []byte   `json:"request"`
		SignerName string   `json:"signerName"`
		Usages     []string `json:"usages"`
	} `json:"spec"`
	Status struct {
		Certificate []byte      `json:"certificate"`
		Conditions  []Condition `json:"conditions"`
	} `json:"status,omitzero"`
}

// RenewCertificate asks for a node's next client certificate, as its kubelet would. It returns that and its key, as PEM.
func (c *Client) RenewCertificate(ctx context.Context, node string) ([]byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	var request signingRequest
	request.Metadata.Name = "renewal-" + strings.ToLower(rand.Text())
	request.Spec.SignerName, request.Spec.Usages = "kubernetes.io/kube-apiserver-client-kubelet", []string{"digital signature", "client auth"}
	subject := pkix.Name{CommonName: "system:node:" + node, Organization: []string{"system:nodes"}}
	if request.Spec.Request, err = cert.MakeCSR(key, &subject, nil, nil); err != nil {
		return nil, err
	}
	if err := c.Create(ctx, requestsPath, request); err != nil {
		return nil, err
	}
	certificate, err := c.awaitCertificate(ctx, request.Metadata.Name)
	if err != nil {
		return nil, err
	}
	keyText, err := keyutil.MarshalPrivateKeyToPEM(key)
	return append(certificate, keyText...), err
}

func (c *Client) awaitCertificate(ctx context.Context, name string) ([]byte, error) {
	var request signingRequest
	var refusal error
	err := backoff.Poll(ctx, signingTimeout, func() error {
		if err := c.Get(ctx, requestsPath+"/"+name, &request); err != nil {
			return err
		}
		for _, condition := range request.Status.Conditions {
			if condition.Type == "Denied" || condition.Type == "Failed" {
				refusal = fmt.Errorf("the request for a certificate is refused: %s", condition.Message)
				return nil
			}
		}
		if len(request.Status.Certificate) == 0 {
			return problem.New("the request for a certificate gets no answer", "see 'kubectl get csr'")
		}
		return nil
	})
	return request.Status.Certificate, cmp.Or(err, refusal)
}
