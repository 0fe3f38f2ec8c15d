package nodesync

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"path/filepath"
	"slices"
	"time"

	"k8s.io/client-go/util/cert"

	"imgbuild/firstboot/internal/kubelet"
	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/text/problem"
)

// rotationRetryInterval spaces out the requests for a certificate that the cluster does not give.
const rotationRetryInterval = 15 * time.Second

// followTrust takes the node through a rotation of the cluster's CA, once for each version of the settings.
func (s *Session) followTrust(ctx context.Context) {
	wanted := s.settings.Trust
	if s.trustInForce == wanted.Digest() || time.Now().Before(s.rotationDue) {
		return
	}
	err := s.takeTrust(ctx, wanted)
	if err == nil {
		s.trustInForce = wanted.Digest()
	}
	s.rotationDue, s.rotationProblem = time.Now().Add(rotationRetryInterval), withSubject("the cluster's CA", err)
	s.Node.Report.NoticeUnlessDone(ctx, "the cluster's CA", err)
}

// takeTrust restarts the kubelet if anything changes. That also gives its pods new service-account tokens.
func (s *Session) takeTrust(ctx context.Context, wanted clusterspec.Trust) error {
	root, cas, issuer := s.Node.Root, []byte(wanted.CAs), []byte(wanted.Issuer)
	var changes []func() error
	// A control plane gets its CAs and its client certificate with those of its static pods.
	if !s.Node.IsControlPlane() {
		pair, err := s.certificateFor(ctx, wanted)
		if err != nil {
			return err
		}
		if pair != nil {
			changes = append(changes, func() error { return kubelet.StoreCertificate(root, pair) })
		}
		if !kubelet.Trusts(root, cas) {
			changes = append(changes, func() error { return kubelet.SetCAs(root, cas) })
		}
	}
	serving := filepath.Join(root, kubelet.ServingCertPath)
	if text := fileio.Text(serving); len(issuer) > 0 && text != "" && !isIssuedBy([]byte(text), issuer) {
		changes = append(changes, func() error { return fileio.Remove(serving) })
	}
	if len(changes) == 0 {
		return nil
	}
	s.Node.Report.Say("Kubelet: it follows a rotation of the cluster's CA, and is started again")
	err := s.Kubelet.Stop(ctx)
	for _, change := range changes {
		if err == nil {
			err = change()
		}
	}
	return errors.Join(err, s.runKubelet(ctx))
}

// certificateFor returns a new client certificate with its key, or nil if the node's own will do. It fails for settings
// that would cut the node off, as those of an old snapshot do for a moment after a restore.
func (s *Session) certificateFor(ctx context.Context, wanted clusterspec.Trust) ([]byte, error) {
	errOutdated := problem.New("the cluster's settings name another CA than the one that signs", "run 'imgbuild cluster rotate-ca'")
	own := s.certified.Access.ClientCert
	switch {
	case isIssuedBy(own, []byte(cmp.Or(wanted.Issuer, wanted.CAs))):
		return nil, nil
	case wanted.Issuer == "":
		return nil, errOutdated
	}
	pair, err := s.client.RenewCertificate(ctx, s.certified.Name)
	if err == nil && !isIssuedBy(pair, []byte(wanted.Issuer)) {
		return nil, errOutdated
	}
	return pair, err
}

// isIssuedBy reports whether one of the CAs has signed a certificate. Both are PEM.
func isIssuedBy(certificate, cas []byte) bool {
	chain, chainErr := cert.ParseCertsPEM(certificate)
	issuers, issuersErr := cert.ParseCertsPEM(cas)
	return chainErr == nil && issuersErr == nil &&
		slices.ContainsFunc(issuers, func(ca *x509.Certificate) bool { return chain[0].CheckSignatureFrom(ca) == nil })
}
