package client

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509/pkix"
	"encoding/pem"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"imgbuild/internal/sys/backoff"
	"imgbuild/internal/text/problem"
)

// The controller manager signs for no shorter time, and by default for no longer.
const (
	MinCertificateLife = 10 * time.Minute
	MaxCertificateLife = 365 * 24 * time.Hour
)

const signingTimeout = 2 * time.Minute

// IssueKubeconfig has the cluster sign a client certificate, so the caller needs no CA key.
func (a *API) IssueKubeconfig(ctx context.Context, cluster string, subject pkix.Name, life time.Duration) (kubeconfig []byte, expires time.Time, err error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, expires, err
	}
	request, err := cert.MakeCSR(key, &subject, nil, nil)
	if err != nil {
		return nil, expires, err
	}
	user := &api.AuthInfo{}
	if user.ClientCertificateData, err = a.sign(ctx, request, life); err != nil {
		return nil, expires, a.Explain(err)
	}
	issued, err := cert.ParseCertsPEM(user.ClientCertificateData)
	if err != nil {
		return nil, expires, err
	}
	if a.own != nil { // What follows a certificate tells the cluster's earlier CAs.
		for _, link := range a.own.Certificate[1:] {
			user.ClientCertificateData = append(user.ClientCertificateData, pem.EncodeToMemory(&pem.Block{Type: cert.CertificateBlockType, Bytes: link})...)
		}
	}
	if user.ClientKeyData, err = keyutil.MarshalPrivateKeyToPEM(key); err != nil {
		return nil, expires, err
	}
	kubeconfig, err = WriteKubeconfig(cluster, a.server, cluster+":"+subject.CommonName, user)
	return kubeconfig, issued[0].NotAfter, err
}

func (a *API) sign(ctx context.Context, request []byte, life time.Duration) ([]byte, error) {
	csrs := a.kube.CSRs()
	csr, err := csrs.Create(ctx, &certificatesv1.CertificateSigningRequest{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "imgbuild-user-"},
		Spec: certificatesv1.CertificateSigningRequestSpec{
			Request: request, SignerName: certificatesv1.KubeAPIServerClientSignerName, ExpirationSeconds: new(int32(life.Seconds())),
			Usages: []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, certificatesv1.UsageClientAuth},
		},
	}, metav1.CreateOptions{})
	if err != nil {
		return nil, err
	}
	csr.Status.Conditions = []certificatesv1.CertificateSigningRequestCondition{{Type: certificatesv1.CertificateApproved, Status: corev1.ConditionTrue, Reason: "imgbuild"}}
	if err := csrs.GetClient().Put().Resource("certificatesigningrequests").Name(csr.Name).SubResource("approval").Body(csr).Do(ctx).Error(); err != nil {
		return nil, err
	}
	var signed []byte
	err = backoff.Poll(ctx, signingTimeout, func() error {
		current, err := csrs.Get(ctx, csr.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if signed = current.Status.Certificate; len(signed) == 0 {
			return problem.New("the controller manager has not signed the certificate", "see 'imgbuild cluster status'")
		}
		return nil
	})
	return signed, err
}
